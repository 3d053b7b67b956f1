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
    """One block of a spliced matrix: its `times`, from `column` on, are `source[source_times]`."""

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

    @staticmethod
    def of(value: Value) -> "Spliced":
        """Return the matrix that is just this value, with no column of ones."""
        length, batch, _ = value.shape
        times = slice(0, length)
        return Spliced(value.arena, [InputView(times, 0, value, times)], length, batch, ones=None)

    def _two_taps(self) -> slice | None:
        """Return the source's times if X is two overlapping stretches of it, earlier first, or else None."""
        if [view.times for view in self.views] != [slice(0, self.length)] * 2:
            return None
        first, second = self.views
        overlap = first.source_times.start < second.source_times.start < first.source_times.stop
        span = slice(first.source_times.start, second.source_times.stop)
        return span if overlap and first.source is second.source else None

    def multiply(self, target: Array, matrix: Array) -> None:
        """Record target = X matrixᵀ."""
        ops = self.arena.ops
        total = Accumulator(self.arena, target)
        bias = None if self.ones is None else matrix[:, self.ones : self.ones + 1]
        if span := self._two_taps():
            first, second = (matrix[:, view.columns].T for view in self.views)
            ops.convolve(rows(target), rows(self.views[0].source.data[span]), (first, second), bias)
            return
        products = [
            (view.times, rows(view.source.data[view.source_times]), matrix[:, view.columns].T)
            for view in self.views
        ]
        if bias is not None:
            total.claim()
            if products and products[0][0] == slice(0, self.length):
                _, x, weights = products.pop(0)
                ops.affine(rows(target), x, weights, bias)
            else:
                ops.set_rows(rows(target), bias)
        for times, x, weights in products:
            ops.gemm(rows(target[times]), x, weights, beta=float(total.claim(times)))
        total.finish()

    def correlate(self, target: Array, left: Array) -> None:
        """Record target = leftᵀ X. Columns that no view covers are left alone."""
        ops = self.arena.ops
        if span := self._two_taps():
            first, second = (target[:, view.columns] for view in self.views)
            ops.correlate((first, second), rows(left), rows(self.views[0].source.data[span]))
        else:
            written_columns = set()
            for view in self.views:
                x = rows(view.source.data[view.source_times])
                beta = 1.0 if view.column in written_columns else 0.0
                ops.gemm(target[:, view.columns], rows(left[view.times]).T, x, beta=beta)
                written_columns.add(view.column)
        if self.ones is not None:
            ops.column_sums(target[:, self.ones : self.ones + 1], rows(left))

    def copied(self) -> Array:
        """Copy X into a new buffer, which the caller owns."""
        width = max(view.columns.stop for view in self.views) if self.ones is None else self.ones + 1
        ops = self.arena.ops
        copy = self.arena.take((self.length, self.batch, width))
        ops.fill(rows(copy), 0.0)
        for view in self.views:
            ops.scaled_copy(
                rows(copy[view.times])[:, view.columns], rows(view.source.data[view.source_times])
            )
        if self.ones is not None:
            ops.fill(rows(copy)[:, self.ones :], 1.0)
        return copy

    def energies(self, total: Array) -> list[tuple[Value, Energy]]:
        """Return the weighted sums of squares that add up to |X|² in `total`, one for each source.

        The first overwrites `total`, and the others add to it.
        """
        uses: dict[Value, np.ndarray] = {}
        for view in self.views:
            uses.setdefault(view.source, np.zeros(len(view.source.times)))[view.source_times] += 1
        ones_energy = 0.0 if self.ones is None else float(self.length * self.batch)
        energies: list[tuple[Value, Energy]] = []
        for source, counts in uses.items():
            start = None if energies else ones_energy
            energies.append((source, Energy(total, self.arena.constant(counts, np.float32), start)))
        return energies

    def propagate_back(self, dy: Array, matrix: Array) -> None:
        """Record the adding of dy times `matrix` to the sources' derivatives."""
        span = self._two_taps()
        if span and self.views[0].source.needs_derivative:
            derivative = self.views[0].source.derivative
            first, second = (matrix[:, view.columns] for view in self.views)
            accumulate = derivative.claim(span)
            self.arena.ops.convolve_back(rows(derivative.data[span]), rows(dy), (first, second), accumulate)
            return
        for view in self.views:
            if view.source.needs_derivative:
                beta = float(view.source.derivative.claim(view.source_times))
                dx = rows(view.source.derivative.data[view.source_times])
                self.arena.ops.gemm(dx, rows(dy[view.times]), matrix[:, view.columns], beta=beta)
