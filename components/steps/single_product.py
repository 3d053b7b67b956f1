"""A TDNN layer whose every product is one GEMM, for devices on which memory is the limit.

A tap is one of the layer's time offsets. The narrow side of the layer is spliced, so each product passes over
the wide side once. Natural gradient's projection of the wide side, the "fused side", is computed as extra
columns of a product that reads that side anyway.
"""

from dataclasses import dataclass

import numpy as np

from components.backends.arguments import Energy, Splicing
from components.matrix.arrays import Array
from components.steps.call import LayerCall, rows
from components.steps.multiply import Multiply
from components.steps.spliced import Spliced
from components.steps.value import Value

_MAX_SURPLUS = 1.5  # of the source's times over the output's, since all are multiplied by every tap


class Taps:
    """The time maps of a layer whose taps all read one source.

    `forward` gives the position in the source that each tap reads for each output, and `backward` the output
    that reads each position in the source.
    """

    def __init__(self, spliced: Spliced, interleaved: bool) -> None:
        self.source = spliced.views[0].source
        self.count = 1 + max(view.column for view in spliced.views) // self.source.dim
        reads = np.full((self.count, spliced.length), -1)
        readers = np.full((self.count, len(self.source.times)), -1)
        for view in spliced.views:
            tap = view.column // self.source.dim
            reads[tap, view.times] = np.r_[view.source_times]
            readers[tap, view.source_times] = np.r_[view.times]
        arena = spliced.arena
        self.forward = Splicing(arena.constant(reads.ravel()).reshape(reads.shape), interleaved)
        self.backward = Splicing(arena.constant(readers.ravel()).reshape(readers.shape), interleaved)


class NarrowInput(Multiply):
    """A layer whose input is copied into one spliced matrix, with a column of ones for any bias."""

    def __init__(self, output: Value, spliced: Spliced, measured: Spliced, call: LayerCall) -> None:
        super().__init__(output, spliced, measured, call)
        self.taps = Taps(spliced, interleaved=False)
        self.has_bias = spliced.ones is not None
        self.tap_columns = self.taps.count * self.taps.source.dim
        width = call.parameters.shape[1]
        self.copy = Value(self.arena, "", output.times, spliced.batch, width, needs_derivative=False)
        self.spliced = Spliced.of(self.copy)
        if self.input_side and measured is spliced:
            self.input_side.spliced = self.spliced
        can_fuse = self.taps.source.needs_derivative and not self.is_starting
        self.fused_side = self.output_side if can_fuse else None

    def make_operands(self) -> None:
        super().make_operands()
        self.backward_weights = self.weights[:, : self.tap_columns]
        if self.fused_side:
            basis = self.fused_side.preconditioner.padded_basis[:, : self.output.dim]
            self.backward_weights = self.operand(self.call.parameters[:, : self.tap_columns].T, basis).T
            self.fused_side.basis = self.backward_weights[:, self.tap_columns :].T

    def forward(self) -> None:
        self.copy.data = self.call.scratch(self.copy.shape, self.ops.activation_dtype)
        self.ops.splice(self.copy.data, self.taps.source.data, self.taps.forward, self.has_bias)
        super().forward()

    def differentiate(self, dy: Array) -> None:
        super().differentiate(dy)
        source = self.taps.source
        if not source.needs_derivative:
            return
        by_tap = self.arena.take((*dy.shape[:2], self.backward_weights.shape[1]))
        self.ops.gemm(rows(by_tap), rows(dy), self.backward_weights)
        accumulate = source.derivative.claim()
        energy = source.derivative_tally.take()
        self.ops.unsplice(source.derivative.data, by_tap, self.taps.backward, accumulate, energy)
        if self.fused_side:
            self.fused_side.projection = by_tap[:, :, self.tap_columns :]
        else:
            self.arena.release(by_tap)


