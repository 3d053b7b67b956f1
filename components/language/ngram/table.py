"""The n-grams of a back-off model, as arrays.

A table is a list of `NGrams`, one for each order from unigrams up, and has two orders or more. With each
n-gram it has that n-gram's history and its suffix, which is the n-gram less its oldest word. Unigram number i
is word number i. Word 0 is <s> where it begins a history, and </s> where it is predicted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from components.fst.jit import kernel

BOUNDARY = 0
ABSENT = -1
MIN_MASS = 1e-7  # what is left of a sum of float32 probabilities is only rounding below this


@kernel
def _search(
    first_ngrams: np.ndarray, ngram_words: np.ndarray, histories: np.ndarray, words: np.ndarray
) -> np.ndarray:
    found = np.empty(len(words), np.int32)
    for query in range(len(words)):
        found[query] = ABSENT
        history = histories[query]
        if not 0 <= history < len(first_ngrams) - 1:
            continue
        low = first_ngrams[history]
        high = first_ngrams[history + 1]
        while low < high:
            middle = (low + high) // 2
            if ngram_words[middle] < words[query]:
                low = middle + 1
            else:
                high = middle
        if low < first_ngrams[history + 1] and ngram_words[low] == words[query]:
            found[query] = low
    return found


@dataclass(frozen=True, eq=False)
class NGrams:
    """The n-grams of one order, sorted by history and then by word. Each array has an element for each."""

    histories: np.ndarray  # int32: the place in the order below, like the next. It is 0 for a unigram
    suffixes: np.ndarray
    words: np.ndarray  # int32: the last one
    costs: np.ndarray  # float32: the negated natural logarithm of its probability after the history
    backoff_costs: np.ndarray  # float32: of backing off, when the n-gram is itself the history

    @classmethod
    def of_words(cls, costs: np.ndarray) -> "NGrams":
        """Make the unigrams that have these costs."""
        zeros = np.zeros(len(costs), np.int32)
        words = np.arange(len(costs), dtype=np.int32)
        return cls(zeros, zeros, words, costs.astype(np.float32), np.zeros(len(costs), np.float32))

    @classmethod
    def empty(cls) -> "NGrams":
        return cls.of_words(np.zeros(0))

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def first_ngrams(self) -> np.ndarray:
        """History h has the n-grams from first_ngrams[h] to first_ngrams[h + 1], up to the last with any."""
        return np.append(0, np.cumsum(np.bincount(self.histories))).astype(np.int32)

    def find(self, histories: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Return the place of the n-gram of each history and word, or ABSENT. Those may be ABSENT too."""
        histories = np.ascontiguousarray(histories, np.int32)
        return _search(self.first_ngrams, self.words, histories, np.ascontiguousarray(words, np.int32))

    def probabilities(self) -> np.ndarray:
        return probabilities_of(self.costs)

    def with_costs(self, costs: np.ndarray) -> "NGrams":
        return replace(self, costs=costs.astype(np.float32))

    def with_backoff_costs(self, costs: np.ndarray) -> "NGrams":
        return replace(self, backoff_costs=costs.astype(np.float32))


Table = list[NGrams]


class Listing(NamedTuple):
    """N-grams of one order, spelt out and in any sequence."""

    rows: np.ndarray  # int32: the words of each, the oldest first
    costs: np.ndarray  # float32, like the next. NaN stands for the cost of backing off
    backoff_costs: np.ndarray

    @classmethod
    def implied(cls, rows: np.ndarray) -> "Listing":
        """List n-grams that change no probability."""
        return cls(rows, np.full(len(rows), np.nan, np.float32), np.zeros(len(rows), np.float32))

    def joined(self, other: "Listing") -> "Listing":
        return Listing(*map(np.concatenate, zip(self, other, strict=True)))


def probabilities_of(costs: np.ndarray) -> np.ndarray:
    probabilities = np.negative(costs, dtype=np.float64)
    return np.exp(probabilities, out=probabilities)


