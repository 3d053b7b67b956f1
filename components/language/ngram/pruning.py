"""Pruning a table by relative entropy.

Kneser-Ney's lower orders describe only the words that longer n-grams leave to them. So they do not tell how
common a history is, nor can they stand in for an n-gram that is pruned. Here the frequency of each n-gram
comes from running the model as a Markov chain, and the n-grams that stay are fitted to those frequencies.
"""

from typing import NamedTuple

import numpy as np

from components.language.ngram.frequencies import Frequencies, frequencies
from components.language.ngram.probabilities import with_fitted_backoffs
from components.language.ngram.table import BOUNDARY, MIN_MASS, NGrams, Table, costs_of, selected, sums

_FITTING_ROUNDS = 4
_TINY = 1e-30


class Prices(NamedTuple):
    """What the parts of a grammar take in its file, in bytes. The end of a sentence counts as an arc."""

    arc: float
    state: float

    def of_unigrams(self, word_count: int) -> float:
        """Return the size of the smallest grammar of so many words."""
        return self.arc * (word_count + 1) + 2 * self.state


def size(table: Table, prices: Prices) -> float:
    histories = sum(int(np.count_nonzero(np.diff(ngrams.first_ngrams))) for ngrams in table[1:])
    if len(table[1]) and table[1].histories[0] == BOUNDARY:
        histories -= 1  # the start is a state in any case
    longer_ngrams = sum(map(len, table[1:]))
    return prices.of_unigrams(len(table[0]) - 1) + prices.arc * longer_ngrams + prices.state * histories


def _gains(table: Table, seen: Frequencies, level: int) -> np.ndarray:
    """Return the relative entropy that would come of pruning each n-gram of one order, and no other."""
    ngrams = table[level]
    shorter = table[level - 1]
    history_count = len(shorter)
    own = seen.conditional(table, level)
    lower = seen.conditional(table, level - 1)[ngrams.suffixes]
    left = np.maximum(1 - sums(ngrams.histories, own, history_count), MIN_MASS)[ngrams.histories]
    lower_left = np.maximum(1 - sums(ngrams.histories, lower, history_count), MIN_MASS)[ngrams.histories]
    new_weights = (left + own) / (lower_left + lower)
    gains = own * np.log(own / (lower * new_weights)) + left * np.log(left / (lower_left * new_weights))
    return (gains * seen.as_history[level][ngrams.histories]).astype(np.float32)


def _choose(table: Table, seen: Frequencies, max_bytes: float, prices: Prices) -> list[np.ndarray]:
    """Mark the n-grams that gain most and fit. One is worth as much as any longer one that needs it."""
    worths = [np.full(len(table[0]), np.inf, np.float32)]
    worths += [_gains(table, seen, level) for level in range(1, len(table))]
    state_worths = []
    for level in reversed(range(1, len(table))):
        ngrams = table[level]
        best = np.full(len(table[level - 1]), -np.inf, np.float32)
        np.maximum.at(best, ngrams.histories, worths[level])
        np.maximum.at(worths[level - 1], ngrams.suffixes, worths[level])
        np.maximum(worths[level - 1], best, out=worths[level - 1])
        state_worths.append(best[1:] if level == 1 else best)  # the start is paid for with the unigrams

    arcs = np.sort(np.concatenate(worths[1:]))
    states = np.sort(np.concatenate(state_worths))
    room = max_bytes - prices.of_unigrams(len(table[0]) - 1)
    low = 0
    high = len(arcs) - 1
    while low < high:
        middle = (low + high) // 2
        arc_count = len(arcs) - np.searchsorted(arcs, arcs[middle], "right")
        state_count = len(states) - np.searchsorted(states, arcs[middle], "right")
        if prices.arc * arc_count + prices.state * state_count <= room:
            high = middle
        else:
            low = middle + 1
    return [worth > arcs[low] for worth in worths]


def _refitted(table: Table, seen: Frequencies, level: int) -> NGrams:
    """Return one order with the probabilities that bring the pruned model closest to the frequencies.

    A word counts for an n-gram only where no longer one has it, and had a chance only there.
    """
    ngrams = table[level]
    probabilities = seen.conditional(table, level)
    if level + 1 == len(table):
        return ngrams.with_costs(costs_of(probabilities))
    longer = table[level + 1]
    history_count = len(seen.as_history[level])
    counts = seen.as_ngram[level] - sums(longer.suffixes, seen.as_ngram[level + 1], len(ngrams))
    counts = np.maximum(counts, MIN_MASS * seen.as_ngram[level] + _TINY)
    direct = seen.as_history[level] - sums(ngrams.suffixes, seen.as_history[level + 1], history_count)
    direct = np.maximum(direct, MIN_MASS * seen.as_history[level] + _TINY)
    passed_on = seen.backing_off(table, level)
    passed_down = seen.backing_off(table, level + 1)
    for _ in range(_FITTING_ROUNDS):
        unlisted = 1 - sums(longer.histories, probabilities[longer.suffixes], len(ngrams))
        draws = passed_down / np.maximum(unlisted, MIN_MASS)
        all_draws = direct + sums(ngrams.suffixes, draws, history_count)
        blocked = sums(longer.suffixes, draws[longer.histories], len(ngrams))
        probabilities = counts / np.maximum(all_draws[ngrams.histories] - blocked, counts)
        totals = sums(ngrams.histories, probabilities, history_count) + passed_on / all_draws
        probabilities /= totals[ngrams.histories]
    return ngrams.with_costs(costs_of(probabilities))


def pruned(table: Table, max_bytes: float, prices: Prices) -> Table:
    """Prune a normalised table that is too large. Its unigrams all stay, whether or not they fit."""
    seen = frequencies(table)
    wanted = _choose(table, seen, max_bytes, prices)
    table = selected(table, wanted)
    seen = seen.selected(wanted)
    return with_fitted_backoffs([_refitted(table, seen, level) for level in range(len(table))])
