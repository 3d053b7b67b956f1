"""The Python API for running a model."""

import threading
from pathlib import Path

import numpy as np

from components.checks.startup import open_backend
from components.formats.files import load_model
from components.formats.model_folder import ModelFolder
from runner.cluster.cores import local_threads
from runner.inference.feeding import resolve_device
from runner.inference.windows import WindowedInference
from storage.errors import require
from storage.ingest.utterances import Utterance

_MAX_STRIDE = 10_000


class AcousticModel:
    """A Kaldi model that computes its output: log-posteriors, or a chain model's pseudo log-likelihoods."""

    def __init__(self, path: str | Path, *, frame_subsampling_factor: int | None = None, device: str = "cpu"):
        """`path` is a model or its folder. The subsampling factor defaults to the folder's, or else to 1."""
        folder = ModelFolder(str(path))
        stride = frame_subsampling_factor or folder.stride or 1
        require(0 < stride <= _MAX_STRIDE, f"frame_subsampling_factor must be 1 to {_MAX_STRIDE}")
        self._inference = WindowedInference(
            load_model(folder.path).network,
            open_backend(resolve_device(device), "fp32", threads=local_threads()),
            stride,
        )
        self._turn = threading.Lock()  # a plan's buffers serve one call at a time

    def compute(
        self, features: np.ndarray, ivectors: np.ndarray | None = None, *, ivector_period: int = 10
    ) -> np.ndarray:
        """(frames, dim) features, already normalised, to (output frames, pdfs).

        `ivectors` is one vector for the utterance, or a row every `ivector_period` frames.
        Any number of threads may call it, and they take turns.
        """
        features = np.asarray(features, np.float32)
        require(features.ndim == 2, f"features must be (frames, dim), not {features.shape}")
        rows = None if ivectors is None else np.atleast_2d(np.asarray(ivectors, np.float32))
        utterance = Utterance("the utterance", features, rows, ivector_period)
        with self._turn:
            return np.concatenate([block.rows for block in self._inference.blocks([utterance])])
