"""The user's audio and text in the model's words."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from components.language.grammar import MAX_TEXT_WORDS
from components.language.lexicon import Lexicon
from runner.data.transcribed import at_all_speeds, commonest, for_features
from runner.events import Listener, Notice
from storage.audio.spans import Clip
from storage.errors import require
from storage.io.text import text_lines
from storage.text.normaliser import SENTENCE_END, Speller

_UNKNOWN_WORDS = ("[unk]", "<unk>")
_MOST_UNKNOWN_SHARE = 0.1  # of an utterance's words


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

    def trainable(self, source: str, clips: Sequence[Clip], listener: Listener) -> list[Clip]:
        """Of clips that are `spelt`."""
        kept = [clip._replace(text=text) for clip in clips if (text := self._alignable(clip.text or ""))]
        if empty := [clip.key for clip in clips if not clip.text]:
            listener(
                Notice(f"left out {len(empty)} utterances whose transcripts are empty, such as {empty[0]}")
            )
        require(
            kept,
            f"{source} has words that the model lacks: {commonest(self.missing)}. Add them with --lexicon",
        )
        if lost := len(clips) - len(empty) - len(kept):
            listener(Notice(f"left out {lost} of {len(clips)} utterances of {source}, for unknown words"))
        return kept

    def sentences(self, path: str) -> list[list[str]]:
        """A word that the model lacks ends one, and the next begins after it."""
        found: list[list[str]] = [[]]
        limit = self.total + MAX_TEXT_WORDS
        for line in text_lines(path):
            require(line.strip() != "\\data\\", f"{path} is an ARPA file; --lm takes plain text")
            for sentence in SENTENCE_END.split(line):
                for word in [*self._spell(sentence), ""]:
                    if word in self._speller:
                        found[-1].append(word)
                    elif found[-1]:
                        found.append([])
            require(self.total <= limit, f"{path} has more than {MAX_TEXT_WORDS} words")
        require(found[0], f"{path} has none of the model's words")
        return found[:-1]


def training_clips(own: Sequence[Clip], kept: Sequence[Clip]) -> list[Clip]:
    """The user's at three speeds, and up to as much general speech."""
    clips = at_all_speeds(own)
    room = sum(len(str(clip.text).split()) for clip in clips)
    for clip in kept:
        if (room := room - len(str(clip.text).split())) < 0:
            break
        clips.append(clip._replace(key=f"keep-{clip.key}"))
    return for_features(clips)
