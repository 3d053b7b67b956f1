"""Features as speaker models take them: less a sliding mean, and then only the frames that vad.scp keeps."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from storage.errors import InputError, error_context, require
from storage.ingest.entries import Entry, load
from storage.ingest.sources import FeatureSource
from storage.ingest.utterances import finite
from storage.kaldi.lookup import Lookup
from storage.kaldi.specifiers import existing_folder
from storage.kaldi.tables import PlaceReader
from storage.kaldi.wire import Reader

_WINDOW = 300


def less_sliding_mean(features: np.ndarray) -> np.ndarray:
    """Near an end the window moves inward, and does not shrink."""
    width = min(_WINDOW, len(features))
    sums = np.pad(features.cumsum(axis=0, dtype=float), ((1, 0), (0, 0)))
    starts = np.clip(np.arange(len(features)) - _WINDOW // 2, 0, len(features) - width)
    return (features - (sums[starts + width] - sums[starts]) / max(width, 1)).astype(np.float32)


def voice_table(source: str) -> str | None:
    folder = existing_folder(source)
    return folder.url_of("vad.scp") if folder and folder.exists("vad.scp") else None


class SpeakerSource(FeatureSource):
    def __init__(self, source: str, slides: bool, voice: str | None, **options: Any) -> None:
        super().__init__(source, **options)
        self._slides, self._voice = slides, voice
        if voice:  # i-vectors would no longer fit the frames
            self.companions = self.companions._replace(ivector_period=0)
            self._note(voice)

    @property
    def changes(self) -> dict[str, str]:
        return super().changes | {
            "cmvn": "sliding" if self._slides else "left out",
            "voice": self._voice or "all",
        }

    def _voiced(self, key: str, frames: int, table: Lookup, places: PlaceReader) -> np.ndarray:
        if not (line := table.pop(key)):
            raise InputError(f"{table.name} has no line for it")
        with error_context(f"{table.name} line {line[0]}"):
            marks = places.read(self._place(line[1]), Reader.vector)
            require(len(marks) == frames, f"it has {len(marks)} decisions for {frames} frames")
            require(np.isin(marks, (0, 1)).all(), "its decisions must be 0 or 1")
        return marks == 1

    def entries(self) -> Iterator[Entry]:
        table = Lookup(self._voice) if self._voice else None
        with closing(PlaceReader(self.base)) as places, closing(PlaceReader(self.base)) as marks:
            for entry in super().entries():
                try:
                    features = finite(load(entry.features, places))
                    features = less_sliding_mean(features) if self._slides else features
                    if table:
                        features = features[self._voiced(entry.key, len(features), table, marks)]
                except InputError as error:
                    yield entry._replace(features=error)
                else:
                    yield entry._replace(
                        features=features, values=features.size, ivectors=None if table else entry.ivectors
                    )
        if table:
            table.check_rest()
