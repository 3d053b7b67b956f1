"""A joint-sequence model of a lexicon: an n-gram model of its letters with their phones (Bisani and Ney)."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from components.language.guessing.alignment import align
from components.language.guessing.search import Automaton, best_paths
from components.language.guessing.sequences import Sequences

Phones = tuple[Any, ...]  # names or numbers
Guesses = dict[Phones, float]  # the probability of each pronunciation of a word, the likeliest first

_ORDER = 8
_WORD_END = "\n"  # a last letter of every word, which has no phones
_WORDS_AT_ONCE = 10_000
_MAX_EXTRA_COST = 7.0  # of a path that adds to the best ones
_MIN_COUNT_OF_COUNTS = 10


class Reading(NamedTuple):
    """What a model makes of a spelling."""

    likelihoods: Guesses  # as shares of the best path's
    cost_per_letter: float  # of the best path. It is high for a word unlike any in the lexicon


def _discounts(counts: np.ndarray) -> np.ndarray:
    count_of_counts = np.bincount(np.minimum(counts, 5), minlength=6)[1:5]
    discounts = np.array([0.5, 1.0, 1.5])
    if count_of_counts.min() >= _MIN_COUNT_OF_COUNTS:
        steps = np.arange(1, 4)
        scale = count_of_counts[0] / (count_of_counts[0] + 2 * count_of_counts[1])
        discounts = np.maximum(steps - (steps + 1) * scale * count_of_counts[1:] / count_of_counts[:-1], 0.1)
    return discounts[np.minimum(counts, 3) - 1]


def _estimate(text: np.ndarray, first_labels: np.ndarray) -> Automaton:
    """Estimate a Kneser-Ney model of words that each end in label 0. Each n-gram is a state."""
    label_count = first_labels[-1]
    places = np.arange(len(text))
    histories = np.zeros(len(text), np.int64)
    lower = np.zeros(len(text), np.int64)
    levels = []
    state_count = 1
    for length in range(_ORDER):
        keys, firsts, numbers, counts = np.unique(
            histories * label_count + text[places], return_index=True, return_inverse=True, return_counts=True
        )
        levels.append((keys, lower[firsts], counts))
        states = np.full(len(text), -1)
        states[places] = state_count + numbers
        state_count += len(keys)
        previous = np.roll(np.where((text == 0) & (length > 0), -1, states), 1)
        places = np.flatnonzero(previous >= 0)
        histories = previous[places]
        lower = states[places]
    keys, suffixes, counts = (np.concatenate(part) for part in zip(*levels, strict=True))
    sources, labels = np.divmod(keys, label_count)
    continuations = np.bincount(suffixes, minlength=state_count)[1:]
    counts = np.where(continuations > 0, continuations, counts)
    totals = np.maximum(np.bincount(sources, counts, state_count), 1)
    probabilities = np.full(state_count, 1 / label_count)
    backoffs = np.zeros(state_count)
    start = 0
    for level in levels:
        part = slice(start, start + len(level[0]))
        discounts = _discounts(counts[part])
        backoffs += np.bincount(sources[part], discounts, state_count) / totals
        own = (counts[part] - discounts) / totals[sources[part]]
        probabilities[1:][part] = own + backoffs[sources[part]] * probabilities[suffixes[part]]
        start = part.stop
    return Automaton(
        start=1,
        first_arcs=np.searchsorted(sources, np.arange(state_count + 1)).astype(np.int32),
        labels=labels.astype(np.int32),
        costs=-np.log(probabilities[1:]).astype(np.float32),
        targets=np.arange(1, state_count, dtype=np.int32),
        backoff_states=np.append(0, suffixes).astype(np.int32),
        backoff_costs=-np.log(np.where(backoffs > 0, backoffs, 1)).astype(np.float32),
        first_labels=first_labels,
    )


class JointModel:
    """It reads words from their last letter to their first, since endings decide so much of the rest."""

    def __init__(self, entries: Sequence[tuple[str, Phones]]) -> None:
        """An entry is a word's letters, and one of its pronunciations."""
        spellings = [spelling[::-1] for spelling, _ in entries]
        pronunciations = [phones[::-1] for _, phones in entries]
        letters = sorted(set("".join(spellings)))
        phones = sorted(set(chain.from_iterable(pronunciations)))
        self._letter_numbers = {letter: number for number, letter in enumerate([_WORD_END, *letters])}
        alignment = align(
            Sequences.numbered(spellings, self._letter_numbers),
            Sequences.numbered(pronunciations, {phone: number for number, phone in enumerate(phones)}),
        )
        self._phones_of_label: list[Phones] = [()]
        for run in np.split(alignment.phones.items, alignment.phones.starts[1:-1]):
            self._phones_of_label.append(tuple(phones[number] for number in run[::-1]))
        text = np.insert(alignment.entries.items + 1, alignment.entries.starts[1:], 0)
        first_labels = np.searchsorted(np.append(0, alignment.letters), np.arange(len(letters) + 2))
        self._automaton = _estimate(text, first_labels)
        self.letters = frozenset(letters[number - 1] for number in alignment.letters)

    def pronounce(self, spellings: Sequence[str]) -> Iterator[Reading]:
        for first in range(0, len(spellings), _WORDS_AT_ONCE):
            block = [spelling[::-1] + _WORD_END for spelling in spellings[first : first + _WORDS_AT_ONCE]]
            words = Sequences.numbered(block, self._letter_numbers)
            labels, costs = best_paths(self._automaton, words)
            for word, path_costs in enumerate(costs.tolist()):
                paths = labels[:, words.starts[word] : words.starts[word + 1]][:, ::-1]
                yield Reading(self._sum_paths(paths, path_costs), path_costs[0] / paths.shape[1])

    def _sum_paths(self, paths: np.ndarray, costs: list[float]) -> Guesses:
        """Add up the paths that give the same phones."""
        likelihoods: Guesses = {}
        for path, cost in zip(paths.tolist(), costs, strict=True):
            if not cost < costs[0] + _MAX_EXTRA_COST:
                break
            phones = sum(map(self._phones_of_label.__getitem__, path), ())
            likelihoods[phones] = likelihoods.get(phones, 0) + math.exp(costs[0] - cost)
        return dict(sorted(likelihoods.items(), key=lambda item: -item[1]))
