"""The step of an affine or TDNN layer: its three products, and what natural gradient measures of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from components.backends.arguments import Energy
from components.backends.natural_gradient import Preconditioner
from components.matrix.arrays import Array
from components.steps.call import LayerCall, Preconditioning, rows
from components.steps.spliced import Spliced
from components.steps.step import Step
from components.steps.value import Value


@dataclass
class Side:
    """What natural gradient measures of a layer's input or of its output's derivative, in one program."""

    preconditioner: Preconditioner
    spliced: Spliced  # X
    energies: list[tuple[Value, Energy]]
    basis: Array = None  # W, in the activations' type
    projection: Array = None  # H = X Wᵀ


class Multiply(Step):
    """The step output = X parametersᵀ, where X is the matrix `spliced`.

    `measured` is X as natural gradient sees it, which may have other times.
    """

    backward_reads_output = False

    def __init__(self, output: Value, spliced: Spliced, measured: Spliced, call: LayerCall) -> None:
        super().__init__(output, [view.source for view in spliced.views], [call])
        self.spliced = spliced
        self.call = call
        self.preconditioning = call.preconditioning
        self._original_input = spliced  # a subclass may replace `self.spliced` with a copy
        self.weights: Array = None  # in the activations' type
        self._copies: list[tuple[Array, Array]] = []
        # The output's derivative as a value, so that natural gradient measures both sides alike.
        self._derivative = Value(self.arena, "", output.times, *output.shape[1:], needs_derivative=False)
        self._derivative.tally = output.derivative_tally
        self.input_side = self._side(0, measured)
        self.output_side = self._side(1, Spliced.of(self._derivative))
        if self.preconditioning:
            call.measured_rows = measured.length * measured.batch

    def _side(self, index: int, spliced: Spliced) -> Side | None:
        """Return the input side (index 0) or the output side (1), or None if it is not preconditioned."""
        preconditioner = self.preconditioning.sides[index] if self.preconditioning else None
        if not preconditioner:
            return None
        energies = spliced.energies(preconditioner.energy)
        if energies:  # only the first may be summed early, since the others add to it
            source, energy = energies[0]
            source.tally.ask(energy)
        return Side(preconditioner, spliced, energies)

    @property
    def is_starting(self) -> bool:
        """Whether the estimates are first fitted to this minibatch, so that their bases change mid-step."""
        return bool(self.preconditioning and self.preconditioning.starting)

    def operand(self, *parts: Array) -> Array:
        """Return the parts stacked by rows, in the activations' type. `copies` lists what fills it."""
        if len(parts) == 1 and parts[0].dtype == self.ops.activation_dtype:
            return parts[0]
        joined = self.call.scratch((sum(map(len, parts)), parts[0].shape[1]), self.ops.activation_dtype)
        top = 0
        for part in parts:
            self._copies.append((joined[top : top + len(part)], part))
            top += len(part)
        return joined

    def make_operands(self) -> None:
        """Set the weights, and anything else that the products take, in the activations' type."""
        self.weights = self.operand(self.call.parameters)

    def copies(self) -> Sequence[tuple[Array, Array]]:
        self.make_operands()
        for side in (self.input_side, self.output_side):
            if side and side.basis is None and not self.is_starting:
                side.basis = self.operand(side.preconditioner.padded_basis)
        return self._copies

    def forward(self) -> None:
        self.spliced.multiply(self.output.data, self.weights)

    def backward(self, dy: Array) -> None:
        self._derivative.data = dy
        if self.call.shared_samples is not None:
            dy_copy = self.arena.take(dy.shape)
            self.ops.scaled_copy(rows(dy_copy), rows(dy))
            self.call.shared_samples.append((self._original_input.copied(), dy_copy))
        self.differentiate(dy)
        for side in (self.input_side, self.output_side):
            if side:
                self._measure(side)

    def differentiate(self, dy: Array) -> None:
        """Record the gradient of the parameters and the derivative of the input."""
        if self.call.gradient is not None:
            self.spliced.correlate(self.call.gradient, dy)
        self.spliced.propagate_back(dy, self.weights)

    def _measure(self, side: Side) -> None:
        """Record what natural gradient needs of one side: |X|², H, and on a step that refreshes HᵀX."""
        assert self.preconditioning
        estimate = side.preconditioner
        for source, energy in side.energies:
            if source.tally.taken is not energy:
                self.ops.sum_squares(energy, source.data)
        if side.projection is None:  # otherwise it came with another product
            self._project(side, self.preconditioning)
        self.call.projections.append((estimate.gram, rows(side.projection)[:, : estimate.rank]))
        if self.preconditioning.refreshing:
            side.spliced.correlate(estimate.padded_product, side.projection)

    def _project(self, side: Side, preconditioning: Preconditioning) -> None:
        """Record H = X Wᵀ. Its buffer is never released, since the update takes its Gram matrix."""
        estimate = side.preconditioner
        spliced = side.spliced
        row_count = self.call.measured_rows
        side.projection = self.arena.take((spliced.length, spliced.batch, len(estimate.padded_basis)))
        for _ in range(preconditioning.initial_refreshes(row_count, estimate.rank)):
            spliced.multiply(side.projection, self.call.operand(estimate.padded_basis))
            spliced.correlate(estimate.padded_product, side.projection)
            self.ops.refresh([(estimate, row_count)])
        basis = self.call.operand(estimate.padded_basis) if self.is_starting else side.basis
        spliced.multiply(side.projection, basis)


def record_matrix_gradient(call: LayerCall, x: Array, dy: Array) -> None:
    """Record the gradient of y = x parametersᵀ, and what natural gradient measures of it.

    This is for a layer whose forward product is not a `Multiply` step.
    """
    length, batch, input_dim = x.shape
    source = Value(call.arena, "", np.arange(length), batch, input_dim, needs_derivative=False)
    output = Value(call.arena, "", np.arange(length), batch, dy.shape[2], needs_derivative=False)
    source.data = x
    spliced = Spliced.of(source)
    step = Multiply(output, spliced, spliced, call)
    if copies := step.copies():
        call.ops.copy_all(copies)
    step.backward(dy)
