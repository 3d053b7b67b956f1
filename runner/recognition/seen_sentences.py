"""Finding the held-out sentences that a language model was made from, since they flatter its score."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from components.fst.jit import kernel
from components.language.language_model import LanguageModel
from components.language.ngram.probabilities import matches
from components.language.ngram.table import ABSENT, BOUNDARY
from components.language.ngram.text import Text
from storage.corpus.corpus import Corpus

_PHRASE_WORDS = 6  # so many in a row are seldom shared by chance
_MIN_TELLING_ORDER = 3  # shorter n-grams say nothing of whole sentences
_MULTIPLIER = 0x1E3779B97F4A7C15  # odd, for a polynomial hash modulo 2 ** 64
_FILTER_BITS = 22


def _phrases(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(words[start:] for start in range(_PHRASE_WORDS)), strict=False)


def _hash(numbers: Iterable[int]) -> int:
    value = 0
    for number in numbers:
        value = (value + number) * _MULTIPLIER % 2**64
    return value


@kernel
def _mark_found(tokens: np.ndarray, wanted: np.ndarray, is_found: np.ndarray) -> None:
    """Mark which of the sorted hashes are those of a sentence of the text, or of a phrase.

    Phrases run across sentences, since readers pause elsewhere than writers do.
    """
    shift = np.uint64(64 - _FILTER_BITS)
    may_be_wanted = np.zeros(1 << _FILTER_BITS, np.bool_)
    for value in wanted:
        may_be_wanted[value >> shift] = True
    multiplier = np.uint64(_MULTIPLIER)
    last_hashes = np.zeros(_PHRASE_WORDS, np.uint64)  # of the last word, the last two, and so on
    sentence = np.uint64(0)
    word_count = 0
    for token in tokens:
        if token == BOUNDARY:
            value = sentence
            sentence = np.uint64(0)
        else:
            sentence = (sentence + np.uint64(token)) * multiplier
            for length in range(_PHRASE_WORDS - 1, 0, -1):
                last_hashes[length] = (last_hashes[length - 1] + np.uint64(token)) * multiplier
            last_hashes[0] = np.uint64(token) * multiplier
            value = last_hashes[-1]
            word_count += 1
            if word_count < _PHRASE_WORDS:
                continue
        if may_be_wanted[value >> shift]:
            place = np.searchsorted(wanted, value)
            if place < len(wanted) and wanted[place] == value:
                is_found[place] = True


class SeenSentences:
    """Is shown each of a language model's sources."""

    def __init__(self, held_out: Corpus) -> None:
        """`held_out` is normalised."""
        self._sentences = {tuple(utterance.words) for utterance in held_out if utterance.words}
        self._phrases = {phrase for words in self._sentences for phrase in _phrases(words)}
        self._found: set[tuple[str, ...]] = set()  # sentences and phrases

    def search_text(self, text: Text) -> None:
        numbers = {word: number for number, word in enumerate(text.words, 1)}
        by_hash = {
            _hash(map(numbers.__getitem__, words)): words
            for words in self._sentences | self._phrases
            if all(word in numbers for word in words)
        }
        wanted = np.array(sorted(by_hash), np.uint64)
        is_found = np.zeros(len(wanted), bool)
        _mark_found(text.tokens, wanted, is_found)
        self._found.update(map(by_hash.__getitem__, wanted[is_found].tolist()))

    def search_model(self, model: LanguageModel) -> None:
        """Look in a model whose text is not at hand, for sentences that never make it back off."""
        order = len(model.ngram_counts)
        if order < _MIN_TELLING_ORDER:
            return
        sentences = [words for words in self._sentences if len(words) >= _PHRASE_WORDS]
        found = np.array(matches(model.table, model.tokens(Text.of(sentences))))
        first = 0
        for words in sentences:
            places = np.arange(len(words))
            if ABSENT not in found[np.minimum(places + 1, order - 1), first + places]:
                self._found.add(words)
            first += len(words) + 1

    def _is_seen(self, words: tuple[str, ...]) -> bool:
        phrases = list(_phrases(words))
        return words in self._found or 2 * sum(phrase in self._found for phrase in phrases) > len(phrases)

    def count(self, scored: Corpus) -> int:
        """Count those of these held-out utterances that were found whole, or for the most part."""
        return sum(self._is_seen(tuple(utterance.words)) for utterance in scored)
