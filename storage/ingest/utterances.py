"""A source as float32 utterances, with no compression on the way, and their CMVN."""

import logging
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from storage.codec.compressed import CompressedMatrix, as_float32, encoding_error, value_range
from storage.errors import InputError, error_context, require
from storage.ingest.entries import Entry, Matrix, check_ivectors, load
from storage.ingest.sources import FeatureSource
from storage.kaldi.cmvn import mean_and_deviation, offset_and_scale
from storage.kaldi.tables import PlaceReader, check_key

_LEVELS = 65535  # a compressed matrix places each column on a grid of so many steps
_STEPS_TO_RESOLVE = 16
_LOST_RMS = 4.0  # after mean-var, where about 1 is right
_ROUNDING = 1e-3  # statistics are sums of float32 squares, so a deviation this small beside the mean is noise

log = logging.getLogger(__name__)


class UtteranceFeatures(NamedTuple):
    key: str
    features: np.ndarray
    ivectors: np.ndarray | None
    ivector_period: int | None
    statistics: np.ndarray | None = None  # its speaker's, for CMVN
    # The range of its compressed matrix, if a store may have quantised it after the statistics were taken.
    stored_span: float = 0.0


def is_unresolved(deviation: np.ndarray, span: np.ndarray | float) -> np.ndarray:
    """Whether compression blurs a column that varies so little, in a matrix whose values span so much."""
    return deviation < _STEPS_TO_RESOLVE * span / _LEVELS


@cache
def _warn_of_blur(column: int) -> None:
    log.warning("warning: column %d is nearly constant, and mean-var magnifies the store's rounding", column)


def _mend_unresolved(features: np.ndarray, statistics: np.ndarray, span: float) -> None:
    """Handle the columns in which mean-var magnifies the store's rounding.

    A slight blur gives a warning. Otherwise a constant column is set to 0, and any other is an InputError.
    """
    mean, deviation = mean_and_deviation(statistics)
    for column in np.flatnonzero(is_unresolved(deviation, span)).tolist():
        if np.sqrt(np.mean(np.square(features[:, column], dtype=float))) <= _LOST_RMS:
            _warn_of_blur(column)
        elif deviation[column] <= _ROUNDING * abs(mean[column]) + 1e-9:
            features[:, column] = 0
        else:
            raise InputError(
                f"column {column} varies by {deviation[column]:.2g}, too little for a store to hold,"
                " so mean-var would magnify rounding errors: give the data folder in place of the store"
            )


def normalised(utterance: UtteranceFeatures, mode: str) -> UtteranceFeatures:
    """The utterance after CMVN, as Kaldi's apply-cmvn gives it. `mode` is `none`, `mean` or `mean-var`."""
    if mode == "none" or not len(utterance.features):
        return utterance
    assert utterance.statistics is not None
    offset, scale = offset_and_scale(utterance.statistics, mode)
    dim = utterance.features.shape[1]
    require(len(offset) == dim, f"has dimension {dim}, but its CMVN statistics have {len(offset)}")
    features = utterance.features * scale + offset
    if mode == "mean-var" and utterance.stored_span:
        _mend_unresolved(features, utterance.statistics, utterance.stored_span)
    return utterance._replace(features=features)


def finite(matrix: Matrix) -> np.ndarray:
    """The matrix as a writable float32 array. NaN or infinity is an InputError."""
    array = np.require(as_float32(matrix), None, "W")
    if not np.isfinite(array).all():
        raise encoding_error(array)
    return array


def _stored_span(entry: Entry) -> float:
    """The range of the entry's values if it holds a compressed matrix, and otherwise 0.

    Of the sources with CMVN statistics, only a store's entries do. A data folder's hold places.
    """
    if not isinstance(entry.features, CompressedMatrix):
        return 0.0
    lowest, highest = value_range(entry.features.blob)
    return highest - lowest


def read_utterances(source: str | Path | FeatureSource, cmvn: str | None) -> Iterator[UtteranceFeatures]:
    """Yield a source's utterances, after the CMVN that `cmvn` names (see `normalised`).

    A key that comes twice is refused.
    """
    source = source if isinstance(source, FeatureSource) else FeatureSource(source)
    mode = cmvn or "none"
    has_cmvn = source.companions.cmvn
    period = source.companions.ivector_period
    require(
        mode == "none" or has_cmvn, f"{source.names[0]} has no cmvn.scp, so CMVN ({mode}) cannot be applied"
    )
    seen: set[str] = set()
    with closing(PlaceReader(source.base)) as places, closing(PlaceReader(source.base)) as ivector_places:
        for entry in source.entries():
            try:
                with error_context(entry.label):
                    matrix = load(entry.features, places)
            except InputError as error:
                if not entry.permissive:
                    raise
                log.warning("skipping %s", error)
                continue
            with error_context(entry.label):
                check_key(entry.key)
                require(entry.key not in seen, "the key appears twice")
                seen.add(entry.key)
                features = finite(matrix)
                ivectors = None
                if entry.ivectors is not None:
                    ivectors = finite(load(entry.ivectors, ivector_places))
                    check_ivectors(len(features), len(ivectors), period)
                statistics = source.cmvn_statistics[entry.speaker] if has_cmvn else None
                raw = UtteranceFeatures(
                    entry.key, features, ivectors, period or None, statistics, _stored_span(entry)
                )
                utterance = normalised(raw, mode)
            yield utterance


class NormalisedSource(FeatureSource):
    """A source that applies mean-var itself, and gives statistics that change nothing more.

    A nearly constant column then survives compression.
    """

    @property
    def changes(self) -> dict[str, str]:
        return super().changes | {"cmvn": "applied"}

    def entries(self) -> Iterator[Entry]:
        real_statistics: list[np.ndarray] = []
        with closing(PlaceReader(self.base)) as places:
            for entry in super().entries():
                for speaker in range(len(real_statistics), len(self.cmvn_statistics)):
                    real_statistics.append(self.cmvn_statistics[speaker])
                    neutral = np.ones_like(real_statistics[speaker])  # one frame, with mean 0 and variance 1
                    neutral[0, :-1] = 0
                    self.cmvn_statistics[speaker] = neutral
                with error_context(entry.label):
                    features = finite(load(entry.features, places))
                    raw = UtteranceFeatures(
                        entry.key, features, None, None, real_statistics[entry.speaker], _stored_span(entry)
                    )
                    features = normalised(raw, "mean-var").features
                yield entry._replace(features=features, values=features.size)