def costs_of(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return -np.log(probabilities).astype(np.float32)


def sums(groups: np.ndarray, values: np.ndarray, group_count: int) -> np.ndarray:
    """Add up the values of each group."""
    return np.bincount(groups, values, group_count).astype(np.float64, copy=False)


def pair_keys(histories: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Return numbers that sort as the n-grams of an order do."""
    keys = histories.astype(np.int64)
    keys <<= 32
    keys |= words
    return keys


def run_starts(values: np.ndarray) -> np.ndarray:
    """Mark each value that differs from the one before it."""
    is_start = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return is_start


def find_rows(table: Table, rows: np.ndarray) -> np.ndarray:
    """Return the place of each n-gram in its order, or ABSENT."""
    places = rows[:, 0]
    for column in range(1, rows.shape[1]):
        places = table[column].find(places, rows[:, column])
    return places


def rows_of(table: Table, order: int) -> np.ndarray:
    """Spell out the n-grams of one order."""
    rows = np.empty((len(table[order - 1]), order), np.int32)
    places = np.arange(len(rows))
    for column in reversed(range(order)):
        rows[:, column] = table[column].words[places]
        places = table[column].histories[places]
    return rows


def backed_off_costs(shorter: NGrams, histories: np.ndarray, suffixes: np.ndarray) -> np.ndarray:
    """Return what n-grams would cost if the table lacked them. `shorter` is the order below theirs."""
    return shorter.backoff_costs[histories] + shorter.costs[suffixes]


def from_listings(unigrams: NGrams, listings: Sequence[Listing]) -> Table:
    """Make a table from listings of bigrams, trigrams and so on. Of equal n-grams, the likeliest is kept.

    Histories and suffixes that are not listed are added, at the cost of backing off.
    """
    listings = list(listings)
    table = [unigrams]
    while len(table) <= len(listings):
        rows, costs, backoff_costs = listings[len(table) - 1]
        histories = find_rows(table, rows[:, :-1])
        suffixes = find_rows(table, rows[:, 1:])
        lacking = np.concatenate([rows[histories == ABSENT, :-1], rows[suffixes == ABSENT, 1:]])
        if len(lacking):
            table.pop()
            listings[len(table) - 1] = listings[len(table) - 1].joined(Listing.implied(lacking))
            continue
        costs = np.where(np.isnan(costs), np.inf, costs)
        chosen = _cheapest_of_each(pair_keys(histories, rows[:, -1]), costs)
        histories = histories[chosen]
        suffixes = suffixes[chosen]
        costs = costs[chosen]
        costs = np.where(np.isinf(costs), backed_off_costs(table[-1], histories, suffixes), costs)
        table.append(NGrams(histories, suffixes, rows[chosen, -1], costs, backoff_costs[chosen]))
    return table if listings else [unigrams, NGrams.empty()]


def _cheapest_of_each(keys: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return a place for each distinct key, in the order of the keys."""
    places = np.argsort(keys)
    is_first = run_starts(keys[places])
    return places if is_first.all() else np.lexsort((costs, keys))[is_first]


def selected(table: Table, wanted: Sequence[np.ndarray]) -> Table:
    """Keep the n-grams that each order's mask picks, if their histories and suffixes are kept too.

    Costs stay as they are. The words that are left are numbered anew, in the same sequence.
    """
    result = []
    new_words = np.cumsum(wanted[0], dtype=np.int32) - 1
    new_places = np.zeros(1, np.int32)
    for ngrams, is_wanted in zip(table, wanted, strict=True):
        histories = new_places[ngrams.histories]
        suffixes = new_places[ngrams.suffixes]
        is_kept = is_wanted & (histories != ABSENT) & (suffixes != ABSENT)
        words = new_words[ngrams.words[is_kept]]
        costs = ngrams.costs[is_kept]
        result.append(
            NGrams(histories[is_kept], suffixes[is_kept], words, costs, ngrams.backoff_costs[is_kept])
        )
        new_places = np.where(is_kept, np.cumsum(is_kept, dtype=np.int32) - 1, ABSENT)
    return result
