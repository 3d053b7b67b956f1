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
from storage.audio.spans import Span, belong_together
from storage.codec.compressed import CompressedMatrix, Method
from storage.corpus.corpus import Corpus
from storage.corpus.corpus_format import StoreOrder
from storage.corpus.utterance import Utterance
from storage.errors import InputError
from storage.ingest.batches import SHARD_VALUES, compress_matrix
from storage.ingest.entries import Entry
from storage.ingest.sources import Companions, FeatureSource
from storage.io.streams import absolute, file_stamp

_NOISES_PER_BATCH = 16
_NO_SPEAKER = -1


def _rng_of(key: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(key.encode(errors="replace")))


def _share_a_batch(utterance: Utterance, following: Utterance) -> bool:
    is_same_speaker = utterance.speaker is not None and following.speaker == utterance.speaker
    return is_same_speaker or belong_together(utterance.span, following.span)


def in_store_order(corpus: Corpus, order: StoreOrder, has_ivectors: bool) -> Corpus:
    """Sort a corpus as its format asks. For i-vectors, a speaker's recordings are brought together too."""
    if order is StoreOrder.AS_READ:
        return corpus
    if order is StoreOrder.BY_KEY:
        return corpus.by_key()
    corpus = corpus.by_recording()
    if not has_ivectors:
        return corpus
    speakers = [utterance.speaker or "" for utterance in corpus]
    return corpus[np.array(sorted(range(len(corpus)), key=speakers.__getitem__))]


@dataclass(frozen=True)
class _FeatureMaker:
    """What a task runs: it turns entries that hold spans into entries that hold features."""

    front_end: FrontEnd
    working_folder: str  # where the commands of a wav.scp run
    noises: Sequence[Span]

    def __str__(self) -> str:
        return self.front_end.digest

    def __call__(self, entries: Sequence[Entry]) -> Generator[Entry, None, None]:
        with threadpool_limits(1):  # there is a task for each core
            made = self._with_features(entries)
            yield from self._with_ivectors(made) if self.front_end.extractor else made

    def _read_some_noises(self, key: str) -> list[Audio]:
        chosen = _rng_of(key).permutation(len(self.noises))[:_NOISES_PER_BATCH]
        noises = []
        for _, audio in read_spans([self.noises[number] for number in chosen], self.working_folder):
            if isinstance(audio, InputError):
                raise audio
            noises.append(audio)
        return noises

    def _with_features(self, entries: Sequence[Entry]) -> Iterator[Entry]:
        """Yield the entries in their order. Audio comes by recording, so one may wait for earlier ones."""
        noises = self._read_some_noises(entries[0].key)
        waiting = {}
        next_number = 0
        for number, audio in read_spans(
            [cast(Span, entry.features) for entry in entries], self.working_folder
        ):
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
                rng = _rng_of(entry.key)
                audio = with_noise(audio, noises[rng.integers(len(noises))], rng)
            return self.front_end.features(audio, entry.key)
        except InputError as error:
            return error

    def _with_ivectors(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        from components.features.ivectors import OnlineIvectors, SpeakerStatistics

        assert self.front_end.extractor
        extractor = OnlineIvectors(self.front_end.extractor)
        speakers: dict[int, SpeakerStatistics] = defaultdict(extractor.new_speaker)
        for entry in entries:
            if isinstance(entry.features, np.ndarray):
                speaker = extractor.new_speaker() if entry.speaker == _NO_SPEAKER else speakers[entry.speaker]
                blob = compress_matrix(extractor.compute(entry.features, speaker), Method.TWO_BYTE_AUTO)
                entry = entry._replace(ivectors=CompressedMatrix(blob))
            yield entry


class AudioSource(FeatureSource):
    def __init__(
        self,
        names: Sequence[str],
        utterances: Sequence[Utterance],
        front_end: FrontEnd,
        noises: Sequence[Span] = (),
    ) -> None:
        """`names` are where the utterances come from. `noises` are mixed into those at another speed."""
        self._utterances = utterances
        self._front_end = front_end
        self._noises = noises
        super().__init__(names)
        self.maker = _FeatureMaker(front_end, self.base, noises)
        self._note_extractor(names[0], front_end.extractor.id if front_end.extractor else None)

    def _resolve(self, source: str) -> str:
        return absolute(source, self.base)

    def _companions(self, source: str) -> Companions:
        has_speakers = any(utterance.speaker for utterance in self._utterances)
        period = self._front_end.extractor.options.period if self._front_end.extractor else 0
        return Companions(has_speakers, False, period)

    @property
    def changes(self) -> dict[str, str]:
        digest = hashlib.sha256(b"[")
        separator = ""
        for utterance in self._utterances:
            digest.update(f"{separator}{(utterance.key, utterance.span, utterance.speaker)!a}".encode())
            separator = ", "
        digest.update(b"]")
        for noise in self._noises:
            digest.update(ascii((noise, file_stamp(noise.recording.path))).encode())
        return {"features": self._front_end.digest, "clips": digest.hexdigest()}

    def _speaker_number(self, utterance: Utterance, numbers: dict[str, int]) -> int:
        if not self.companions.speakers:
            return _NO_SPEAKER
        name = utterance.speaker or utterance.key
        number = numbers.setdefault(name, len(numbers))
        if number == len(self.speaker_names):
            self.speaker_names.append(name)
        return number

    def entries(self) -> Iterator[Entry]:
        """Yield an entry for each utterance.

        Their sizes are all counted at the last of a speaker or a recording, so that a batch ends there.
        """
        options = self._front_end.mel.options
        speaker_numbers: dict[str, int] = {}
        uncounted_values = 0.0
        for utterance, following in pairwise(chain(self._utterances, [None])):
            assert utterance
            span = utterance.span
            if span.channel is None and options.channel >= 0:
                span = span._replace(channel=options.channel)
            self._note(span.recording.path)
            seconds = span.likely_seconds(self.stamps[span.recording.path])
            uncounted_values += seconds * options.rate / options.shift * options.dim
            if following and _share_a_batch(utterance, following) and uncounted_values < SHARD_VALUES:
                values = 0
            else:
                values = int(min(uncounted_values, SHARD_VALUES))
                uncounted_values = 0.0
            speaker = self._speaker_number(utterance, speaker_numbers)
            yield Entry(utterance.key, utterance.origin, utterance.line, span, values, speaker)
