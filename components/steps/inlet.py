"""A node's input as a loop reads it: a few times at once, and in place where that can be done."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from components.matrix.arrays import Array
from components.steps.builder import Builder
from components.steps.call import LayerCall, rows
from components.steps.term import Term
from components.steps.value import Accumulator, Value
from components.steps.wiring import TimedNode


class _Part(NamedTuple):
    """The `columns` of what is read gain `scale` times source[place]."""

    columns: slice
    source: Value
    place: tuple[slice, slice, slice]
    scale: float


class Inlet:
    """Reads a node's input, and adds to its derivative, one turn of a loop at a time.

    A turn is a slice of the node's positions. `turn_starts` marks the positions at which a new turn must
    begin, because what some term reads is not contiguous there.
    """

    def __init__(self, node: TimedNode, terms: Sequence[Term], builder: Builder, call: LayerCall) -> None:
        self._call = call
        self._batch = builder.batch
        self._terms: list[tuple[Term, Value, np.ndarray]] = []
        self._copies: dict[tuple[int, int], Array] = {}
        self.turn_starts = np.zeros(len(node.times), bool)
        for term in terms:
            source = builder.source(term) if term.node else self._ones(term.dim)
            # For each of the node's positions, the one that it reads in the source, or -1 for none.
            positions = np.full(len(node.times), -1)
            positions[term.positions] = source.positions(term.times) if term.node else 0
            self._terms.append((term, source, positions))
            self.turn_starts[1:] |= np.where(positions[:-1] < 0, positions[1:] >= 0, np.diff(positions) != 1)
        self.sources = [source for term, source, _ in self._terms if term.node]

    def _ones(self, dim: int) -> Value:
        arena = self._call.arena
        ones = Value(arena, "", np.zeros(1, int), self._batch, dim, needs_derivative=False)
        flat = arena.constant(np.ones(self._batch * dim), self._call.ops.activation_dtype)
        ones.data = flat.reshape(ones.shape)
        return ones

    def _parts(self, turn: slice, columns: slice) -> list[_Part]:
        """Return what each term adds to these columns in this turn."""
        parts = []
        for term, source, positions in self._terms:
            start = max(term.column, columns.start)
            stop = min(term.column + term.dim, columns.stop)
            first = int(positions[turn.start])
            if start >= stop or first < 0:
                continue
            source_times = slice(first, first + turn.stop - turn.start)
            shift = term.source_column - term.column
            place = source_times, slice(None), slice(start + shift, stop + shift)
            parts.append(_Part(slice(start - columns.start, stop - columns.start), source, place, term.scale))
        return parts

    def _sole_part(self, turn: slice, columns: slice) -> _Part | None:
        """Return the one unscaled part that fills these columns, or None if they must be summed."""
        parts = self._parts(turn, columns)
        whole = slice(0, columns.stop - columns.start)
        if len(parts) == 1 and parts[0].columns == whole and parts[0].scale == 1:
            return parts[0]
        return None

    def _shape(self, turn: slice, columns: slice) -> tuple[int, int, int]:
        return turn.stop - turn.start, self._batch, columns.stop - columns.start

    def read(self, turn: slice, columns: slice, contiguous: bool = False) -> Array:
        """Return these columns of the input in this turn, as an array that lasts for the backward pass."""
        if part := self._sole_part(turn, columns):
            view = part.source.data[part.place]
            if not contiguous or view.shape[2] == part.source.dim:
                return view
        key = turn.start, columns.start
        if key not in self._copies:
            self._copies[key] = self._sum_parts(turn, columns)
        return self._copies[key]

    def _sum_parts(self, turn: slice, columns: slice) -> Array:
        ops = self._call.ops
        buffer = self._call.scratch(self._shape(turn, columns), ops.activation_dtype)
        total = Accumulator(self._call.arena, buffer)
        for part in self._parts(turn, columns):
            accumulate = total.claim(columns=part.columns)
            source = rows(part.source.data[part.place])
            ops.scaled_copy(rows(buffer)[:, part.columns], source, part.scale, accumulate)
        return total.finish()

    def pass_back(self, turn: slice, columns: slice, derivative: Array) -> None:
        """Add the derivative of these columns to the derivatives of the values that they were read from."""
        for part in self._parts(turn, columns):
            if part.source.needs_derivative:
                target = rows(part.source.derivative.data[part.place])
                source = rows(derivative)[:, part.columns]
                self._call.ops.scaled_copy(target, source, part.scale, accumulate=True)

    @contextmanager
    def derivative(self, turn: slice, columns: slice) -> Iterator[Array]:
        """Yield a matrix to add the derivative of these columns to. It is passed back on exit."""
        part = self._sole_part(turn, columns)
        if part and part.source.needs_derivative:
            yield rows(part.source.derivative.data[part.place])
            return
        spare = self._call.arena.take(self._shape(turn, columns))
        self._call.ops.fill(rows(spare), 0.0)
        yield rows(spare)
        self.pass_back(turn, columns, spare)
        self._call.arena.release(spare)
