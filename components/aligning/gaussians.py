"""A Gaussian for each state of a phone. It learns from minutes of speech, and hears only its own frame."""

from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.ndimage import correlate1d

_CEPSTRA = 13
_DELTA_WINDOW = np.array([-2, -1, 0, 1, 2]) / 10
_PRIOR_FRAMES = 5.0  # of the overall mean and variance, in each Gaussian
_VARIANCE_FLOOR = 0.05  # of the overall variance


def cepstra(features: np.ndarray, kind: str) -> np.ndarray:
    """Return the first cepstra of MFCCs or filterbanks. The first of those is the loudness."""
    return (features if kind == "mfcc" else dct(features, norm="ortho"))[:, :_CEPSTRA]


def observations(features: np.ndarray, kind: str) -> np.ndarray:
    """Return cepstra and two orders of deltas, each with a mean of 0 and a variance of 1."""
    static = cepstra(features, kind)
    deltas = correlate1d(static, _DELTA_WINDOW, axis=0, mode="nearest")
    accelerations = correlate1d(deltas, _DELTA_WINDOW, axis=0, mode="nearest")
    frames = np.hstack([static, deltas, accelerations], dtype=np.float32)
    return (frames - frames.mean(axis=0)) / (frames.std(axis=0) + 1e-3)


def moments(frames: np.ndarray) -> np.ndarray:
    """Return a 1, the values and their squares. A Gaussian's statistics are the sums of these."""
    return np.hstack([np.ones((len(frames), 1), np.float32), frames, np.square(frames)])


class Gaussians(NamedTuple):
    weights: np.ndarray  # (moments, states), whose product with a frame's moments is its log-likelihoods

    @classmethod
    def estimate(cls, statistics: np.ndarray, first_tied: int) -> "Gaussians":
        """`statistics` has a row of summed moments for each state.

        The states from `first_tied` on share their variances, or a wide one would take all of an odd voice.
        """
        overall = statistics.sum(axis=0, dtype=np.float64)
        overall /= overall[0]
        overall_mean, overall_square = np.split(overall[1:], 2)
        floor = _VARIANCE_FLOOR * (overall_square - np.square(overall_mean)) + 1e-6
        smoothed = statistics + _PRIOR_FRAMES * overall
        means, squares = np.hsplit(smoothed[:, 1:] / smoothed[:, :1], 2)
        variances = np.maximum(squares - np.square(means), floor)
        variances[first_tied:] = np.average(variances[first_tied:], axis=0, weights=smoothed[first_tied:, 0])
        constants = -0.5 * (np.square(means) / variances + np.log(variances)).sum(axis=1, keepdims=True)
        return cls(np.hstack([constants, means / variances, -0.5 / variances]).T.astype(np.float32))

    def log_likelihoods(self, frame_moments: np.ndarray) -> np.ndarray:
        return frame_moments @ self.weights
