"""A synthetic speech-like corpus, as Kaldi data folders, and an experiment that trains on it.

A "phone" is three states, each a spectrum with three formants. Neighbours blend, each speaker has a vocal
tract length and a channel, and noise is added. No real speech goes into it.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.fft import dct
from scipy.ndimage import gaussian_filter1d

from experiments.config import load_settings, settings_yaml, write_settings
from experiments.demo_speech import write_recordings
from runner.settings import Settings
from storage.errors import InputError
from storage.io.folder import SCRATCH_MARK
from storage.io.local_folder import LocalFolder
from storage.io.locations import open_folder
from storage.kaldi.tables import TableWriter

PHONES = 24
STATES = 3
DIM = 24

NETWORK = f"""\
input dim={DIM} name=input
relu-batchnorm-layer name=tdnn1 input=Append(-1,0,1) dim=128 l2-regularize=0.01
tdnnf-layer name=tdnnf2 dim=128 bottleneck-dim=32 time-stride=1 l2-regularize=0.01
tdnnf-layer name=tdnnf3 dim=128 bottleneck-dim=32 time-stride=3 l2-regularize=0.01
output-layer name=output dim={PHONES * STATES} l2-regularize=0.005
"""

_ABOUT = "Synthetic data made by `descant demo`. It holds no real speech.\n"


def _utterance(rng: np.random.Generator, formants: np.ndarray, warp: float) -> tuple[np.ndarray, np.ndarray]:
    """Return an utterance's cepstra and pdf ids."""
    states = (STATES * rng.integers(PHONES, size=(rng.integers(8, 30), 1)) + np.arange(STATES)).ravel()
    labels = np.repeat(states, 1 + rng.poisson(2.5, len(states)))
    tracks = gaussian_filter1d(formants[labels] * warp, 1.0, axis=0)
    spectra = np.exp(-0.5 * ((np.linspace(0, 1, 40) - tracks[:, :, None]) / 0.04) ** 2).sum(axis=1)
    noisy = np.log(0.1 + spectra) + 0.9 * rng.standard_normal(spectra.shape)
    return dct(noisy, norm="ortho")[:, :DIM].astype(np.float32), labels


def write_data_folder(folder: Path, name: str, speakers: int, utterances: int, seed: int) -> None:
    """Write `utterances` for each of so many speakers, with their labels in pdf.ark."""
    language = np.random.default_rng(0)
    rng = np.random.default_rng(seed)
    centres = np.repeat(np.sort(language.uniform(0.08, 0.92, (PHONES, 3))), STATES, axis=0)
    formants = centres + 0.035 * language.standard_normal(centres.shape)
    folder.mkdir(parents=True, exist_ok=True)
    utt2spk = []
    labels = []
    with (
        TableWriter(f"ark,scp:{folder}/feats.ark,{folder}/feats.scp") as features,
        TableWriter(f"ark,scp:{folder}/cmvn.ark,{folder}/cmvn.scp") as cmvn,
    ):
        for speaker in (f"synthetic-{name}{number:02}" for number in range(speakers)):
            warp = rng.uniform(0.96, 1.04)
            channel = rng.standard_normal(DIM).astype(np.float32)
            statistics = np.zeros((2, DIM + 1))
            for key in (f"{speaker}-{number:04}" for number in range(utterances)):
                cepstra, ids = _utterance(rng, formants, warp)
                cepstra += channel
                features.write(key, cepstra)
                statistics[:, :DIM] += cepstra.sum(axis=0), np.square(cepstra).sum(axis=0)
                statistics[0, DIM] += len(cepstra)
                utt2spk.append(f"{key} {speaker}\n")
                labels.append(f"{key} {' '.join(map(str, ids))}\n")
            cmvn.write(speaker, statistics)
    open_folder(folder).write("utt2spk", "".join(utt2spk).encode())
    open_folder(folder).write("pdf.ark", "".join(labels).encode())


def make_demo(out: str, tracking: bool) -> Settings:
    """Write the corpus and its experiment file, unless they are there, and return the settings."""
    folder = open_folder(out)
    if not isinstance(folder, LocalFolder) or "," in folder.url:
        raise InputError("the demo needs a local folder with no comma in its path")
    root = folder.path
    corpus = root / "synthetic-corpus"
    experiment = root / "experiment.yaml"
    corpus_folder = folder / corpus.name
    if not corpus_folder.exists("README") or corpus_folder.read("README") != _ABOUT.encode():
        if experiment.exists() or (corpus_folder.names() and not corpus_folder.exists(SCRATCH_MARK)):
            raise InputError(
                f"{experiment if experiment.exists() else corpus} is not the demo's; choose another --out"
            )
        corpus_folder.write(SCRATCH_MARK, b"")
        print(f"making a synthetic corpus in {corpus}", file=sys.stderr)
        write_data_folder(corpus / "train", "train", speakers=16, utterances=25, seed=1)
        write_data_folder(corpus / "dev", "dev", speakers=4, utterances=8, seed=2)
        corpus_folder.write("network.xconfig", NETWORK.encode())
        corpus_folder.write("README", _ABOUT.encode())
    settings = {
        "network": corpus / "network.xconfig",
        "train": corpus / "train",
        "train-targets": corpus / "train/pdf.ark",
        "valid": corpus / "dev",
        "valid-targets": corpus / "dev/pdf.ark",
        "out": root,
    }
    values = {**{name: str(path) for name, path in settings.items()}, "workers": 2, "epochs": 3}
    write_settings(folder, experiment.name, values, replaces=settings_yaml(values))
    print(f"running: descant train {experiment}", file=sys.stderr)
    return load_settings(experiment, {"tracking": tracking})


def make_speech(out: str) -> tuple[str, str, str]:
    """Write the demo's recordings. Returns those to train on, those to score, and the folder to build in."""
    corpus = Path(open_folder(out).url_of("synthetic-corpus"))
    train = corpus / "speech"
    valid = corpus / "new-speech"
    target = corpus.parent / "build"
    if not (corpus / "speech.done").exists():
        write_recordings(train, 100, seed=1)
        write_recordings(valid, 20, seed=2)
        (corpus / "speech.done").touch()
    print(f"running: descant build {train} --valid {valid} --out {target}", file=sys.stderr)
    return str(train), str(valid), str(target)
