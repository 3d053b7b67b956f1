"""Estimating an interpolated model with modified Kneser-Ney smoothing, as Chen and Goodman have it."""

import numpy as np

from components.language.ngram.counting import Counts, count_counts, count_ngrams
from components.language.ngram.table import NGrams, Table, costs_of, find_rows, pair_keys, sums

_USUAL_DISCOUNTS = (0.5, 1.0, 1.5)
_MIN_COUNT_OF_COUNTS = 10  # with fewer, a text cannot tell its own discounts
_MIN_DISCOUNT = 0.1


def _discounted(counts: np.ndarray, counts_of_counts: np.ndarray) -> np.ndarray:
    """Return the counts less what goes to the shorter history."""
    discounts = np.array(_USUAL_DISCOUNTS)
    if counts_of_counts.min() >= _MIN_COUNT_OF_COUNTS:
        sizes = np.arange(1, 4)
        scale = counts_of_counts[0] / (counts_of_counts[0] + 2 * counts_of_counts[1])
        discounts = sizes - (sizes + 1) * scale * counts_of_counts[1:] / counts_of_counts[:-1]
    discounts = np.append(0, np.maximum(discounts, _MIN_DISCOUNT))
    return counts - discounts[np.minimum(counts, 3)]


def _unigrams(counts: np.ndarray) -> NGrams:
    own = _discounted(counts, count_counts(counts)) / counts.sum()
    return NGrams.of_words(costs_of(own + (1 - own.sum()) / len(own)))


def _sorted_ngrams(
    table: Table, shards: list[Counts], counts_of_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Use up the next order's shards. Returns each n-gram's history, word and share of its history."""
    key_parts = []
    share_parts = []
    while shards:
        shard = shards.pop()
        key_parts.append(pair_keys(find_rows(table, shard.rows[:, :-1]), shard.rows[:, -1]))
        share_parts.append(_discounted(shard.counts, counts_of_counts) / shard.history_totals)
    keys = np.concatenate(key_parts)
    del key_parts
    places = np.argsort(keys)
    keys = keys[places]
    return (keys >> 32).astype(np.int32), keys.astype(np.int32), np.concatenate(share_parts)[places]


def estimate(tokens: np.ndarray, word_count: int, order: int, max_ngrams: int) -> Table:
    """Estimate a model of a text. The share of an n-gram that is cut goes to the shorter history."""
    counts = count_ngrams(tokens, word_count, order, max_ngrams)
    table = [_unigrams(counts.unigram_counts)]
    for shards, counts_of_counts in zip(counts.shards, counts.counts_of_counts, strict=True):
        shorter = table[-1]
        histories, words, shares = _sorted_ngrams(table, shards, counts_of_counts)
        suffixes = shorter.find(shorter.suffixes[histories], words)
        backoff_weights = 1 - sums(histories, shares, len(shorter))
        shares += backoff_weights[histories] * shorter.probabilities()[suffixes]
        table[-1] = shorter.with_backoff_costs(costs_of(backoff_weights))
        table.append(NGrams(histories, suffixes, words, costs_of(shares), np.zeros(len(words), np.float32)))
    return table
