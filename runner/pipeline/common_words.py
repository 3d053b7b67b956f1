"""Giving a new model that has no text but its transcripts the commonest words of its language."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain

from components.language.language_model import LanguageModel
from components.language.mixture import Source
from runner.events import Listener, Notice
from storage.text.normaliser import Normaliser
from storage.text.word_list import CREDIT, read_word_list

LIST_SIZE = 300_000

# The words that transcripts have only once tell how much of new speech they lack (Good, 1953).
_MIN_NEW_WORD_SHARE = 0.03


def common_words(
    word_counts: Counter[str], lexicon_words: Iterable[str], normaliser: Normaliser, listener: Listener
) -> Source | None:
    """Make a unigram model of the language, unless the transcripts, which have `word_counts`, need none."""
    single_count = sum(count == 1 for count in word_counts.values())
    if not normaliser.language or single_count < _MIN_NEW_WORD_SHARE * word_counts.total():
        return None
    known_words = chain((word for word, _ in word_counts.most_common()), lexicon_words)
    frequencies, why_empty = read_word_list(normaliser, known_words, LIST_SIZE)
    if why_empty:
        listener(Notice(f"the model gets none of the language's common words, since {why_empty}"))
        return None
    listener(
        Notice(f"with no --lm, the model gets the language's {len(frequencies):,} commonest words: {CREDIT}")
    )
    return Source.from_model("the word list", LanguageModel.from_frequencies(frequencies))
