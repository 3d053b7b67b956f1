"""The Python API for running a model."""

from pathlib import Path

import numpy as np

from components.checks.startup import open_backend
from components.formats.files import load_model
from runner.inference.feeding import resolve_device, stride_beside
from runner.inference.windows import WindowedInference
from storage.errors import require
from storage.ingest.sources import Utterance


class AcousticModel:
    """A Kaldi model that computes its output: log-posteriors, or a chain model's pseudo log-likelihoods."""

    def __init__(self, path: str | Path, *, frame_subsampling_factor: int | None = None, device: str = "cpu"):
        """The subsampling factor defaults to the one stated beside the model, or else to 1."""
        stride = frame_subsampling_factor or stride_beside(str(path)) or 1
        self._inference = WindowedInference(
            load_model(path).network, open_backend(resolve_device(device), "fp32"), stride
        )

    def compute(
        self, features: np.ndarray, ivectors: np.ndarray | None = None, *, ivector_period: int = 10
    ) -> np.ndarray:
        """(frames, dim) features, already normalised, to (output frames, pdfs).

        `ivectors` is one vector for the utterance, or a row every `ivector_period` frames.
        """
        features = np.asarray(features, np.float32)
        require(features.ndim == 2, f"features must be (frames, dim), not {features.shape}")
        rows = None if ivectors is None else np.atleast_2d(np.asarray(ivectors, np.float32))
        utterance = Utterance("the utterance", features, rows, ivector_period)
        return np.concatenate([block.rows for block in self._inference.blocks([utterance])])
