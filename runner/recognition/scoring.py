"""The one scorer: word and character error rates, and the errors behind them."""

import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter, getitem
from typing import Any, NamedTuple

import regex
from kaldialign import align, edit_distance

from components.language.symbols import RESERVED_WORDS
from runner.recognition.closest_reading import closest_readings
from storage.text.boundaries import UNSPACED_SCRIPTS
from storage.text.normaliser import Normaliser

ITEMS_TO_REPORT = 20

_MAX_REPORTED_TEXT = 500
_UNSPACED_CHARACTER = regex.compile(UNSPACED_SCRIPTS, regex.V1)


@dataclass
class ErrorCounts:
    words: int = 0  # of the transcripts
    word_errors: int = 0
    characters: int = 0  # without spaces
    character_errors: int = 0

    def add(self, other: "ErrorCounts") -> None:
        self.words += other.words
        self.word_errors += other.word_errors
        self.characters += other.characters
        self.character_errors += other.character_errors

    @property
    def wer(self) -> float:
        """The word error rate, in per cent."""
        return 100 * self.word_errors / max(self.words, 1)

    @property
    def cer(self) -> float:
        """The character error rate, in per cent."""
        return 100 * self.character_errors / max(self.characters, 1)


def scoring_normaliser(model_words: Iterable[str], language: str | None = None) -> Normaliser:
    """Make the normaliser for scoring a model that has this table of words.

    The table matters where words are not set apart by spaces, or where a model's words are parts of written
    ones. A transcript is then split as the model would split it, so a right answer has no errors.
    """
    return Normaliser((word for word in model_words if word not in RESERVED_WORDS), language=language)


def _edit_distance(reference: list[str], hypothesis: list[str]) -> int:
    return edit_distance(reference, hypothesis)["total"] if reference else len(hypothesis)


class Comparison(NamedTuple):
    """One utterance's transcript against what was recognised."""

    key: str
    transcript: str  # in the model's words
    recognised: str
    counts: ErrorCounts
    pairs: list[tuple[str, str]]  # the words said and heard, aligned. "" is no word


class Scorer:
    """Compares recognised text with transcripts. Tags, letter case and punctuation do not count."""

    def __init__(self, normaliser: Normaliser, *, keep_details: bool = False) -> None:
        self.counts = ErrorCounts()
        self.comparisons: list[Comparison] = []  # with `keep_details`
        self.normaliser = normaliser
        self._keep_details = keep_details
        self._unspaced_characters = 0

    def _as_read(self, transcript: str, hypothesis: list[str]) -> str:
        """Normalise a transcript. Of its numbers' readings, any may be right, so the closest are taken."""
        stretches = self.normaliser.readings(transcript)
        numbers = [0] * len(stretches)
        if any(len(readings) > 1 for readings in stretches):
            scored = [list(map(self.normaliser.as_scored, readings)) for readings in stretches]
            numbers = closest_readings(scored, hypothesis)
        return " ".join(map(getitem, stretches, numbers))

    def add(self, key: str, transcript: str, recognised: str) -> None:
        hypothesis = self.normaliser.scoring_words(recognised)
        transcript = self._as_read(transcript, hypothesis)
        reference = self.normaliser.as_scored(transcript)
        reference_letters = "".join(reference)
        counts = ErrorCounts(
            words=len(reference),
            word_errors=_edit_distance(reference, hypothesis),
            characters=len(reference_letters),
            character_errors=_edit_distance(list(reference_letters), list("".join(hypothesis))),
        )
        self.counts.add(counts)
        self._unspaced_characters += len(_UNSPACED_CHARACTER.findall(reference_letters))
        if self._keep_details:
            pairs = align(reference, hypothesis, "")
            self.comparisons.append(Comparison(key, transcript, recognised, counts, pairs))

    @property
    def leads_with_cer(self) -> bool:
        """Whether most of the text is in a script whose written words a model takes apart, such as Korean."""
        return 2 * self._unspaced_characters > self.counts.characters

    def worst_utterances(self) -> list[dict[str, Any]]:
        """List them as run.json holds them."""
        wrong = (comparison for comparison in self.comparisons if comparison.counts.word_errors)
        return [
            {
                "key": comparison.key,
                "errors": comparison.counts.word_errors,
                "said": comparison.transcript[:_MAX_REPORTED_TEXT],
                "heard": comparison.recognised[:_MAX_REPORTED_TEXT],
            }
            for comparison in heapq.nlargest(ITEMS_TO_REPORT, wrong, key=attrgetter("counts.word_errors"))
        ]

    def commonest_confusions(self) -> list[dict[str, Any]]:
        """List them as run.json holds them."""
        pairs = chain.from_iterable(comparison.pairs for comparison in self.comparisons)
        confusions = Counter((said, heard) for said, heard in pairs if said != heard)
        return [
            {"said": said, "heard": heard, "count": count}
            for (said, heard), count in confusions.most_common(ITEMS_TO_REPORT)
        ]
