"""How often each n-gram occurs in the text that a model itself would write."""

from typing import NamedTuple

import numpy as np

from components.language.ngram.table import MIN_MASS, Table, probabilities_of, sums

_SETTLING_STEPS = 3  # of the Markov chain, after it has reached the longest histories
_TINY = 1e-30


class Frequencies(NamedTuple):
    """Shares of all tokens, at two successive steps of the chain. Each list has an array for each order."""

    as_history: list[np.ndarray]  # at the first step, for the histories of that order
    as_ngram: list[np.ndarray]  # at the second, for its n-grams

    def conditional(self, table: Table, level: int) -> np.ndarray:
        """Return how often each n-gram's word follows its history, whatever came before that."""
        return self.as_ngram[level] / self.as_history[level][table[level].histories]

    def backing_off(self, table: Table, level: int) -> np.ndarray:
        """Return how often each history of an order is followed by a word that it does not list."""
        totals = self.as_history[level]
        listed = sums(table[level].histories, self.as_ngram[level], len(totals))
        return np.maximum(totals - listed, MIN_MASS * totals)

    def selected(self, wanted: list[np.ndarray]) -> "Frequencies":
        histories = [values[mask] for values, mask in zip(self.as_history[1:], wanted, strict=False)]
        ngrams = [values[mask] for values, mask in zip(self.as_ngram, wanted, strict=True)]
        return Frequencies([self.as_history[0], *histories], ngrams)


def _step(table: Table, visits: list[np.ndarray]) -> list[np.ndarray]:
    """Predict one more word. Returns how often each n-gram is the longest one that the text then ends in.

    `visits` has the same for the histories of each order.
    """
    following = []
    arriving = visits[-1]  # at each history, directly or by backing off
    blocked: np.ndarray | float = 0.0  # of that, what each n-gram's word was not left to
    for level in reversed(range(len(table))):
        ngrams = table[level]
        open_to_word = arriving[ngrams.histories]
        following.append(ngrams.probabilities() * np.maximum(open_to_word - blocked, _TINY))
        if level:
            shorter = table[level - 1]
            leaving = arriving * probabilities_of(shorter.backoff_costs)
            blocked = sums(ngrams.suffixes, leaving[ngrams.histories], len(shorter))
            arriving = visits[level - 1] + sums(shorter.suffixes, leaving, len(visits[level - 1]))
    return following[::-1]


def _with_longer(table: Table, shares: list[np.ndarray]) -> list[np.ndarray]:
    """Add to the share of each n-gram those of the longer ones that end in it."""
    totals = list(shares)
    for level in reversed(range(1, len(shares))):
        totals[level - 1] = shares[level - 1] + sums(
            table[level].suffixes, totals[level], len(shares[level - 1])
        )
    return totals


def frequencies(table: Table) -> Frequencies:
    """Run a normalised model as a Markov chain, until its frequencies have nearly settled."""
    longest = [table[0].probabilities(), *(np.zeros(len(ngrams)) for ngrams in table[1:])]
    for _ in range(len(table) - 1 + _SETTLING_STEPS):
        top = longest.pop()  # an n-gram of the top order is no history, so its suffix takes its place
        longest[-1] = longest[-1] + sums(table[-1].suffixes, top, len(longest[-1]))
        visits = [np.zeros(1), *longest]
        longest = _step(table, visits)
    histories = _with_longer(table, visits[1:])
    return Frequencies([np.array([histories[0].sum()]), *histories], _with_longer(table, longest))
