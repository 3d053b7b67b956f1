"""Cepstral mean and variance normalisation, from the statistics that `compute-cmvn-stats` writes."""

import numpy as np

from storage.errors import InputError

VARIANCE_FLOOR = 1e-20


def checked_statistics(statistics: np.ndarray) -> np.ndarray:
    """Two rows of float64: the sums and then the count, and the sums of squares (NaN if there are none)."""
    if len(statistics) not in (1, 2) or statistics.shape[1] < 2:
        raise InputError(f"expected CMVN statistics of two rows, found a matrix of {statistics.shape}")
    if not np.isfinite(statistics).all():
        raise InputError("the CMVN statistics hold NaN or infinity")
    if statistics[0, -1] < 1:
        raise InputError(f"the CMVN statistics count {statistics[0, -1]:g} frames, and 1 is the least")
    both = np.full((2, statistics.shape[1]), np.nan)
    both[: len(statistics)] = statistics
    return both


def offset_and_scale(statistics: np.ndarray, mode: str) -> tuple[np.ndarray, np.ndarray]:
    """For statistics of (..., 2, dim + 1): float32 (..., dim), with normalised = x * scale + offset."""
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
    """For statistics of (..., 2, dim + 1). The deviation is NaN if they have no variances."""
    count = statistics[..., 0, -1:]
    mean = statistics[..., 0, :-1] / count
    return mean, np.sqrt(np.maximum(statistics[..., 1, :-1] / count - mean**2, VARIANCE_FLOOR))


def statistics_of(features: np.ndarray) -> np.ndarray:
    values = features.astype(np.float64)
    return np.array([[*values.sum(axis=0), len(values)], [*np.square(values).sum(axis=0), 0]])
