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
    """A turn is a slice of the node's positions. `turn_starts` tells where one must begin."""

    def __init__(self, node: TimedNode, terms: Sequence[Term], builder: Builder, call: LayerCall) -> None:
        self._call, self._batch = call, builder.batch
        self._terms: list[tuple[Term, Value, np.ndarray]] = []
        self._copies: dict[tuple[int, int], Array] = {}
        self.turn_starts = np.zeros(len(node.times), bool)
        for term in terms:
            source = builder.source(term) if term.node else self._ones(term.dim)
            places = np.full(len(node.times), -1)
            places[term.positions] = source.positions(term.times) if term.node else 0
            self._terms.append((term, source, places))
            self.turn_starts[1:] |= np.where(places[:-1] < 0, places[1:] >= 0, np.diff(places) != 1)
        self.sources = [source for term, source, _ in self._terms if term.node]

    def _ones(self, dim: int) -> Value:
        ones = Value(self._call.arena, "", np.zeros(1, int), self._batch, dim, False)
        ones.data = ones.arena.constant(np.ones(ones.shape).ravel(), self._call.ops.activation_dtype).reshape(
            ones.shape
        )
        return ones

    def _parts(self, turn: slice, columns: slice) -> list[_Part]:
        parts = []
        for term, source, places in self._terms:
            start, stop = max(term.column, columns.start), min(term.column + term.dim, columns.stop)
            if start < stop and (first := int(places[turn.start])) >= 0:
                times, shift = slice(first, first + turn.stop - turn.start), term.source_column - term.column
                place = times, slice(None), slice(start + shift, stop + shift)
                parts.append(
                    _Part(slice(start - columns.start, stop - columns.start), source, place, term.scale)
                )
        return parts

    def _sole_part(self, turn: slice, columns: slice) -> _Part | None:
        parts, whole = self._parts(turn, columns), slice(0, columns.stop - columns.start)
        return parts[0] if len(parts) == 1 and (parts[0].columns, parts[0].scale) == (whole, 1) else None

    def _shape(self, turn: slice, columns: slice) -> tuple[int, int, int]:
        return turn.stop - turn.start, self._batch, columns.stop - columns.start

    def read(self, turn: slice, columns: slice, contiguous: bool = False) -> Array:
        """It stays valid for the backward pass."""
        if part := self._sole_part(turn, columns):
            view = part.source.data[part.place]
            if not contiguous or view.shape[2] == part.source.dim:
                return view
        if (key := (turn.start, columns.start)) not in self._copies:
            call = self._call
            total = Accumulator(
                call.arena, call.scratch(self._shape(turn, columns), call.ops.activation_dtype)
            )
            for own, source, place, scale in self._parts(turn, columns):
                accumulate = total.claim(columns=own)
                call.ops.scaled_copy(rows(total.data)[:, own], rows(source.data[place]), scale, accumulate)
            self._copies[key] = total.finish()
        return self._copies[key]

    def pass_back(self, turn: slice, columns: slice, derivative: Array) -> None:
        for own, source, place, scale in self._parts(turn, columns):
            if source.needs_derivative:
                self._call.ops.scaled_copy(
                    rows(source.derivative.data[place]), rows(derivative)[:, own], scale, True
                )

    @contextmanager
    def derivative(self, turn: slice, columns: slice) -> Iterator[Array]:
        """A matrix to add the derivative of these columns to."""
        if (part := self._sole_part(turn, columns)) and part.source.needs_derivative:
            yield rows(part.source.derivative.data[part.place])
            return
        spare = self._call.arena.take(self._shape(turn, columns))
        self._call.ops.fill(rows(spare), 0.0)
        yield rows(spare)
        self.pass_back(turn, columns, spare)
        self._call.arena.release(spare)
