"""Estimating an interpolated trigram model from text.

A text is an array of word numbers, in which a 0 follows each sentence. Each order is counted, discounted and
pruned in turn, from unigrams up, and becomes arcs of the grammar. Its state 0 is the empty history.
"""

import math
from enum import Enum
from typing import NamedTuple

import numpy as np

from components.fst.fst import EPSILON, Arcs, Fst

MAX_TEXT_WORDS = 20_000_000
SENTENCE_END = 0

_ORDER = 3
_NO_HISTORY = -1
_USUAL_DISCOUNTS = (0.5, 1.0, 1.5)
_MIN_COUNT_OF_COUNTS = 10  # with fewer, a text cannot tell its own discounts


class Smoothing(Enum):
    """Kneser-Ney predicts better. But its lower orders do not stand alone, as pruning and mixing need."""

    WITTEN_BELL = "Witten-Bell"
    KNESER_NEY = "modified Kneser-Ney"


class _Counts(NamedTuple):
    """The distinct n-grams of one order."""

    token_places: np.ndarray  # of the text's tokens that have a history this long
    ngram_of_token: np.ndarray  # for each of those
    first_places: np.ndarray  # for each n-gram, like the next two: where in the text it first ends
    counts: np.ndarray
    history_of_ngram: np.ndarray  # among this order's histories
    first_ngrams: np.ndarray  # of each history

    def history_totals(self) -> np.ndarray:
        return np.bincount(self.history_of_ngram, self.counts)


class _Estimate(NamedTuple):
    """The probabilities of one order."""

    discounted: np.ndarray  # for each n-gram, like the next two: its probability from its own count
    lower_order: np.ndarray  # that of its word after a shorter history
    interpolated: np.ndarray
    backoff_weights: np.ndarray  # for each history


def _pair_keys(histories: np.ndarray, words: np.ndarray) -> np.ndarray:
    return histories * (np.int64(words.max()) + 1) + words


def _history_states(text: np.ndarray) -> list[np.ndarray]:
    """For each length of history, number the state before each token, or give _NO_HISTORY."""
    places = np.arange(len(text))
    previous_words = np.roll(text, 1)
    sentence_starts = np.maximum.accumulate(np.where(previous_words == SENTENCE_END, places, 0))
    longest_history = places - sentence_starts + 1  # a sentence's start counts as a word
    states_by_length = [np.zeros(len(text), np.int64)]
    state_count = 1
    for length in range(1, _ORDER):
        has_history = longest_history >= length
        keys = _pair_keys(np.roll(states_by_length[-1], 1), previous_words)
        distinct, numbers = np.unique(keys[has_history], return_inverse=True)
        states = np.full(len(text), _NO_HISTORY)
        states[has_history] = numbers + state_count
        state_count += len(distinct)
        states_by_length.append(states)
    return states_by_length


def _count(text: np.ndarray, states: np.ndarray) -> _Counts:
    token_places = np.flatnonzero(states != _NO_HISTORY)
    _, first_tokens, ngram_of_token, counts = np.unique(
        _pair_keys(states, text)[token_places], return_index=True, return_inverse=True, return_counts=True
    )
    first_places = token_places[first_tokens]
    _, first_ngrams, history_of_ngram = np.unique(
        states[first_places], return_index=True, return_inverse=True
    )
    return _Counts(token_places, ngram_of_token, first_places, counts, history_of_ngram, first_ngrams)


def _with_continuation_counts(ngrams: _Counts, text: np.ndarray, longer_states: np.ndarray) -> _Counts:
    """Count each n-gram once for each different word before it, as Kneser-Ney's lower orders do."""
    is_counted = longer_states == _NO_HISTORY
    _, first_places = np.unique(_pair_keys(longer_states, text), return_index=True)
    is_counted[first_places] = True
    return ngrams._replace(counts=np.bincount(ngrams.ngram_of_token[is_counted[ngrams.token_places]]))


def _witten_bell_discounts(ngrams: _Counts) -> np.ndarray:
    """Return how much of each n-gram's count goes to the shorter history."""
    distinct_words = np.bincount(ngrams.history_of_ngram)[ngrams.history_of_ngram]
    totals = ngrams.history_totals()[ngrams.history_of_ngram]
    return ngrams.counts * distinct_words / (totals + distinct_words)


