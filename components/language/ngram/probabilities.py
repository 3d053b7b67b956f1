"""What a table's costs add up to: for a text, and over the words that may follow a history."""

from itertools import pairwise

import numpy as np

from components.language.ngram.table import (
    ABSENT,
    BOUNDARY,
    MIN_MASS,
    NGrams,
    Table,
    costs_of,
    probabilities_of,
    sums,
)


def matches(table: Table, tokens: np.ndarray) -> list[np.ndarray]:
    """For each order, find the n-gram that ends at each token, or ABSENT. A BOUNDARY ends each sentence."""
    found = [tokens]
    for ngrams in table[1:]:
        found.append(ngrams.find(_histories(found), tokens))
    return found


def _histories(found: list[np.ndarray]) -> np.ndarray:
    """Return the n-gram of the highest order so far that comes before each token."""
    first = BOUNDARY if len(found) == 1 else ABSENT
    return np.append(first, found[-1][:-1])[: len(found[-1])]


def token_costs(table: Table, tokens: np.ndarray) -> np.ndarray:
    """Return the cost of each token of a text. A word that is ABSENT has an infinite one."""
    found = matches(table, tokens)
    costs = np.where(tokens == ABSENT, np.inf, table[0].costs[tokens]).astype(np.float64)
    for order in range(1, len(table)):
        histories = _histories(found[:order])
        has_history = histories != ABSENT
        costs[has_history] += table[order - 1].backoff_costs[histories[has_history]]
        is_listed = found[order] != ABSENT
        costs[is_listed] = table[order].costs[found[order][is_listed]]
    return costs


def cost_at_rank(costs: np.ndarray, rank: float) -> float:
    """Return the cost of the word such that likelier ones have the share `rank` of the mass."""
    costs = np.sort(costs).astype(np.float64)
    running_mass = np.cumsum(np.exp(costs[0] - costs))
    return float(costs[np.searchsorted(running_mass, rank * running_mass[-1])])


def _listed_masses(shorter: NGrams, ngrams: NGrams) -> tuple[np.ndarray, np.ndarray]:
    """For each history, sum the probabilities of its listed words: after it, and after its suffix."""
    own = sums(ngrams.histories, ngrams.probabilities(), len(shorter))
    lower = sums(ngrams.histories, probabilities_of(shorter.costs[ngrams.suffixes]), len(shorter))
    return own, lower


def normalised(table: Table) -> Table:
    """Scale the probabilities after each history so that they sum to 1."""
    lower_totals = np.array([table[0].probabilities().sum()])
    result = [table[0].with_costs(table[0].costs - costs_of(lower_totals))]
    for shorter, ngrams in pairwise(table):
        own, lower = _listed_masses(shorter, ngrams)
        suffix_totals = lower_totals[shorter.suffixes]
        totals = own + probabilities_of(shorter.backoff_costs) * np.maximum(suffix_totals - lower, 0)
        result[-1] = result[-1].with_backoff_costs(shorter.backoff_costs + costs_of(suffix_totals / totals))
        result.append(ngrams.with_costs(ngrams.costs - costs_of(totals)[ngrams.histories]))
        lower_totals = totals
    return result


def with_fitted_backoffs(table: Table) -> Table:
    """Set each back-off weight so that the other words share what the listed ones leave."""
    result = []
    for shorter, ngrams in pairwise(table):
        own, lower = _listed_masses(shorter, ngrams)
        weights = np.maximum(1 - own, MIN_MASS) / np.maximum(1 - lower, MIN_MASS)
        # Where every word is listed, the weight is free. A decoder may back off at will, and must not gain.
        is_full = 1 - lower < 10 * MIN_MASS
        if is_full.any():
            places = np.flatnonzero(is_full[ngrams.histories])
            ratios = probabilities_of(ngrams.costs[places] - shorter.costs[ngrams.suffixes[places]])
            weights[is_full] = 1
            np.minimum.at(weights, ngrams.histories[places], ratios)
        result.append(shorter.with_backoff_costs(costs_of(weights)))
    return [*result, table[-1]]
