"""Recordings as a source of features, which each task computes for its own batch."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from threadpoolctl import threadpool_limits

from components.features.front_end import FrontEnd
from storage.audio.clips import Clip, Span, read_spans
from storage.codec.compressed import CompressedMatrix, Method
from storage.errors import InputError
from storage.ingest.batches import SHARD_VALUES, compress_matrix
from storage.ingest.entries import Entry
from storage.ingest.sources import Companions, FeatureSource
from storage.io.streams import absolute


@dataclass(frozen=True)
class _Maker:
    front_end: FrontEnd
    folder: str  # where commands run

    def __str__(self) -> str:
        return self.front_end.digest

    def __call__(self, entries: Sequence[Entry]) -> list[Entry]:
        made = list(entries)
        with threadpool_limits(1):  # there is a task for each core
            for number, audio in read_spans([cast(Span, entry.features) for entry in entries], self.folder):
                try:
                    if isinstance(audio, InputError):
                        raise audio
                    made[number] = made[number]._replace(
                        features=self.front_end.features(audio, made[number].key)
                    )
                except InputError as error:
                    made[number] = made[number]._replace(features=error)
            return list(self._with_ivectors(made)) if self.front_end.extractor else made

    def _with_ivectors(self, entries: list[Entry]) -> Iterator[Entry]:
        from components.features.ivectors import Heard, OnlineIvectors

        assert self.front_end.extractor
        ivectors = OnlineIvectors(self.front_end.extractor)
        speakers: dict[int, Heard] = defaultdict(ivectors.new_speaker)
        for entry in entries:
            if isinstance(entry.features, np.ndarray):
                heard = speakers[entry.speaker] if entry.speaker >= 0 else ivectors.new_speaker()
                blob = compress_matrix(ivectors.compute(entry.features, heard), Method.TWO_BYTE_AUTO)
                entry = entry._replace(ivectors=CompressedMatrix(blob))
            yield entry


class AudioSource(FeatureSource):
    def __init__(self, names: Sequence[str], clips: Sequence[Clip], front_end: FrontEnd) -> None:
        """`names` are where the clips come from."""
        self._clips, self._front_end = clips, front_end
        super().__init__(names)
        self.maker = _Maker(front_end, self.base)
        self._note_extractor(names[0], front_end.extractor.id if front_end.extractor else None)

    def _resolve(self, source: str) -> str:
        return absolute(source, self.base)

    def _companions(self, source: str) -> Companions:
        period = self._front_end.extractor.options.period if self._front_end.extractor else 0
        return Companions(any(clip.speaker for clip in self._clips), False, period)

    @property
    def changes(self) -> dict[str, str]:
        listed = hashlib.sha256(ascii([(clip.key, clip.span, clip.speaker) for clip in self._clips]).encode())
        return {"features": self._front_end.digest, "clips": listed.hexdigest()}

    def entries(self) -> Iterator[Entry]:
        """A speaker's values are counted at the last utterance, so that a batch ends between speakers."""
        options, numbers, owed = self._front_end.mel.options, dict[str, int](), 0.0
        channel = options.channel if options.channel >= 0 else None
        for clip, following in zip(self._clips, [*self._clips[1:], None], strict=True):
            self._note(path := clip.span.recording.path)
            speaker = (
                numbers.setdefault(clip.speaker or clip.key, len(numbers)) if self.companions.speakers else -1
            )
            if speaker == len(self.speaker_names):
                self.speaker_names.append(clip.speaker or clip.key)
            owed += clip.span.likely_seconds(self.stamps[path]) * options.rate / options.shift * options.dim
            goes_on = following and clip.speaker and following.speaker == clip.speaker and owed < SHARD_VALUES
            values, owed = (0, owed) if goes_on else (int(min(owed, SHARD_VALUES)), 0.0)
            span = clip.span._replace(channel=channel) if clip.span.channel is None else clip.span
            yield Entry(clip.key, clip.origin, clip.line, span, values, speaker)