def _kneser_ney_discounts(ngrams: _Counts) -> np.ndarray:
    """Return how much of each n-gram's count goes to the shorter history, as Chen and Goodman have it."""
    count_of_counts = np.bincount(np.minimum(ngrams.counts, 5), minlength=6)[1:5]
    discounts = np.array(_USUAL_DISCOUNTS)
    if count_of_counts.min() >= _MIN_COUNT_OF_COUNTS:
        counts = np.arange(1, 4)
        scale = count_of_counts[0] / (count_of_counts[0] + 2 * count_of_counts[1])
        discounts = np.maximum(
            counts - (counts + 1) * scale * count_of_counts[1:] / count_of_counts[:-1], 0.1
        )
    return discounts[np.minimum(ngrams.counts, 3) - 1]


def _interpolate(ngrams: _Counts, discounts: np.ndarray, lower_order: np.ndarray) -> _Estimate:
    totals = ngrams.history_totals()
    discounted = (ngrams.counts - discounts) / totals[ngrams.history_of_ngram]
    backoff_weights = np.bincount(ngrams.history_of_ngram, discounts) / totals
    interpolated = discounted + backoff_weights[ngrams.history_of_ngram] * lower_order
    return _Estimate(discounted, lower_order, interpolated, backoff_weights)


def _prune(ngrams: _Counts, estimate: _Estimate, min_gain: float) -> tuple[np.ndarray, _Estimate]:
    """Return which n-grams gain enough log-likelihood to be kept, and the estimate without the others."""
    history = ngrams.history_of_ngram
    _, lower_order, interpolated, _ = estimate
    own_gain = ngrams.counts * np.log(interpolated / lower_order)
    loss_to_others = ngrams.history_totals()[history] * (interpolated - lower_order)
    is_kept = own_gain - loss_to_others > min_gain

    freed_mass = np.bincount(history, np.where(is_kept, 0, estimate.discounted))
    backed_off_mass = 1 - np.bincount(history, np.where(is_kept, lower_order, 0))
    backoff_weights = estimate.backoff_weights + freed_mass / np.maximum(backed_off_mass, 1e-9)
    interpolated = np.where(is_kept, interpolated, backoff_weights[history] * lower_order)
    return is_kept, estimate._replace(interpolated=interpolated, backoff_weights=backoff_weights)


def estimate_grammar(text: np.ndarray, smoothing: Smoothing, min_gain: float = -math.inf) -> Fst:
    """Estimate a trigram model. It is interpolated, so a decoder never gains by backing off at will.

    An n-gram is kept if it gives the text `min_gain` more log-likelihood than backing off does.
    """
    states_by_length = _history_states(text)
    finals = np.full(max(states.max() for states in states_by_length) + 1, np.inf)
    parts = []
    token_probabilities = np.ones(len(text))  # by the orders so far
    for length, states in enumerate(states_by_length):
        ngrams = _count(text, states)
        if smoothing is Smoothing.KNESER_NEY and length < _ORDER - 1:
            ngrams = _with_continuation_counts(ngrams, text, states_by_length[length + 1])
        lower_order = token_probabilities[ngrams.first_places]

        if length == 0:
            estimate = _interpolate(ngrams, np.zeros(len(ngrams.counts)), lower_order)
            is_kept = np.ones(len(ngrams.counts), bool)
        else:
            discount = _kneser_ney_discounts if smoothing is Smoothing.KNESER_NEY else _witten_bell_discounts
            is_kept, estimate = _prune(ngrams, _interpolate(ngrams, discount(ngrams), lower_order), min_gain)
            places = ngrams.first_places[ngrams.first_ngrams]
            shorter_states = states_by_length[length - 1][places]
            parts.append(
                Arcs(states[places], shorter_states, EPSILON, EPSILON, -np.log(estimate.backoff_weights))
            )
        token_probabilities[ngrams.token_places] = estimate.interpolated[ngrams.ngram_of_token]

        places = ngrams.first_places[is_kept]
        costs = -np.log(estimate.interpolated[is_kept])
        ends_sentence = text[places] == SENTENCE_END
        finals[states[places[ends_sentence]]] = costs[ends_sentence]
        places = places[~ends_sentence]
        targets = states_by_length[min(length + 1, _ORDER - 1)][places + 1]
        parts.append(Arcs(states[places], targets, text[places], text[places], costs[~ends_sentence]))
    sentence_start = states_by_length[1][0]
    return Fst.from_arcs(sentence_start, finals, parts)
