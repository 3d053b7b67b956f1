"""A matrix that is made of views of activations, so that splicing frames needs no copy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from components.backends.arena import Arena
from components.backends.arguments import Energy
from components.matrix.arrays import Array
from components.steps.call import rows
from components.steps.value import Accumulator, Value


@dataclass(frozen=True)
class InputView:
    """The times `times` and the columns from `column` of a spliced matrix are `source[source_times]`."""

    times: slice
    column: int
    source: Value
    source_times: slice

    @property
    def columns(self) -> slice:
        return slice(self.column, self.column + self.source.dim)


@dataclass(frozen=True)
class Spliced:
    """A matrix X that exists only as views of other arrays. What no view covers is zero."""

    arena: Arena
    views: Sequence[InputView]
    length: int  # in times
    batch: int
    ones: int | None  # the column that is all ones, for the bias

    def _two_taps(self) -> slice | None:
        """The times of the source, if X is just two overlapping stretches of it, the earlier first."""
        if [view.times for view in self.views] != [slice(0, self.length)] * 2:
            return None
        first, second = self.views
        overlap = first.source_times.start < second.source_times.start < first.source_times.stop
        span = slice(first.source_times.start, second.source_times.stop)
        return span if overlap and first.source is second.source else None

    def multiply(self, target: Array, matrix: Array) -> None:
        """target = X matrixᵀ."""
        ops, total = self.arena.ops, Accumulator(self.arena, target)
        bias = None if self.ones is None else matrix[:, self.ones : self.ones + 1]
        if span := self._two_taps():
            first, second = (matrix[:, view.columns].T for view in self.views)
            return ops.convolve(rows(target), rows(self.views[0].source.data[span]), (first, second), bias)
        products = [
            (view.times, rows(view.source.data[view.source_times]), matrix[:, view.columns].T)
            for view in self.views
        ]
        if bias is not None:
            total.claim()
            if products and products[0][0] == slice(0, self.length):
                ops.affine(rows(target), *products.pop(0)[1:], bias)
            else:
                ops.set_rows(rows(target), bias)
        for times, x, weights in products:
            ops.gemm(rows(target[times]), x, weights, beta=float(total.claim(times)))
        total.finish()

    def correlate(self, target: Array, left: Array) -> None:
        """target = leftᵀ X. Columns that no view covers are left alone."""
        ops, written = self.arena.ops, set()
        if span := self._two_taps():
            first, second = (target[:, view.columns] for view in self.views)
            ops.correlate((first, second), rows(left), rows(self.views[0].source.data[span]))
        for view in () if span else self.views:
            x = rows(view.source.data[view.source_times])
            beta = float(view.column in written)
            ops.gemm(target[:, view.columns], rows(left[view.times]).T, x, beta=beta)
            written.add(view.column)
        if self.ones is not None:
            ops.column_sums(target[:, self.ones : self.ones + 1], rows(left))

    def copied(self) -> Array:
        """X itself, in a buffer that the caller owns."""
        width = max(view.columns.stop for view in self.views) if self.ones is None else self.ones + 1
        ops, copy = self.arena.ops, self.arena.take((self.length, self.batch, width))
        ops.fill(rows(copy), 0.0)
        for view in self.views:
            ops.scaled_copy(
                rows(copy[view.times])[:, view.columns], rows(view.source.data[view.source_times])
            )
        if self.ones is not None:
            ops.fill(rows(copy)[:, self.ones :], 1.0)
        return copy

    def energies(self, total: Array) -> list[tuple[Value, Energy]]:
        """What adds up to |X|², with each source once, however many views overlap in it."""
        uses: dict[Value, np.ndarray] = {}
        for view in self.views:
            uses.setdefault(view.source, np.zeros(len(view.source.times)))[view.source_times] += 1
        ones = float(self.ones is not None) * self.length * self.batch
        return [
            (source, Energy(total, self.arena.constant(counts, np.float32), None if index else ones))
            for index, (source, counts) in enumerate(uses.items())
        ]

    def propagate_back(self, dy: Array, matrix: Array) -> None:
        """Add dy matrix to the sources' derivatives."""
        if (span := self._two_taps()) and (source := self.views[0].source).needs_derivative:
            first, second = (matrix[:, view.columns] for view in self.views)
            accumulate, dx = source.derivative.claim(span), rows(source.derivative.data[span])
            return self.arena.ops.convolve_back(dx, rows(dy), (first, second), accumulate)
        for view in self.views:
            if view.source.needs_derivative:
                beta = float(view.source.derivative.claim(view.source_times))
                dx = rows(view.source.derivative.data[view.source_times])
                self.arena.ops.gemm(dx, rows(dy[view.times]), matrix[:, view.columns], beta=beta)
