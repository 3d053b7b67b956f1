"""The finished model, with what Kaldi's mkgraph.sh and decode.sh expect beside it."""

import io

import numpy as np

from components.formats.files import model_bytes
from components.formats.nnet3 import Model
from runner.defaults import subsampling
from runner.features import CMVN_OPTIONS, beside
from runner.settings import Settings
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.io.streams import is_command
from storage.kaldi.specifiers import existing_folder, is_specifier
from storage.kaldi.wire import Writer


def write_matrix(folder: Folder, name: str, matrix: np.ndarray) -> None:
    stream = io.BytesIO()
    Writer.open(stream, True).matrix(matrix)
    folder.write(name, stream.getvalue())


def write_model(folder: Folder, model: Model, settings: Settings, cmvn: str) -> str:
    """Returns the name of the file to decode with."""
    folder.write("cmvn_opts", f"{CMVN_OPTIONS[cmvn]}\n".encode())
    if (stride := subsampling(settings)) > 1:
        folder.write("frame_subsampling_factor", f"{stride}\n".encode())
    # The tree must be the one that goes with the transition model, so only that folder is asked.
    origins = [
        open_folder(settings.chain_dir) if settings.chain_dir else None,
        beside(settings.transition_model) if settings.transition_model else None,
        existing_folder(settings.train_targets),
        beside(settings.init) if settings.init and not settings.new_output_dim else None,
    ]
    origin = next(filter(None, origins), None)
    _copy(origin if model.transitions else None, folder, "tree", "phones.txt")
    if "ivector" in model.network.inputs and not (is_specifier(settings.train) or is_command(settings.train)):
        _copy(open_folder(settings.train), folder, "final.ie.id")
    folder.write("final.raw", model_bytes(Model(model.network)))
    if not model.transitions:
        return "final.raw"
    folder.write("final.mdl", model_bytes(model))
    return "final.mdl"


def _copy(origin: Folder | None, folder: Folder, *names: str) -> None:
    for name in names:
        if origin and origin.exists(name):
            folder.write(name, origin.read(name))
