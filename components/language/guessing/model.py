"""A joint-sequence model of a lexicon: an n-gram model of its letters with their phones (Bisani and Ney)."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from components.fst.fst import Fst
from components.language.guessing.alignment import Alignment, align
from components.language.guessing.search import best_paths
from components.language.guessing.sequences import Sequences
from components.language.ngram.acceptor import to_acceptor
from components.language.ngram.counting import max_order
from components.language.ngram.kneser_ney import estimate
from components.language.ngram.table import BOUNDARY

Phones = tuple[Any, ...]  # names or numbers
Guesses = dict[Phones, float]  # the probability of each pronunciation of a word, the likeliest first

_ORDER = 8
_WORDS_AT_ONCE = 10_000
_MAX_EXTRA_COST = 7.0  # of a path that adds to the best ones


class Reading(NamedTuple):
    """What a model makes of a spelling."""

    likelihoods: Guesses  # as shares of the best path's
    cost_per_letter: float  # of the best path. It is high for a word unlike any in the lexicon


def _estimate_grammar(alignment: Alignment) -> Fst:
    """Estimate an n-gram model in which the entries are sentences, and their graphones are words."""
    label_count = len(alignment.letters)
    tokens = np.insert(alignment.entries.items + 1, alignment.entries.starts[1:], BOUNDARY).astype(np.int32)
    order = min(_ORDER, max_order(label_count))
    table = estimate(tokens, label_count, order, max_ngrams=order * len(tokens))
    return to_acceptor(table, np.arange(label_count + 1))


class JointModel:
    """It reads words from their last letter to their first, since endings decide so much of the rest."""

    def __init__(self, entries: Sequence[tuple[str, Phones]]) -> None:
        """An entry is a word's letters, and one of its pronunciations."""
        spellings = [spelling[::-1] for spelling, _ in entries]
        pronunciations = [phones[::-1] for _, phones in entries]
        letters = sorted(set("".join(spellings)))
        phones = sorted(set(chain.from_iterable(pronunciations)))
        self._letter_numbers = {letter: number for number, letter in enumerate(letters)}
        alignment = align(
            Sequences.numbered(spellings, self._letter_numbers),
            Sequences.numbered(pronunciations, {phone: number for number, phone in enumerate(phones)}),
        )
        self._phones_of_label: list[Phones] = [()]  # graphones are labelled from 1
        for run in np.split(alignment.phones.items, alignment.phones.starts[1:-1]):
            self._phones_of_label.append(tuple(phones[number] for number in run[::-1]))
        self._first_labels = 1 + np.searchsorted(alignment.letters, np.arange(len(letters) + 1))
        self._grammar = _estimate_grammar(alignment)
        self.letters = frozenset(letters[number] for number in alignment.letters)

    def pronounce(self, spellings: Sequence[str]) -> Iterator[Reading]:
        for first in range(0, len(spellings), _WORDS_AT_ONCE):
            block = [spelling[::-1] for spelling in spellings[first : first + _WORDS_AT_ONCE]]
            words = Sequences.numbered(block, self._letter_numbers)
            labels, costs = best_paths(self._grammar, self._first_labels, words)
            for word, path_costs in enumerate(costs.tolist()):
                paths = labels[:, words.starts[word] : words.starts[word + 1]][:, ::-1]
                steps = paths.shape[1] + 1  # the end of the word counts as a letter
                yield Reading(self._sum_paths(paths, path_costs), min(path_costs) / steps)

    def _sum_paths(self, paths: np.ndarray, costs: list[float]) -> Guesses:
        """Add up the paths that give the same phones."""
        likelihoods: Guesses = {}
        best_cost = min(costs)
        for path, cost in zip(paths.tolist(), costs, strict=True):
            if cost < best_cost + _MAX_EXTRA_COST:
                phones = sum(map(self._phones_of_label.__getitem__, path), ())
                likelihoods[phones] = likelihoods.get(phones, 0) + math.exp(best_cost - cost)
        return dict(sorted(likelihoods.items(), key=lambda item: -item[1]))
