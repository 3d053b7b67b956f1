"""Putting the n-grams of several tables in one, and interpolating them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from components.language.ngram.probabilities import with_fitted_backoffs
from components.language.ngram.table import (
    NGrams,
    Table,
    backed_off_costs,
    costs_of,
    pair_keys,
    run_starts,
)


class Union(NamedTuple):
    table: Table  # its costs mean nothing
    places: list[list[np.ndarray]]  # for each table that went in and each order, where its n-grams are

    def spread(self, member: int, table: Table) -> Iterator[NGrams]:
        """Yield each order of the union, with the costs that one of its tables gives those n-grams."""
        shorter = None
        for level, ngrams in enumerate(self.table):
            if shorter is None:
                costs = np.full(len(ngrams), np.inf, np.float32)
            else:
                costs = backed_off_costs(shorter, ngrams.histories, ngrams.suffixes)
            backoff_costs = np.zeros(len(ngrams), np.float32)
            if level < len(table):
                costs[self.places[member][level]] = table[level].costs
                backoff_costs[self.places[member][level]] = table[level].backoff_costs
            shorter = NGrams(ngrams.histories, ngrams.suffixes, ngrams.words, costs, backoff_costs)
            yield shorter


def union(tables: Sequence[Table], new_words: Sequence[np.ndarray], word_count: int) -> Union:
    """Join tables. For each, `new_words` gives the numbers that its words take, up to `word_count`."""
    merged = [NGrams.of_words(np.zeros(word_count + 1))]
    places = [[numbers] for numbers in new_words]
    for level in range(1, max(map(len, tables))):
        members = [table[level] if level < len(table) else NGrams.empty() for table in tables]
        histories = [own[-1][ngrams.histories] for own, ngrams in zip(places, members, strict=True)]
        words = [own[0][ngrams.words] for own, ngrams in zip(places, members, strict=True)]
        keys = pair_keys(np.concatenate(histories), np.concatenate(words))
        keys.sort()
        keys = keys[run_starts(keys)]
        zeros = np.zeros(len(keys), np.float32)
        suffixes = np.empty(len(keys), np.int32)
        joined = NGrams((keys >> 32).astype(np.int32), suffixes, keys.astype(np.int32), zeros, zeros)
        for member, ngrams in enumerate(members):
            found = joined.find(histories[member], words[member])
            suffixes[found] = places[member][-1][ngrams.suffixes]
            places[member].append(found)
        merged.append(joined)
    return Union(merged, places)


def interpolated(tables: Sequence[Table], merged: Union, weights: Sequence[float]) -> Table:
    """Give each n-gram of the union the weighted mean of the tables' probabilities for it."""
    means = [np.zeros(len(ngrams)) for ngrams in merged.table]
    for member, (table, weight) in enumerate(zip(tables, weights, strict=True)):
        for mean, ngrams in zip(means, merged.spread(member, table), strict=True):
            mean += weight * ngrams.probabilities()
    mixed = [ngrams.with_costs(costs_of(means.pop(0))) for ngrams in merged.table]
    return with_fitted_backoffs(mixed)
