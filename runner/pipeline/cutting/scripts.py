"""A recording with its text, and the pieces in which its features are computed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from components.features.front_end import FrontEnd
from runner.pipeline.features import compute_features
from runner.pipeline.survey import Surveyed
from runner.pipeline.workspace import Workspace
from storage.corpus.corpus import Corpus
from storage.corpus.overlaps import find_overlaps
from storage.corpus.utterance import Utterance, as_key
from storage.errors import require
from storage.store.reader import Store
from storage.text.normaliser import Normaliser
from storage.text.typed_words import TypedWord, WordSplitter

MAX_WORDS = 500_000  # of one recording's text: about 50 hours
PIECE_SECONDS = 60

_MAX_CLIP_SECONDS = 30
_MAX_CLIP_WORDS = 200
_MIN_SECONDS = 0.1
_OVERLAP_SECONDS = 3  # on each side of a piece, so that a word at its edge is heard whole


class Piece(NamedTuple):
    utterance: Utterance  # with the overlap
    own_start: float  # seconds into the recording, without the overlap, like the next
    own_end: float


class Script(NamedTuple):
    """An utterance of any length, as the user gave it."""

    source: Utterance
    seconds: float
    has_sound: bool
    words: list[TypedWord]
    cue_numbers: list[int]  # of each word, if it has subtitles
    overlaps: Sequence[tuple[float, float]] = ()  # the times at which another speaker talks too

    @property
    def end(self) -> float:
        return self.source.start + self.seconds

    @property
    def label(self) -> str:
        """How a message names it."""
        return f"{self.source.label}, in {PurePath(self.source.audio).name}"

    @property
    def is_clip(self) -> bool:
        """Whether it is so short that all its text is taken to be spoken in it."""
        may_hold_text = len(self.words) <= _MAX_CLIP_WORDS
        return self.seconds <= _MAX_CLIP_SECONDS and may_hold_text and not self.source.cues

    def is_overlapped(self, start: float, end: float) -> bool:
        return any(start < other_end and other_start < end for other_start, other_end in self.overlaps)

    def speaker_of(self, place: int) -> str | None:
        cue_speaker = self.source.cues[self.cue_numbers[place]].speaker if self.cue_numbers else None
        speaker = as_key(cue_speaker) if cue_speaker else self.source.speaker
        return None if speaker == self.source.key else speaker  # in Kaldi, that means unknown

    def may_pause_after(self, place: int) -> bool:
        """Tell whether a word has a punctuation mark, or ends a cue."""
        return self.words[place].ends_in_mark or len(set(self.cue_numbers[place : place + 2])) > 1

    def part(self, start: float, end: float, text: str | None, speaker: str | None) -> Utterance:
        return self.source.part(start, min(end, self.end), text)._replace(speaker=speaker)

    def pieces(self) -> Iterator[Piece]:
        count = max(1, round(self.seconds / PIECE_SECONDS))
        for number in range(count):
            start = self.source.start + number * PIECE_SECONDS
            end = start + PIECE_SECONDS if number < count - 1 else self.end
            yield Piece(self.part(start - _OVERLAP_SECONDS, end + _OVERLAP_SECONDS, None, None), start, end)


def read_scripts(audio: Surveyed, normaliser: Normaliser) -> list[Script]:
    """The corpus must be sorted by recording."""
    splitter = WordSplitter(normaliser)
    overlaps = defaultdict(list)
    for overlap in find_overlaps(audio.corpus):
        for utterance in overlap:
            overlaps[utterance.key].append((overlap.start, overlap.end))
    scripts = []
    for source in audio.corpus:
        facts = audio.facts[source.key]
        # In a book, brackets hold pictures and footnotes, and a tag's place in the audio is unknown.
        is_short = facts.seconds <= _MAX_CLIP_SECONDS
        text = "" if source.cues else splitter.mend_broken_words(source.text or "")
        words = splitter.split(text, keeps_tags=is_short)
        cue_numbers = []
        for number, cue in enumerate(source.cues):
            own = splitter.split(cue.text)
            words += own
            cue_numbers += [number] * len(own)
        require(len(words) <= MAX_WORDS, f"{source.label}: its text has more than {MAX_WORDS:,} words")
        has_sound = not facts.is_silent and facts.seconds >= _MIN_SECONDS
        scripts.append(
            Script(source, facts.seconds, has_sound, words, cue_numbers, overlaps.get(source.key, ()))
        )
    return scripts


def count_words(scripts: Iterable[Script]) -> Counter[str]:
    """Count the words of the likeliest readings. Those of the others have a count of 0."""
    word_counts = Counter[str]()
    for readings, count in Counter(word.readings for script in scripts for word in script.words).items():
        for word in readings[0].split():
            word_counts[word] += count
        word_counts.update(dict.fromkeys(" ".join(readings[1:]).split(), 0))
    return word_counts


def features_of_pieces(scripts: Sequence[Script], name: str, front_end: FrontEnd, work: Workspace) -> Store:
    pieces = (piece.utterance for script in scripts for piece in script.pieces())
    return compute_features(Corpus(pieces, name), front_end, work)