@dataclass(frozen=True)
class _Interleaved(Spliced):
    """A spliced matrix whose products are taken on its one source, with the taps side by side.

    A weight matrix with no bias can be viewed, without a copy, as one with a row for each output and tap.
    """

    taps: Taps

    def by_tap(self, matrix: Array) -> Array:
        """View a matrix as one with a row for each output and tap."""
        return matrix.reshape(-1, self.taps.source.dim)

    def _take(self, dim: int) -> Array:
        return self.arena.take((*self.taps.source.shape[:2], self.taps.count * dim))

    def multiply_each(self, targets: list[Array], matrix: Array, energy: Energy | None = None) -> None:
        """Record X matrixᵀ, with its columns shared out among the targets. `energy` is the first target's."""
        ops = self.arena.ops
        products = self._take(len(matrix))
        ops.gemm(rows(products), rows(self.taps.source.data), self.by_tap(matrix).T)
        first = 0
        for target in targets:
            last = first + self.taps.count * target.shape[2]
            ops.unsplice(
                target,
                products[:, :, first:last],
                self.taps.forward,
                accumulate=False,
                energy=energy if first == 0 else None,
            )
            first = last
        self.arena.release(products)

    def multiply(self, target: Array, matrix: Array) -> None:
        self.multiply_each([target], matrix)

    def spread(self, left: Array) -> Array:
        """Splice `left` at the source's times, into a buffer that the caller releases."""
        spread = self._take(left.shape[2])
        self.arena.ops.splice(spread, left, self.taps.backward, ones=False)
        return spread

    def correlate_spread(self, target: Array, spread: Array) -> None:
        """Record target = leftᵀ X, given what `spread` returned for `left`."""
        self.arena.ops.gemm(self.by_tap(target), rows(spread).T, rows(self.taps.source.data))

    def correlate(self, target: Array, left: Array) -> None:
        spread = self.spread(left)
        self.correlate_spread(target, spread)
        self.arena.release(spread)


class NarrowOutput(Multiply):
    """A layer whose taps each multiply every time of the input. The results are shifted and summed."""

    spliced: _Interleaved

    def __init__(self, output: Value, spliced: Spliced, measured: Spliced, call: LayerCall) -> None:
        interleaved = _Interleaved(**vars(spliced), taps=Taps(spliced, interleaved=True))
        super().__init__(output, interleaved, interleaved if measured is spliced else measured, call)
        self.fused_side = self.input_side if measured is spliced and not self.is_starting else None

    def make_operands(self) -> None:
        parts = [self.call.parameters]
        if self.fused_side:
            parts.append(self.fused_side.preconditioner.padded_basis)
        self.forward_weights = self.operand(*parts)
        self.weights = self.forward_weights[: self.output.dim]
        if self.fused_side:
            self.fused_side.basis = self.forward_weights[self.output.dim :]

    def forward(self) -> None:
        targets = [self.output.data]
        if self.fused_side:
            self.fused_side.projection = self.arena.take((*self.output.shape[:2], len(self.fused_side.basis)))
            targets.append(self.fused_side.projection)
        self.spliced.multiply_each(targets, self.forward_weights, self.output.tally.take())

    def differentiate(self, dy: Array) -> None:
        spread = self.spliced.spread(dy)
        source = self.spliced.taps.source
        if self.call.gradient is not None:
            self.spliced.correlate_spread(self.call.gradient, spread)
        if source.needs_derivative:
            beta = float(source.derivative.claim())
            self.ops.gemm(
                rows(source.derivative.data), rows(spread), self.spliced.by_tap(self.weights), beta=beta
            )
        self.arena.release(spread)


def _is_worth_splicing(spliced: Spliced) -> bool:
    """Return whether there is one source, no tap reads a time twice, and there are several taps or a bias."""
    views = spliced.views
    if len({view.source for view in views}) != 1:
        return False
    reads = [(view.column, time) for view in views for time in np.r_[view.source_times]]
    if len(set(reads)) != len(reads):
        return False
    return len({view.column for view in views}) > 1 or spliced.ones is not None


def multiply_step(output: Value, spliced: Spliced, measured: Spliced, call: LayerCall) -> Multiply:
    """Return the step for an affine or TDNN layer, in the form that suits its shape and the device."""
    if call.ops.splices and _is_worth_splicing(spliced):
        source = spliced.views[0].source
        if source.dim <= output.dim:
            return NarrowInput(output, spliced, measured, call)
        tap_count = len({view.column for view in spliced.views})
        has_only_taps = call.parameters.shape[1] == tap_count * source.dim  # no bias, and no padding
        if has_only_taps and len(source.times) <= _MAX_SURPLUS * spliced.length:
            return NarrowOutput(output, spliced, measured, call)
    return Multiply(output, spliced, measured, call)
