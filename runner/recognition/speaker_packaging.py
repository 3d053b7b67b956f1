"""A speaker model as the folder that Vosk's SpkModel loads."""

import tempfile
from collections.abc import Callable

import numpy as np

from components.checks.startup import open_backend
from components.features.front_end import FrontEnd
from components.formats.files import load_model, model_bytes
from components.formats.model_folder import SLIDING, SPEAKER_MODEL, ModelFolder
from components.formats.nnet3 import Model
from components.formats.speaker_folder import Whitening
from runner.cluster.cores import local_threads
from runner.cluster.tasks import run_isolated
from runner.data.features import check_features
from runner.inference.embeddings import Embedder
from runner.inference.feeding import Feeding
from runner.recognition.model_files import ModelFiles, write_model
from runner.recognition.packaging import feature_conf, new_folder
from storage.errors import InputError, require
from storage.io.locations import open_folder


def _try_loading(files: ModelFiles) -> None:
    """Have Vosk load the model. This needs a process of its own, as all that imports vosk does."""
    import vosk

    vosk.SetLogLevel(-1)
    with tempfile.TemporaryDirectory(prefix="descant-") as scratch:
        write_model(files, open_folder(scratch))
        try:
            vosk.SpkModel(scratch)
        except Exception:  # it raises nothing more particular, and prints the cause
            raise InputError("Vosk cannot load the speaker model; its own message says why") from None


def package_speakers(
    run: str,
    out: str,
    features: str,
    data: str,
    node: str | None,
    allow_commands: bool,
    note: Callable[[str], None],
) -> None:
    """Write the folder, with the mean embedding of `data`. Nothing is written unless Vosk loads it."""
    target = new_folder(out)
    folder = ModelFolder(run)
    mel = FrontEnd.read(features, None).mel.options
    ops = open_backend("cpu", "fp32", threads=local_threads())
    embedder = Embedder(load_model(folder.path).network, ops, node)
    require(mel.kind == "mfcc", f"Vosk gives a speaker model MFCCs, and {features} is for filterbanks")
    check_features(embedder.network, features, mel.dim, None)
    feeding = Feeding(embedder.network, folder, None, allow_commands, False, note)
    source = feeding.features(data)
    require(
        source.cmvn.mode == SLIDING, f"Vosk applies sliding CMVN, and {folder.path} was trained without it"
    )
    vectors = [vector for _, vector in embedder.vectors(feeding.utterances(source), note)]
    require(vectors, f"{data} has no voiced frames")
    files = {"mfcc.conf": feature_conf(features), **Whitening.centring(np.array(vectors)).files()}
    files[SPEAKER_MODEL] = model_bytes(Model(embedder.network))
    run_isolated(_try_loading, files)
    write_model(files, target)
