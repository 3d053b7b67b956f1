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
        target = int(targets[start])
        source = int(sources[start])
        yield slice(target, target + stop - start), slice(source, source + stop - start)


def time_map(arena: Arena, targets: np.ndarray, sources: np.ndarray) -> TimeMap:
    """Return the map by which each target position gets the sum of the source positions paired with it."""
    order = np.argsort(targets, kind="stable")
    distinct, starts = np.unique(targets[order], return_index=True)
    return TimeMap(
        targets=arena.constant(distinct),
        starts=arena.constant(np.append(starts, len(order))),
        sources=arena.constant(sources[order]),
    )


class Tally:
    """A request for an array's sum of squares, which the operation that writes the array may fulfil.

    That saves a pass over the array. `taken` is the request that was fulfilled, if any.
    """

    def __init__(self) -> None:
        self._wanted: Energy | None = None
        self.taken: Energy | None = None

    def ask(self, energy: Energy) -> None:
        """Request a sum of squares. Only the first request counts."""
        self._wanted = self._wanted or energy

    def take(self) -> Energy | None:
        """Return the request, if there is one. The caller must then compute it."""
        self.taken = self._wanted
        return self.taken


class Accumulator:
    """A buffer that several operations add to. It is cleared only where nothing overwrites it first."""

    def __init__(self, arena: Arena, data: Array, tally: Tally | None = None) -> None:
        self.data = data
        self._ops = arena.ops
        self.tally = tally or Tally()
        self._written = np.zeros((len(data), data.shape[-1]), bool)

    def claim(self, times: np.ndarray | slice = slice(None), columns: slice = slice(None)) -> bool:
        """Announce a write, and return whether it must add to the buffer rather than overwrite it."""
        wanted = np.zeros_like(self._written)
        wanted[times, columns] = True
        accumulate = bool((wanted & self._written).any())
        if accumulate:
            self._clear(wanted & ~self._written)
        self._written |= wanted
        self.tally.taken = None  # this write makes any sum of squares out of date
        return accumulate

    def drop(self, times: np.ndarray) -> None:
        """Discard what was written at the times in this mask, so that `finish` zeroes them."""
        if times.any():
            self._written[times] = False
            self.tally.taken = None

    def finish(self) -> Array:
        """Zero whatever was never written, and return the buffer."""
        self._clear(~self._written)
        self._written[:] = True
        return self.data

    def _clear(self, cells: np.ndarray) -> None:
        """Zero the cells of a (time, column) mask, one rectangle at a time."""
        if not cells.any():
            return
        changes = np.flatnonzero((cells[:, 1:] != cells[:, :-1]).any(axis=0)) + 1
        for start, stop in itertools.pairwise([0, *changes.tolist(), cells.shape[1]]):
            positions = np.flatnonzero(cells[:, start])
            for times, _ in runs(positions, positions):
                self._ops.fill(rows(self.data[times])[:, start:stop], 0.0)


class Value:
    """A (time, batch, dim) array of activations and its derivative, each held only while it is needed."""

    def __init__(
        self, arena: Arena, name: str, times: np.ndarray, batch: int, dim: int, needs_derivative: bool
    ) -> None:
        self.arena = arena
        self.name = name
        self.times = times
        self.dim = dim
        self.shape = (len(times), batch, dim)
        self.needs_derivative = needs_derivative
        self.data: Array = None
        self.tally = Tally()
        self.derivative_tally = Tally()
        self._derivative: Accumulator | None = None

    def positions(self, times: np.ndarray) -> np.ndarray:
        """Return where each of these times is stored. All of them must be present."""
        order = np.argsort(self.times)
        return order[np.searchsorted(self.times, times, sorter=order)]

    def stretches(self, times: np.ndarray) -> Iterator[tuple[slice, slice]]:
        """Return the runs of `times` that this value has, as pairs of slices: of `times`, and of itself."""
        present = np.flatnonzero(np.isin(times, self.times))
        return runs(present, self.positions(times[present]))

    def allocate(self) -> None:
        self.data = self.arena.take(self.shape)

    @property
    def derivative(self) -> Accumulator:
        """The derivative's accumulator, which is allocated on first use."""
        if self._derivative is None:
            self._derivative = Accumulator(self.arena, self.arena.take(self.shape), self.derivative_tally)
        return self._derivative

    def adopt_derivative(self, buffer: Array) -> bool:
        """Use `buffer` for the derivative unless there is one already, and return whether it was used."""
        if self._derivative is not None:
            return False
        self._derivative = Accumulator(self.arena, buffer, self.derivative_tally)
        return True

    def derive_in_place(self) -> None:
        """Let the derivative overwrite the activations, instead of taking a buffer."""
        self._derivative = Accumulator(self.arena, self.data)

    def pass_derivative_to(self, source: "Value") -> None:
        """Hand the derivative's buffer over to `source`, if that has none yet, to be overwritten in place."""
        if self.derivative.data is not self.data and source.adopt_derivative(self.derivative.data):
            self._derivative = None

    def forget(self) -> None:
        """Release the activations but keep the derivative. The backward pass computes them again."""
        self.arena.release(self.data)
        self.data = None

    def release(self) -> None:
        """Give the activations and the derivative back to the arena."""
        self.arena.release(self.data)
        if self._derivative and self._derivative.data is not self.data:
            self.arena.release(self._derivative.data)
        self.data = self._derivative = None
