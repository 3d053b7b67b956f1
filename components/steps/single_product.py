"""A TDNN layer whose every product is one GEMM, for devices on which memory is the limit.

The narrow side of the layer is spliced, so each product passes over the wide side once. Natural gradient's
projection of the wide side rides along, as more columns of a product that reads it anyway.
"""

from dataclasses import dataclass

import numpy as np

from components.backends.arguments import Energy, Splicing
from components.matrix.arrays import Array
from components.steps.call import LayerCall, rows
from components.steps.multiply import Multiply
from components.steps.spliced import InputView, Spliced
from components.steps.value import Value

_MAX_SURPLUS = 1.5  # of the source's times over the output's, since all are multiplied by every tap


class Taps:
    """Which time of the one source each tap reads, and the reverse."""

    def __init__(self, spliced: Spliced, interleaved: bool) -> None:
        self.source = source = spliced.views[0].source
        self.count = 1 + max(view.column for view in spliced.views) // source.dim
        read, readers = (np.full((self.count, size), -1) for size in (spliced.length, len(source.times)))
        for view in spliced.views:
            read[view.column // source.dim, view.times] = np.r_[view.source_times]
            readers[view.column // source.dim, view.source_times] = np.r_[view.times]
        self.onward, self.back = (
            Splicing(spliced.arena.constant(each.ravel()).reshape(each.shape), interleaved)
            for each in (read, readers)
        )


class NarrowInput(Multiply):
    """The input is spliced, with a column of ones for the bias."""

    def __init__(self, output: Value, spliced: Spliced, measured: Spliced, call: LayerCall) -> None:
        super().__init__(output, spliced, measured, call)
        self.taps, self.ones = Taps(spliced, interleaved=False), spliced.ones is not None
        self.copy = Value(self.arena, "", output.times, spliced.batch, call.parameters.shape[1], False)
        times = slice(0, spliced.length)
        self.spliced = Spliced(self.arena, [InputView(times, 0, self.copy, times)], *output.shape[:2], None)
        if self.input_side and measured is spliced:
            self.input_side.spliced = self.spliced
        self.rider = self.output_side if self.taps.source.needs_derivative and not self.is_starting else None
        self.columns = self.taps.count * self.taps.source.dim

    def make_operands(self) -> None:
        super().make_operands()
        self.back = self.weights[:, : self.columns]
        if self.rider:
            basis = self.rider.preconditioner.padded_basis[:, : self.output.dim]
            parts = self.call.parameters[:, : self.columns].T, basis
            self.back = self.operand(*parts).T
            self.rider.basis = self.back[:, self.columns :].T

    def forward(self) -> None:
        self.copy.data = self.call.scratch(self.copy.shape, self.ops.activation_dtype)
        self.ops.splice(self.copy.data, self.taps.source.data, self.taps.onward, self.ones)
        super().forward()

    def differentiate(self, dy: Array) -> None:
        super().differentiate(dy)
        if (source := self.taps.source).needs_derivative:
            by_tap = self.arena.take((*dy.shape[:2], self.back.shape[1]))
            self.ops.gemm(rows(by_tap), rows(dy), self.back)
            accumulate = source.derivative.claim()
            self.ops.unsplice(
                source.derivative.data, by_tap, self.taps.back, accumulate, source.derivative_tally.take()
            )
            if self.rider:
                self.rider.along = by_tap[:, :, self.columns :]
            else:
                self.arena.release(by_tap)


@dataclass(frozen=True)
class _Interleaved(Spliced):
    """A matrix with no bias is also one with a row for each output and tap, and no copy is needed."""

    taps: Taps

    def by_tap(self, matrix: Array) -> Array:
        return matrix.reshape(-1, self.taps.source.dim)

    def _take(self, dim: int) -> Array:
        return self.arena.take((*self.taps.source.shape[:2], self.taps.count * dim))

    def multiply_each(self, targets: list[Array], matrix: Array, energy: Energy | None = None) -> None:
        """The targets share out the rows of `matrix`. The energy is the first one's."""
        ops, products, first = self.arena.ops, self._take(len(matrix)), 0
        ops.gemm(rows(products), rows(self.taps.source.data), self.by_tap(matrix).T)
        for target in targets:
            last = first + self.taps.count * target.shape[2]
            ops.unsplice(
                target, products[:, :, first:last], self.taps.onward, False, None if first else energy
            )
            first = last
        self.arena.release(products)

    def multiply(self, target: Array, matrix: Array) -> None:
        self.multiply_each([target], matrix)

    def spread(self, left: Array) -> Array:
        """`left` at the source's times. The caller releases it."""
        spread = self._take(left.shape[2])
        self.arena.ops.splice(spread, left, self.taps.back, False)
        return spread

    def correlate_spread(self, target: Array, spread: Array) -> None:
        self.arena.ops.gemm(self.by_tap(target), rows(spread).T, rows(self.taps.source.data))

    def correlate(self, target: Array, left: Array) -> None:
        self.correlate_spread(target, spread := self.spread(left))
        self.arena.release(spread)


class NarrowOutput(Multiply):
    """Each tap multiplies every time of the input, and the results are shifted and summed."""

    spliced: _Interleaved

    def __init__(self, output: Value, spliced: Spliced, measured: Spliced, call: LayerCall) -> None:
        own = _Interleaved(**vars(spliced), taps=Taps(spliced, interleaved=True))
        super().__init__(output, own, own if measured is spliced else measured, call)
        self.rider = self.input_side if measured is spliced and not self.is_starting else None

    def make_operands(self) -> None:
        riding = [self.rider.preconditioner.padded_basis] if self.rider else []
        self.onward = self.operand(self.call.parameters, *riding)
        self.weights = self.onward[: self.output.dim]
        if self.rider:
            self.rider.basis = self.onward[self.output.dim :]

    def forward(self) -> None:
        targets = [self.output.data]
        if self.rider:
            self.rider.along = self.arena.take((*self.output.shape[:2], len(self.rider.basis)))
            targets.append(self.rider.along)
        self.spliced.multiply_each(targets, self.onward, self.output.tally.take())

    def differentiate(self, dy: Array) -> None:
        spread, source = self.spliced.spread(dy), self.spliced.taps.source
        if self.call.gradient is not None:
            self.spliced.correlate_spread(self.call.gradient, spread)
        if source.needs_derivative:
            beta = float(source.derivative.claim())
            self.ops.gemm(
                rows(source.derivative.data), rows(spread), self.spliced.by_tap(self.weights), beta=beta
            )
        self.arena.release(spread)


def multiply_step(output: Value, spliced: Spliced, measured: Spliced, call: LayerCall) -> Multiply:
    """The form of the layer that suits its shape and the device."""
    kind, views = Multiply, spliced.views
    if call.ops.splices and len({view.source for view in views}) == 1:
        source, columns = views[0].source, {view.column for view in views}
        read = [(view.column, time) for view in views for time in np.r_[view.source_times]]
        if len(set(read)) == len(read) and (len(columns) > 1 or spliced.ones is not None):
            if source.dim <= output.dim:
                kind = NarrowInput
            elif (
                call.parameters.shape[1] == len(columns) * source.dim
                and len(source.times) <= _MAX_SURPLUS * spliced.length
            ):
                kind = NarrowOutput
    return kind(output, spliced, measured, call)
