"""A transducer as plain arrays, which suits graphs of millions of states and Numba's kernels."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Arcs(NamedTuple):
    """In any order. A number stands for the same value on all of them."""

    sources: np.ndarray
    targets: np.ndarray | int
    inputs: np.ndarray | int
    outputs: np.ndarray | int
    costs: np.ndarray | float


class Transducer(NamedTuple):
    start: int
    finals: np.ndarray  # float32: a cost for each state; infinite if it is not final
    first_arcs: np.ndarray  # int64: state s owns the arcs from element s up to element s + 1
    targets: np.ndarray  # int32, like the next two
    inputs: np.ndarray
    outputs: np.ndarray
    costs: np.ndarray  # float32

    @classmethod
    def of(cls, start: int, finals: np.ndarray, parts: Iterable[Arcs]) -> "Transducer":
        """Each state's arcs are put in the order of their outputs."""
        columns = zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)
        kinds = (np.int32,) * 4 + (np.float32,)
        sources, *rest = (
            np.concatenate(own, dtype=kind, casting="unsafe")
            for own, kind in zip(columns, kinds, strict=True)
        )
        order = np.argsort(sources.astype(np.int64) << 32 | rest[2].view(np.int32), kind="stable")
        first_arcs = np.append(0, np.cumsum(np.bincount(sources, minlength=len(finals))))
        return cls(int(start), finals.astype(np.float32), first_arcs, *(own[order] for own in rest))

    def arcs(self) -> Arcs:
        sources = np.repeat(np.arange(len(self.finals), dtype=np.int32), np.diff(self.first_arcs))
        return Arcs(sources, self.targets, self.inputs, self.outputs, self.costs)


def runs(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """So many numbers from each start, all joined."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
