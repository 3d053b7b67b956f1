"""Counting n-grams as Kneser-Ney needs them, in bounded memory.

An n-gram's pivot is its last word but one. The n-gram shares it with its suffixes and with the other n-grams
of its history, so the text can be counted a few pivots at a time. The other words are packed in a key: from
the highest bits down, the word before the pivot, the words before that, and the last word.
So the fewer different words a text has, the higher its order may be.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from components.fst.jit import kernel
from components.language.ngram.table import BOUNDARY, run_starts
from components.language.ngram.text import token_counts

_KEY_BITS = 63
MAX_WORDS = (1 << _KEY_BITS // 3) - 1  # that a model of order 4 may have
_SHARD_TOKENS = 1 << 24
_COUNTS_OF_COUNTS = 4


class Counts(NamedTuple):
    """Some distinct n-grams of one order."""

    rows: np.ndarray  # int32, like the others: the words of each, the oldest first
    occurrences: np.ndarray
    counts: np.ndarray  # of different words before it; of occurrences at the top order, or after <s>
    history_totals: np.ndarray  # of `counts`, over all the n-grams of its history

    def frequent(self, min_occurrences: int) -> "Counts":
        is_kept = self.occurrences >= min_occurrences
        return self if is_kept.all() else Counts(*(column[is_kept] for column in self))


class TextCounts(NamedTuple):
    unigram_counts: np.ndarray  # for each word, the number of different words before it
    shards: list[list[Counts]]  # for each order from bigrams up
    counts_of_counts: list[np.ndarray]  # likewise: how many n-grams count 1, 2, 3 and 4, before any were cut


def max_order(word_count: int) -> int:
    return _KEY_BITS // word_count.bit_length() + 1


@kernel
def _gather_keys(
    tokens: np.ndarray,
    order: int,
    word_bits: int,
    first_pivot: int,
    next_places: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Put the key of each token whose pivot is in the shard at that pivot's next place.

    What would come before the start of a sentence is written as BOUNDARY.
    """
    pivot = older_words = np.int64(BOUNDARY)
    for word in tokens:
        if 0 <= pivot - first_pivot < len(next_places):
            keys[next_places[pivot - first_pivot]] = older_words << word_bits | word
            next_places[pivot - first_pivot] += 1
        if word == BOUNDARY:
            pivot = older_words = np.int64(BOUNDARY)
        else:
            older_words = pivot << word_bits * (order - 3) | older_words >> word_bits
            pivot = word


def _shards(pivot_counts: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield ranges of pivots that have _SHARD_TOKENS tokens at most, or else are a single pivot."""
    ends = np.cumsum(pivot_counts)
    first = 0
    while first < len(ends):
        limit = ends[first] - pivot_counts[first] + _SHARD_TOKENS
        stop = max(first + 1, int(np.searchsorted(ends, limit, "right")))
        yield first, stop
        first = stop


def _sort_each(keys: np.ndarray, bounds: np.ndarray) -> None:
    for first, stop in pairwise(bounds.tolist()):
        if stop - first > 1:
            keys[first:stop].sort()


def _rows(pivots: np.ndarray, keys: np.ndarray, order: int, word_bits: int) -> np.ndarray:
    word_mask = (1 << word_bits) - 1
    rows = np.empty((len(keys), order), np.int32)
    rows[:, -1] = keys & word_mask
    rows[:, -2] = pivots
    for column in range(order - 2):
        rows[:, column] = keys >> (word_bits * (column + 1)) & word_mask
    return rows


def _distinct(
    pivots: np.ndarray,
    keys: np.ndarray,
    is_first: np.ndarray,
    is_counted: np.ndarray,
    order: int,
    word_bits: int,
) -> Counts:
    """Count sorted tokens. `is_first` marks the first of each n-gram."""
    firsts = np.flatnonzero(is_first)
    occurrences = np.diff(firsts, append=len(keys)).astype(np.int32)
    counts = np.add.reduceat(is_counted, firsts, dtype=np.int32)
    pivots = pivots[firsts]
    keys = keys[firsts]
    history_firsts = np.flatnonzero(run_starts(pivots) | run_starts(keys >> word_bits))
    totals = np.add.reduceat(counts, history_firsts, dtype=np.int32)
    history_totals = np.repeat(totals, np.diff(history_firsts, append=len(keys)))
    return Counts(_rows(pivots, keys, order, word_bits), occurrences, counts, history_totals)


def _count_shard(
    tokens: np.ndarray, top_order: int, first_pivot: int, pivot_counts: np.ndarray
) -> Iterator[tuple[int, Counts]]:
    """Yield each order and its n-grams, from the top down to bigrams."""
    word_bits = _KEY_BITS // (top_order - 1)
    word_mask = (1 << word_bits) - 1
    bounds = np.append(0, np.cumsum(pivot_counts))
    pivots = np.repeat(np.arange(len(pivot_counts), dtype=np.int32) + first_pivot, pivot_counts)
    keys = np.empty(len(pivots), np.int64)
    _gather_keys(tokens, top_order, word_bits, first_pivot, bounds[:-1].copy(), keys)
    _sort_each(keys, bounds)
    is_counted = np.ones(len(keys), bool)
    for order in range(top_order, 1, -1):
        is_first = run_starts(pivots) | run_starts(keys)
        ngrams = _distinct(pivots, keys, is_first, is_counted, order, word_bits)
        if order == 2:
            yield order, ngrams
            return
        is_padded = ngrams.rows[:, 1] == BOUNDARY  # its sentence has too few words before it
        yield order, Counts(*(column[~is_padded] for column in ngrams))

        # Drop the oldest word. The lowest bit carries through the sort whether the token still counts.
        is_counted = is_first | np.repeat(is_padded, ngrams.occurrences)
        del ngrams
        keys = (keys >> 2 * word_bits << word_bits | keys & word_mask) << 1 | is_counted
        _sort_each(keys, bounds)
        is_counted = (keys & 1).astype(bool)
        keys >>= 1


def count_ngrams(tokens: np.ndarray, word_count: int, order: int, max_ngrams: int) -> TextCounts:
    """Count a text up to an order. The rarest n-grams are cut, the longest first, until the rest fit."""
    assert 3 <= order <= max_order(word_count)
    pivot_counts = token_counts(tokens, word_count)
    unigram_counts = np.zeros(word_count + 1, np.int64)
    shards: list[list[Counts]] = [[] for _ in range(order - 1)]
    counts_of_counts = [np.zeros(_COUNTS_OF_COUNTS, np.int64) for _ in shards]
    min_occurrences = [1] * len(shards)
    for first, stop in _shards(pivot_counts):
        for length, ngrams in _count_shard(tokens, order, first, pivot_counts[first:stop]):
            if length == 2:
                unigram_counts += np.bincount(ngrams.rows[:, -1], minlength=len(unigram_counts))
            counts_of_counts[length - 2] += count_counts(ngrams.counts)
            shards[length - 2].append(ngrams.frequent(min_occurrences[length - 2]))
        while sum(len(shard.rows) for parts in shards for shard in parts) > max_ngrams:
            level = min_occurrences.count(min_occurrences[0]) - 1  # the longest of those that are cut least
            min_occurrences[level] += 1
            for place, shard in enumerate(shards[level]):
                shards[level][place] = shard.frequent(min_occurrences[level])
    return TextCounts(unigram_counts, shards, counts_of_counts)


def count_counts(counts: np.ndarray) -> np.ndarray:
    """Return how many of the counts are 1, 2, 3 and 4."""
    return np.array([np.count_nonzero(counts == value) for value in range(1, _COUNTS_OF_COUNTS + 1)])
