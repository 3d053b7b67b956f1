"""A lexicon as arrays, with numbered words."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from components.language.lexicon import EVEN_COSTS, Pronunciation, PronunciationCosts


class PronunciationEntry(NamedTuple):
    phones: Pronunciation
    word: int
    costs: PronunciationCosts = EVEN_COSTS


class PronunciationTable(NamedTuple):
    """Each array has an element for each pronunciation."""

    words: np.ndarray
    costs: np.ndarray  # as in `PronunciationCosts`, like the next two
    after_pause_costs: np.ndarray
    pause_costs: np.ndarray
    starts: np.ndarray  # in `phones`
    lengths: np.ndarray
    phones: np.ndarray  # of all of them, end to end

    @classmethod
    def of(cls, entries: Iterable[PronunciationEntry]) -> "PronunciationTable":
        """Keep the entries' order. Only neighbours can share first phones, so sort them for that."""
        pronunciations, words, all_costs = zip(*entries, strict=True)
        lengths = np.array([len(phones) for phones in pronunciations], np.int32)
        flat_costs = np.fromiter(itertools.chain.from_iterable(all_costs), np.float32)
        costs, after_pause_costs, pause_costs = flat_costs.reshape(len(words), -1).T.copy()
        return cls(
            words=np.array(words, np.int32),
            costs=costs,
            after_pause_costs=after_pause_costs,
            pause_costs=pause_costs,
            starts=np.cumsum(lengths) - lengths,
            lengths=lengths,
            phones=np.fromiter(itertools.chain.from_iterable(pronunciations), np.int32),
        )

    def entries(self) -> list[PronunciationEntry]:
        phones = self.phones.tolist()
        cost_columns = self.costs.tolist(), self.after_pause_costs.tolist(), self.pause_costs.tolist()
        all_costs = map(PronunciationCosts, *cost_columns)
        columns = self.starts.tolist(), self.lengths.tolist(), self.words.tolist(), all_costs
        return [
            PronunciationEntry(tuple(phones[start : start + length]), word, costs)
            for start, length, word, costs in zip(*columns, strict=True)
        ]

    def phone_at(self, pronunciations: np.ndarray, places: np.ndarray | int) -> np.ndarray:
        return self.phones[self.starts[pronunciations] + places]
