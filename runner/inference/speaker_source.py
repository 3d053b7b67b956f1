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


def subtract_sliding_mean(features: np.ndarray) -> np.ndarray:
    """Subtract from each frame the mean of a window around it, as apply-cmvn-sliding --center=true does.

    Near an end the window moves inward, and does not shrink.
    """
    width = min(_WINDOW, len(features))
    sums = np.pad(features.cumsum(axis=0, dtype=float), ((1, 0), (0, 0)))
    starts = np.clip(np.arange(len(features)) - _WINDOW // 2, 0, len(features) - width)
    return (features - (sums[starts + width] - sums[starts]) / max(width, 1)).astype(np.float32)


def find_vad_scp(source: str) -> str | None:
    """Return the path of the source's vad.scp, if it is a data folder that has one."""
    folder = existing_folder(source)
    return folder.url_of("vad.scp") if folder and folder.exists("vad.scp") else None


class SpeakerSource(FeatureSource):
    """A source that applies sliding CMVN, and drops the frames that vad.scp rejects. Each is optional."""

    def __init__(self, source: str, sliding_cmvn: bool, vad_scp: str | None, **options: Any) -> None:
        super().__init__(source, **options)
        self._sliding_cmvn = sliding_cmvn
        self._vad_scp = vad_scp
        if vad_scp:  # i-vectors would no longer fit the frames
            self.companions = self.companions._replace(ivector_period=0)
            self._note(vad_scp)

    @property
    def changes(self) -> dict[str, str]:
        return super().changes | {
            "cmvn": "sliding" if self._sliding_cmvn else "left out",
            "voice": self._vad_scp or "all",
        }

    def _voiced(self, key: str, frames: int, vad: Lookup, places: PlaceReader) -> np.ndarray:
        """Return whether each of the utterance's frames is voiced."""
        if not (line := vad.pop(key)):
            raise InputError(f"{vad.name} has no line for it")
        with error_context(f"{vad.name} line {line[0]}"):
            decisions = places.read(self._place(line[1]), Reader.vector)
            require(len(decisions) == frames, f"it has {len(decisions)} decisions for {frames} frames")
            require(np.isin(decisions, (0, 1)).all(), "its decisions must be 0 or 1")
        return decisions == 1

    def entries(self) -> Iterator[Entry]:
        vad = Lookup(self._vad_scp) if self._vad_scp else None
        with closing(PlaceReader(self.base)) as places, closing(PlaceReader(self.base)) as vad_places:
            for entry in super().entries():
                try:
                    features = finite(load(entry.features, places))
                    if self._sliding_cmvn:
                        features = subtract_sliding_mean(features)
                    if vad:
                        features = features[self._voiced(entry.key, len(features), vad, vad_places)]
                except InputError as error:
                    yield entry._replace(features=error)
                else:
                    yield entry._replace(
                        features=features, values=features.size, ivectors=None if vad else entry.ivectors
                    )
        if vad:
            vad.check_rest()
