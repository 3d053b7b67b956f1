"""Cepstral mean and variance normalisation, from the statistics that `compute-cmvn-stats` writes."""

import numpy as np

from storage.errors import InputError

VARIANCE_FLOOR = 1e-20


def checked_statistics(statistics: np.ndarray) -> np.ndarray:
    """Check one speaker's statistics, and return them as two rows of float64.

    The first row is the sums and then the count. The second is the sums of squares, or NaN if there are
    none.
    """
    if len(statistics) not in (1, 2) or statistics.shape[1] < 2:
        raise InputError(f"expected CMVN statistics of two rows, found a matrix of {statistics.shape}")
    if not np.isfinite(statistics).all():
        raise InputError("the CMVN statistics hold NaN or infinity")
    if statistics[0, -1] < 1:
        raise InputError(f"the CMVN statistics count {statistics[0, -1]:g} frames, and 1 is the least")
    two_rows = np.full((2, statistics.shape[1]), np.nan)
    two_rows[: len(statistics)] = statistics
    return two_rows


def offset_and_scale(statistics: np.ndarray, mode: str) -> tuple[np.ndarray, np.ndarray]:
    """The float32 offset and scale for which normalised = x * scale + offset.

    Statistics of shape (..., 2, dim + 1) give two arrays of (..., dim).
    """
    if mode not in ("mean", "mean-var"):
        raise InputError(f"the CMVN mode must be mean or mean-var, not {mode!r}")
    mean, deviation = mean_and_deviation(statistics)
    scale = np.ones_like(mean)
    if mode == "mean-var":
        if np.isnan(deviation).any():
            raise InputError("the CMVN statistics have no variances, so mean-var cannot be applied")
        scale = 1 / deviation
    return (-mean * scale).astype(np.float32), scale.astype(np.float32)


def mean_and_deviation(statistics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation, from statistics of shape (..., 2, dim + 1).

    The deviation is NaN if they have no variances.
    """
    count = statistics[..., 0, -1:]
    mean = statistics[..., 0, :-1] / count
    return mean, np.sqrt(np.maximum(statistics[..., 1, :-1] / count - mean**2, VARIANCE_FLOOR))


def statistics_of(features: np.ndarray) -> np.ndarray:
    """The CMVN statistics of one matrix of features, laid out as Kaldi's are."""
    values = features.astype(np.float64)
    return np.array([[*values.sum(axis=0), len(values)], [*np.square(values).sum(axis=0), 0]])
