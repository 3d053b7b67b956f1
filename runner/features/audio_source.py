"""Recordings as a source of features, which each task computes for its own batch."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import cast

import numpy as np
from threadpoolctl import threadpool_limits

from components.features.front_end import FrontEnd
from components.features.noise import with_noise
from storage.audio.decoding import Audio
from storage.audio.excerpts import read_spans
from storage.audio.spans import Clip, Span, belong_together
from storage.codec.compressed import CompressedMatrix, Method
from storage.corpus import manifest
from storage.corpus.corpus import ClipTable
from storage.errors import InputError
from storage.ingest.batches import SHARD_VALUES, compress_matrix
from storage.ingest.entries import Entry
from storage.ingest.sources import Companions, FeatureSource
from storage.io.streams import absolute, file_stamp

_NOISES_A_BATCH = 16


def _luck(key: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(key.encode(errors="replace")))


def _share_a_batch(clip: Clip, following: Clip) -> bool:
    is_same_speaker = clip.speaker is not None and following.speaker == clip.speaker
    return is_same_speaker or belong_together(clip.span, following.span)


def in_stored_order(clips: ClipTable, has_ivectors: bool) -> ClipTable:
    """The order of one source's clips in a store. It never depends on the order of the rows.

    A data folder's are sorted by key, as Kaldi needs. A manifest's go by recording, so that each is
    decoded once; but i-vectors first need each speaker's together.
    """
    if not clips[0].origin.lower().endswith(manifest.SUFFIXES):
        return clips[clips.key_order()] if clips[0].line else clips
    clips = clips[clips.recording_order()]
    if has_ivectors:
        speakers = [clip.speaker or "" for clip in clips]
        return clips[np.array(sorted(range(len(clips)), key=speakers.__getitem__))]
    return clips


@dataclass(frozen=True)
class _Maker:
    front_end: FrontEnd
    folder: str  # where commands run
    noises: Sequence[Span]

    def __str__(self) -> str:
        return self.front_end.digest

    def _some_noises(self, key: str) -> list[Audio]:
        """A batch reads only a few."""
        chosen = _luck(key).permutation(len(self.noises))[:_NOISES_A_BATCH]
        noises = []
        for _, audio in read_spans([self.noises[number] for number in chosen], self.folder):
            if isinstance(audio, InputError):
                raise audio
            noises.append(audio)
        return noises

    def __call__(self, entries: Sequence[Entry]) -> Generator[Entry, None, None]:
        with threadpool_limits(1):  # there is a task for each core
            made = self._with_features(entries)
            yield from self._with_ivectors(made) if self.front_end.extractor else made

    def _with_features(self, entries: Sequence[Entry]) -> Iterator[Entry]:
        """The entries in their order. Audio comes by recording, so an entry may wait for earlier ones."""
        noises = self._some_noises(entries[0].key)
        waiting = {}
        next_number = 0
        for number, audio in read_spans([cast(Span, entry.features) for entry in entries], self.folder):
            entry = entries[number]
            waiting[number] = entry._replace(features=self._features(entry, audio, noises))
            while next_number in waiting:
                yield waiting.pop(next_number)
                next_number += 1

    def _features(
        self, entry: Entry, audio: Audio | InputError, noises: list[Audio]
    ) -> np.ndarray | InputError:
        if isinstance(audio, InputError):
            return audio
        try:
            if noises and cast(Span, entry.features).speed != 1:
                rng = _luck(entry.key)
                audio = with_noise(audio, noises[rng.integers(len(noises))], rng)
            return self.front_end.features(audio, entry.key)
        except InputError as error:
            return error

    def _with_ivectors(self, entries: Iterable[Entry]) -> Iterator[Entry]:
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
    def __init__(
        self, names: Sequence[str], clips: Sequence[Clip], front_end: FrontEnd, noises: Sequence[Span] = ()
    ) -> None:
        """`names` are where the clips come from. `noises` are mixed into those at another speed."""
        self._clips, self._front_end, self._noises = clips, front_end, noises
        super().__init__(names)
        self.maker = _Maker(front_end, self.base, noises)
        self._note_extractor(names[0], front_end.extractor.id if front_end.extractor else None)

    def _resolve(self, source: str) -> str:
        return absolute(source, self.base)

    def _companions(self, source: str) -> Companions:
        period = self._front_end.extractor.options.period if self._front_end.extractor else 0
        return Companions(any(clip.speaker for clip in self._clips), False, period)

    @property
    def changes(self) -> dict[str, str]:
        listed = hashlib.sha256(b"[")
        for number, clip in enumerate(self._clips):
            listed.update(f"{', ' if number else ''}{(clip.key, clip.span, clip.speaker)!a}".encode())
        listed.update(b"]")
        for noise in self._noises:
            listed.update(ascii((noise, file_stamp(noise.recording.path))).encode())
        return {"features": self._front_end.digest, "clips": listed.hexdigest()}

    def entries(self) -> Iterator[Entry]:
        """Values are counted at the last clip of a speaker or a recording, so that a batch ends there."""
        options, numbers, owed = self._front_end.mel.options, dict[str, int](), 0.0
        channel = options.channel if options.channel >= 0 else None
        for clip, following in pairwise(chain(self._clips, [None])):
            assert clip
            self._note(path := clip.span.recording.path)
            speaker = (
                numbers.setdefault(clip.speaker or clip.key, len(numbers)) if self.companions.speakers else -1
            )
            if speaker == len(self.speaker_names):
                self.speaker_names.append(clip.speaker or clip.key)
            owed += clip.span.likely_seconds(self.stamps[path]) * options.rate / options.shift * options.dim
            goes_on = following and _share_a_batch(clip, following) and owed < SHARD_VALUES
            values, owed = (0, owed) if goes_on else (int(min(owed, SHARD_VALUES)), 0.0)
            span = clip.span._replace(channel=channel) if clip.span.channel is None else clip.span
            yield Entry(clip.key, clip.origin, clip.line, span, values, speaker)
