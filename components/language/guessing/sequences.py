"""Many short sequences of numbers in two arrays, as kernels take them."""

from collections.abc import Collection, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np


class Sequences(NamedTuple):
    items: np.ndarray
    starts: np.ndarray  # of each sequence, and then the end of the last

    @classmethod
    def of_lengths(cls, items: np.ndarray, lengths: np.ndarray) -> "Sequences":
        return cls(items, np.append(0, np.cumsum(lengths)))

    @classmethod
    def numbered(cls, sequences: Collection[Collection], numbers: Mapping[Any, int]) -> "Sequences":
        items = np.fromiter(map(numbers.__getitem__, chain.from_iterable(sequences)), np.int64)
        return cls.of_lengths(items, np.fromiter(map(len, sequences), np.int64))

    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    def owners(self) -> np.ndarray:
        """Return the number of the sequence that each item is in."""
        return np.repeat(np.arange(len(self.starts) - 1), self.lengths())

    def take(self, chosen: np.ndarray) -> "Sequences":
        """Return the sequences that have these numbers."""
        lengths = self.starts[chosen + 1] - self.starts[chosen]
        starts = np.append(0, np.cumsum(lengths))
        places = np.arange(starts[-1]) + np.repeat(self.starts[chosen] - starts[:-1], lengths)
        return Sequences(self.items[places], starts)

    def first_with_each_item(self, count: int) -> np.ndarray:
        """Return the numbers of the sequences that hold the first `count` occurrences of each item."""
        order = np.argsort(self.items.astype(np.min_scalar_type(self.items.max())), kind="stable")
        sorted_items = self.items[order]
        is_early = np.ones(len(order), bool)
        is_early[count:] = sorted_items[count:] != sorted_items[:-count]
        return np.unique(self.owners()[order[is_early]])
