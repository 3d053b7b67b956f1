"""Making words and phrases likelier in a table."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from components.language.ngram.merging import union
from components.language.ngram.probabilities import normalised
from components.language.ngram.table import (
    ABSENT,
    Listing,
    NGrams,
    Table,
    costs_of,
    find_rows,
    from_listings,
    probabilities_of,
)

_MIN_ORDER = 3  # that phrases are given, in a model that has less
_MAX_ODDS = 9.0  # of a phrase going on, against any other word coming next
_SHARE_ALONE = 0.1  # of a phrase's probability, that each new word in it has outside it
_LEAST_PROBABILITY = 1e-30

Phrase = tuple[int, ...]


def boosted(table: Table, factors: np.ndarray) -> Table:
    """Multiply the odds of each word by its factor, after every history."""
    bonuses = np.log(factors)
    return normalised([ngrams.with_costs(ngrams.costs - bonuses[ngrams.words]) for ngrams in table])


def _by_order(values: Mapping[Phrase, float], order: int) -> tuple[np.ndarray, np.ndarray]:
    ngrams = [ngram for ngram in values if len(ngram) == order]
    return np.array(ngrams, np.int32).reshape(-1, order), np.array([values[ngram] for ngram in ngrams])


def _phrase_ngrams(phrases: Mapping[Phrase, float], order: int, first_new_word: int) -> dict[Phrase, float]:
    """Return how often the phrases bring each n-gram. Each word has the longest history that it can."""
    masses = defaultdict[Phrase, float](float)
    for phrase, probability in phrases.items():
        for stop in range(1, len(phrase) + 1):
            masses[phrase[max(0, stop - order) : stop]] += probability
    for phrase, probability in phrases.items():
        for word in phrase[1:]:
            if word >= first_new_word:
                masses[word,] = max(masses[word,], _SHARE_ALONE * probability)
    return masses


def _history_probabilities(table: Table, rows: np.ndarray) -> np.ndarray:
    """Return how likely the words of each row are in sequence, but for the last. All must be in the table."""
    costs = np.zeros(len(rows))
    for length in range(1, rows.shape[1]):
        places = find_rows(table, rows[:, :length])
        assert ABSENT not in places
        costs += table[length - 1].costs[places]
    return np.maximum(probabilities_of(costs), _LEAST_PROBABILITY)


def with_phrases(table: Table, word_count: int, phrases: Mapping[Phrase, float]) -> Table:
    """Add phrases as if the model's text had them, each as this share of its words.

    So a phrase takes over the history of a new word, but hardly changes what follows a common one. The words
    that the table lacks are numbered after its own, up to `word_count`.
    """
    order = max(len(table), min(_MIN_ORDER, max(map(len, phrases))))
    masses = _phrase_ngrams(phrases, order, len(table[0]))
    added = [_by_order(masses, length) for length in range(1, order + 1)]
    unigrams = NGrams.of_words(np.zeros(word_count + 1))
    needed = from_listings(unigrams, [Listing.implied(rows) for rows, _ in added[1:]])
    merged = union([table, needed], [table[0].words, unigrams.words], word_count)
    table = list(merged.spread(0, table))

    result = []
    gains = np.zeros(1)
    for level, (ngrams, (rows, row_masses)) in enumerate(zip(table, added, strict=True)):
        gains = gains[ngrams.suffixes]
        if level:  # what a shorter history gains comes through the back-off, to listed words too
            gains *= probabilities_of(table[level - 1].backoff_costs)[ngrams.histories]
            history_masses = _history_totals(rows, row_masses)
            row_masses /= np.maximum(_history_probabilities(table, rows), history_masses / _MAX_ODDS)
        gains[find_rows(table, rows)] += row_masses
        result.append(ngrams.with_costs(costs_of(ngrams.probabilities() + gains)))
    return normalised(result)


def _history_totals(rows: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Return for each row the mass of all the rows that have its history."""
    _, groups = np.unique(rows[:, :-1], axis=0, return_inverse=True)
    return np.bincount(groups.ravel(), masses)[groups.ravel()]
