"""One pass over a store's headers, to find values that would spoil a model without causing any error."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from runner.events import Meter, no_meter
from storage.codec.compressed import CompressedMatrix, value_range
from storage.errors import InputError
from storage.ingest.utterances import is_unresolved
from storage.kaldi.cmvn import mean_and_deviation
from storage.store import arrays
from storage.store.reader import Matrices, Store

_WILD_FACTOR = 30.0  # in the MFCCs of real corpora, the largest value is under three times the usual peak
_WILD_SPREADS = 6  # features that are not logarithms spread more widely, and get a wider limit
_MAX_LISTED = 5


def _value_ranges(blobs: Iterable[bytes | InputError], meter: Meter) -> np.ndarray:
    """The lowest and the highest value of each blob, as an array of (blobs, 2)."""

    def pairs() -> Iterator[tuple[float, float]]:
        for done, blob in enumerate(blobs, 1):
            if isinstance(blob, InputError):
                raise blob
            meter(done)
            yield value_range(blob)

    return np.fromiter(pairs(), np.dtype((float, 2)))


def _usual_peak_and_limit(peaks: np.ndarray) -> tuple[float, float]:
    """The upper quartile of the utterances' peaks, and the peak above which one is an outlier."""
    if not peaks.any():
        return 0.0, np.inf
    low, high = np.quantile(peaks[peaks > 0], [0.25, 0.75], method="lower")
    return high, high * max(_WILD_FACTOR, min(high / low, 100.0) ** _WILD_SPREADS)


@dataclass(frozen=True)
class Survey:
    """The range of values in each of a store's utterances."""

    store: Store
    ranges: np.ndarray  # each utterance's lowest and highest value

    @classmethod
    def of(cls, store: Store, meter: Meter = no_meter) -> Self:
        return cls(store, _value_ranges((blob for _, blob in store.blobs()), meter))

    def blurs_a_column(self) -> bool:
        """Whether mean-var would magnify the store's rounding, in some column that is nearly constant."""
        _, deviations = mean_and_deviation(self.store.array("cmvn"))
        return bool(
            is_unresolved(deviations.min(axis=1)[self.store.speakers], np.ptp(self.ranges, axis=1)).any()
        )

    def describe_outliers(self, cmvn: str, ivectors: bool) -> list[str]:
        """Describe the first few outliers in the features and, if asked, in the i-vectors.

        If there are none and CMVN is used, it looks in the speakers' statistics.
        """
        messages = self._wild(self.store, self.ranges, "features")
        if ivectors and (matrices := self.store.ivectors):
            messages += self._wild(matrices, _value_ranges(matrices.records.scan(), no_meter), "i-vectors")
        return messages or ([] if cmvn == "none" else self._wild_speakers())

    def _wild(self, matrices: Store | Matrices, ranges: np.ndarray, kind: str) -> list[str]:
        peaks = np.abs(ranges).max(axis=1)
        usual, limit = _usual_peak_and_limit(peaks)
        outliers = np.flatnonzero(peaks > limit)
        messages = []
        for utterance in outliers[:_MAX_LISTED].tolist():
            values = CompressedMatrix(matrices.blob(utterance)).decode()
            row, column = np.unravel_index(np.abs(values).argmax(), values.shape)
            messages.append(
                f"key {self.store.key(utterance)}: {values[row, column]:.3g} at row {row}, column {column}"
                f" of its {kind}, where the usual peak is {usual:.3g}"
            )
        if len(outliers) > _MAX_LISTED:
            messages.append(f"and {len(outliers) - _MAX_LISTED:,} more utterances")
        return messages

    def _wild_speakers(self) -> list[str]:
        """Describe the outliers in the CMVN statistics, which keep them after features are mended."""
        _, limit = _usual_peak_and_limit(np.abs(self.ranges).max(axis=1))
        means, deviations = mean_and_deviation(self.store.array("cmvn"))
        sizes = np.fmax(np.abs(means), deviations).max(axis=1)
        names = arrays.unpack_lines(self.store.array("speaker_names"))
        return [
            f"speaker {names[speaker]}: its CMVN statistics reach {sizes[speaker]:.3g}; compute them again"
            for speaker in np.flatnonzero(sizes > limit)[:_MAX_LISTED].tolist()
        ]
