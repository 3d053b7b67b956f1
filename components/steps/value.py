"""A node's activations and their derivative, as a program being recorded sees them."""

import itertools
from collections.abc import Iterator

import numpy as np

from components.backends.arena import Arena
from components.backends.arguments import Energy, TimeMap
from components.matrix.arrays import Array
from components.steps.call import rows


def runs(targets: np.ndarray, sources: np.ndarray) -> Iterator[tuple[slice, slice]]:
    """Cut paired positions into the stretches over which both count up by one."""
    breaks = np.flatnonzero((np.diff(targets) != 1) | (np.diff(sources) != 1)) + 1
    edges = [0, *breaks.tolist(), len(targets)] if len(targets) else []
    for start, stop in itertools.pairwise(edges):
        target, source = int(targets[start]), int(sources[start])
        yield slice(target, target + stop - start), slice(source, source + stop - start)


def time_map(arena: Arena, targets: np.ndarray, sources: np.ndarray) -> TimeMap:
    order = np.argsort(targets, kind="stable")
    distinct, starts = np.unique(targets[order], return_index=True)
    return TimeMap(*map(arena.constant, (distinct, np.append(starts, len(order)), sources[order])))


class Tally:
    """A sum of squares that a reader wants, and that the array's writer may take on its way."""

    def __init__(self) -> None:
        self._wanted: Energy | None = None
        self.taken: Energy | None = None

    def ask(self, energy: Energy) -> None:
        self._wanted = self._wanted or energy

    def take(self) -> Energy | None:
        self.taken = self._wanted
        return self.taken


class Accumulator:
    """A buffer that several operations add to. It is cleared only where nothing overwrites it first."""

    def __init__(self, arena: Arena, data: Array, tally: Tally | None = None) -> None:
        self.data, self._ops, self.tally = data, arena.ops, tally or Tally()
        self._written = np.zeros((len(data), data.shape[-1]), bool)

    def claim(self, times: np.ndarray | slice = slice(None), columns: slice = slice(None)) -> bool:
        """Announce a write. True if it must add to what is there, false if it must overwrite."""
        wanted = np.zeros_like(self._written)
        wanted[times, columns] = True
        accumulate = bool((wanted & self._written).any())
        if accumulate:
            self._clear(wanted & ~self._written)
        self._written |= wanted
        self.tally.taken = None  # it was of what this write changes
        return accumulate

    def drop(self, times: np.ndarray) -> None:
        """What was written at the times of this mask is to be zero."""
        if times.any():
            self._written[times], self.tally.taken = False, None

    def finish(self) -> Array:
        self._clear(~self._written)
        self._written[:] = True
        return self.data

    def _clear(self, cells: np.ndarray) -> None:
        if not cells.any():
            return
        edges = np.flatnonzero((cells[:, 1:] != cells[:, :-1]).any(axis=0)) + 1
        for start, stop in zip([0, *edges.tolist()], [*edges.tolist(), cells.shape[1]], strict=True):
            positions = np.flatnonzero(cells[:, start])
            for times, _ in runs(positions, positions):
                self._ops.fill(rows(self.data[times])[:, start:stop], 0.0)


class Value:
    def __init__(
        self, arena: Arena, name: str, times: np.ndarray, batch: int, dim: int, needs_derivative: bool
    ) -> None:
        self.arena, self.name, self.times, self.dim = arena, name, times, dim
        self.shape = (len(times), batch, dim)
        self.needs_derivative = needs_derivative
        self.data: Array = None
        self.tally, self.derivative_tally = Tally(), Tally()
        self._derivative: Accumulator | None = None

    def positions(self, times: np.ndarray) -> np.ndarray:
        order = np.argsort(self.times)
        return order[np.searchsorted(self.times, times, sorter=order)]

    def stretches(self, times: np.ndarray) -> Iterator[tuple[slice, slice]]:
        """Those of `times` that it has, as runs: their positions there, and here."""
        present = np.flatnonzero(np.isin(times, self.times))
        return runs(present, self.positions(times[present]))

    def allocate(self) -> None:
        self.data = self.arena.take(self.shape)

    @property
    def derivative(self) -> Accumulator:
        if self._derivative is None:
            self._derivative = Accumulator(self.arena, self.arena.take(self.shape), self.derivative_tally)
        return self._derivative

    def derive_in(self, buffer: Array) -> bool:
        """False if it has a derivative already."""
        is_first = self._derivative is None
        self._derivative = self._derivative or Accumulator(self.arena, buffer, self.derivative_tally)
        return is_first

    def derive_in_place(self) -> None:
        """The derivative is to overwrite the activations."""
        self._derivative = Accumulator(self.arena, self.data)

    def pass_derivative_to(self, source: "Value") -> None:
        """If `source` has no derivative yet, it gets the buffer of this one, which is about to be spent."""
        if self.derivative.data is not self.data and source.derive_in(self.derivative.data):
            self._derivative = None

    def forget(self) -> None:
        """Until it is allocated and made again."""
        self.arena.release(self.data)
        self.data = None

    def release(self) -> None:
        self.arena.release(self.data)
        if self._derivative and self._derivative.data is not self.data:
            self.arena.release(self._derivative.data)
        self.data = self._derivative = None
