"""The user's audio and text in the model's words, shared out between training and judging."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from components.hmm.lexicon import Lexicon
from runner.data import holdout
from runner.events import Listener, Notice
from storage.audio.clips import Clip
from storage.audio.corpus import check_transcribed, read_corpus
from storage.audio.spelling import Speller
from storage.errors import require
from storage.io.text import text_lines

MAX_TEXT_WORDS = 20_000_000

_SPEEDS = (1.0, 0.9, 1.1)
_GAIN = 8.0  # at most, up or down
_HELD_OUT_SHARE, _WANTED_HELD_OUT, _MOST_HELD_OUT, _FEWEST_UTTERANCES = 0.1, 10, 200, 4
_UNKNOWN_WORDS = ("[unk]", "<unk>")
_MOST_UNKNOWN_SHARE = 0.1  # of an utterance's words
_WORDS_TO_SHOW = 20
_SENTENCE_END = re.compile(r"(?<=\w\w[.!?])\s|(?<=[\u3002\uff01\uff1f])")


def read_transcribed(source: str, allow_commands: bool) -> list[Clip]:
    check_transcribed(clips := read_corpus([source], allow_commands))
    require(any(str(clip.text).strip() for clip in clips), f"{source}: all its transcripts are empty")
    return clips


def _some(clips: Sequence[Clip], count: int) -> tuple[list[Clip], list[Clip]]:
    """So many, chosen by their names alone, and the rest."""
    ranked = sorted(clips, key=lambda clip: holdout.rank(clip.key))
    return ranked[:count], ranked[count:]


def split(source: str, clips: Sequence[Clip]) -> tuple[list[Clip], list[Clip]]:
    """Those that are held out, and the rest."""
    require(
        len(clips) >= _FEWEST_UTTERANCES,
        f"{source} has {len(clips)} utterances, too few to hold some out: cut long recordings into"
        f" {_FEWEST_UTTERANCES} or more with a segments file or a manifest's start and end,"
        " or give other audio as --valid",
    )
    fewest = min(_WANTED_HELD_OUT, len(clips) // _FEWEST_UTTERANCES)
    return _some(clips, max(fewest, min(_MOST_HELD_OUT, round(_HELD_OUT_SHARE * len(clips)))))


@dataclass
class Wording:
    """Puts text in a lexicon's words, and counts those that it lacks."""

    lexicon: Lexicon
    missing: Counter[str] = field(default_factory=Counter)
    total: int = 0

    def __post_init__(self) -> None:
        self._speller = Speller(self.lexicon.words)
        self._unknown = next(filter(None, map(self._speller.find, _UNKNOWN_WORDS)), None)

    def _spell(self, text: str) -> list[str]:
        words = self._speller.spell(text)
        self.missing.update(word for word in words if word not in self._speller)
        self.total += len(words)
        return words

    def spelt(self, clips: Sequence[Clip]) -> list[Clip]:
        return [clip._replace(text=" ".join(self._spell(clip.text or ""))) for clip in clips]

    def _alignable(self, text: str) -> str | None:
        """The model's word for the unknown stands in for a few that it lacks."""
        words = text.split()
        lacking = sum(word not in self._speller for word in words)
        if lacking > (_MOST_UNKNOWN_SHARE * len(words) if self._unknown else 0):
            return None
        return " ".join(word if word in self._speller else str(self._unknown) for word in words)

    def trainable(self, source: str, clips: Sequence[Clip], tell: Listener) -> list[Clip]:
        """Of clips that are `spelt`."""
        kept = [clip._replace(text=text) for clip in clips if (text := self._alignable(clip.text or ""))]
        if empty := [clip.key for clip in clips if not clip.text]:
            tell(Notice(f"left out {len(empty)} utterances whose transcripts are empty, such as {empty[0]}"))
        require(kept, f"{source} has words that the model lacks: {self.listed()}. Add them with --lexicon")
        if lost := len(clips) - len(empty) - len(kept):
            tell(Notice(f"left out {lost} of {len(clips)} utterances of {source}, for unknown words"))
        return kept

    def sentences(self, path: str) -> list[list[str]]:
        """A word that the model lacks ends one, and the next begins after it."""
        found: list[list[str]] = [[]]
        limit = self.total + MAX_TEXT_WORDS
        for line in text_lines(path):
            require(line.strip() != "\\data\\", f"{path} is an ARPA file; --lm takes plain text")
            for sentence in _SENTENCE_END.split(line):
                for word in [*self._spell(sentence), ""]:
                    if word in self._speller:
                        found[-1].append(word)
                    elif found[-1]:
                        found.append([])
            require(self.total <= limit, f"{path} has more than {MAX_TEXT_WORDS} words")
        require(found[0], f"{path} has none of the model's words")
        return found[:-1]

    def listed(self) -> str:
        shown = [f"{word[:40]} ({count})" for word, count in self.missing.most_common(_WORDS_TO_SHOW)]
        return ", ".join(shown) + ", ..." * (len(self.missing) > _WORDS_TO_SHOW)


def _played(clip: Clip, speed: float) -> Clip:
    """At another speed it gets another volume too, which follows from its name."""
    key = f"sp{speed}-{clip.key}"
    gain = 1.0 if speed == 1 else _GAIN ** (holdout.rank(key)[0] / 127.5 - 1)
    return clip._replace(key=key, span=clip.span._replace(speed=speed, gain=gain))


def training_clips(own: Sequence[Clip], kept: Sequence[Clip]) -> list[Clip]:
    """The user's at three speeds, and up to as much general speech.

    None has a speaker, since a new recogniser starts each utterance with no i-vector and no running mean.
    """
    clips = [_played(clip, speed) for clip in own for speed in _SPEEDS]
    room = sum(len(str(clip.text).split()) for clip in clips)
    for clip in kept:
        if (room := room - len(str(clip.text).split())) < 0:
            break
        clips.append(clip._replace(key=f"keep-{clip.key}"))
    return sorted((clip._replace(speaker=None) for clip in clips), key=lambda clip: clip.span.recording.path)
