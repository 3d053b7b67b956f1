"""The one scorer: word and character error rates, and the errors behind them."""

import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from kaldialign import align, edit_distance

from components.language.symbols import RESERVED_WORDS
from storage.text.normaliser import Normaliser

_ITEMS_TO_REPORT = 20
_MAX_REPORTED_TEXT = 500


@dataclass
class ErrorCounts:
    words: int = 0  # of the transcripts
    word_errors: int = 0
    characters: int = 0  # without spaces
    character_errors: int = 0

    @property
    def wer(self) -> float:
        """The word error rate, in per cent."""
        return 100 * self.word_errors / max(self.words, 1)

    @property
    def cer(self) -> float:
        """The character error rate, in per cent."""
        return 100 * self.character_errors / max(self.characters, 1)


def scoring_normaliser(model_words: Iterable[str]) -> Normaliser:
    """Make the normaliser for scoring a model that has this table of words.

    The table matters where words are not set apart by spaces, or where a model's words are parts of written
    ones. A transcript is then split as the model would split it, so a right answer has no errors.
    """
    return Normaliser(word for word in model_words if word not in RESERVED_WORDS)


def _edit_distance(reference: list[str], hypothesis: list[str]) -> int:
    return edit_distance(reference, hypothesis)["total"] if reference else len(hypothesis)


class Scorer:
    """Compares recognised text with transcripts. Letter case and punctuation do not count."""

    def __init__(self, normaliser: Normaliser, *, keep_details: bool = False) -> None:
        self.counts = ErrorCounts()
        self._normaliser = normaliser
        self._keep_details = keep_details
        self._confusions = Counter[tuple[str, str]]()
        self._wrong_utterances: list[dict[str, Any]] = []

    def add(self, key: str, transcript: str, recognised: str) -> None:
        reference = self._normaliser.scoring_words(transcript)
        hypothesis = self._normaliser.scoring_words(recognised)
        word_errors = _edit_distance(reference, hypothesis)
        reference_characters = list("".join(reference))
        self.counts.words += len(reference)
        self.counts.word_errors += word_errors
        self.counts.characters += len(reference_characters)
        self.counts.character_errors += _edit_distance(reference_characters, list("".join(hypothesis)))
        if self._keep_details and word_errors:
            self._confusions.update(pair for pair in align(reference, hypothesis, "") if pair[0] != pair[1])
            shown_transcript = self._normaliser.normalise(transcript)[:_MAX_REPORTED_TEXT]
            self._wrong_utterances.append(
                {
                    "key": key,
                    "errors": word_errors,
                    "said": shown_transcript,
                    "heard": recognised[:_MAX_REPORTED_TEXT],
                }
            )

    def details(self) -> dict[str, Any]:
        """Return the worst utterances and the commonest confusions, as run.json holds them. "" is no word."""
        return {
            "words": self.counts.words,
            "worst": heapq.nlargest(
                _ITEMS_TO_REPORT, self._wrong_utterances, key=lambda entry: entry["errors"]
            ),
            "confusions": [
                {"said": reference, "heard": hypothesis, "count": count}
                for (reference, hypothesis), count in self._confusions.most_common(_ITEMS_TO_REPORT)
            ],
        }
