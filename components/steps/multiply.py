"""The step of an affine or TDNN layer: its three products, and what natural gradient measures of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from components.backends.arguments import Energy
from components.backends.natural_gradient import Preconditioner
from components.matrix.arrays import Array
from components.steps.call import LayerCall, rows
from components.steps.spliced import InputView, Spliced
from components.steps.step import Step
from components.steps.value import Value


@dataclass
class Side:
    """One of natural gradient's two sides, in one program."""

    preconditioner: Preconditioner
    spliced: Spliced  # X
    energies: list[tuple[Value, Energy]]
    basis: Array = None  # W, in the activations' type
    along: Array = None  # H = X Wᵀ


class Multiply(Step):
    """`measured` is the input as natural gradient sees it."""

    backward_reads_output = False

    def __init__(self, output: Value, spliced: Spliced, measured: Spliced, call: LayerCall) -> None:
        super().__init__(output, [view.source for view in spliced.views], [call])
        self.spliced, self.call, self.plan = spliced, call, call.preconditioning
        self._read = spliced  # a subclass may put another in the place of `spliced`
        self.weights: Array = None  # in the activations' type
        self._copies: list[tuple[Array, Array]] = []
        self._derivative = Value(self.arena, "", output.times, *output.shape[1:], needs_derivative=False)
        self._derivative.tally, times = output.derivative_tally, slice(0, len(output.times))
        outputs = Spliced(self.arena, [InputView(times, 0, self._derivative, times)], *output.shape[:2], None)
        self.input_side, self.output_side = self._side(0, measured), self._side(1, outputs)
        if self.plan:
            call.measured_rows = measured.length * measured.batch

    def _side(self, index: int, spliced: Spliced) -> Side | None:
        if not self.plan or not (preconditioner := self.plan.sides[index]):
            return None
        energies = spliced.energies(preconditioner.energy)
        for source, energy in energies[:1]:  # the others add to it, so they must come later
            source.tally.ask(energy)
        return Side(preconditioner, spliced, energies)

    @property
    def is_starting(self) -> bool:
        """The bases then change in the middle of the step."""
        return bool(self.plan and self.plan.starting)

    def operand(self, *parts: Array) -> Array:
        """The parts one above another, in the activations' type."""
        if len(parts) == 1 and parts[0].dtype == self.ops.activation_dtype:
            return parts[0]
        joined = self.call.scratch((sum(map(len, parts)), parts[0].shape[1]), self.ops.activation_dtype)
        top = 0
        for part in parts:
            self._copies.append((joined[top : top + len(part)], part))
            top += len(part)
        return joined

    def make_operands(self) -> None:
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
        if self.call.witnessed is not None:
            self.ops.scaled_copy(rows(kept := self.arena.take(dy.shape)), rows(dy))
            self.call.witnessed.append((self._read.copied(), kept))
        self.differentiate(dy)
        for side in filter(None, (self.input_side, self.output_side)):
            self._measure(side)

    def differentiate(self, dy: Array) -> None:
        if self.call.gradient is not None:
            self.spliced.correlate(self.call.gradient, dy)
        self.spliced.propagate_back(dy, self.weights)

    def _measure(self, side: Side) -> None:
        """H is never released, since the update takes its Gram matrix."""
        estimate, spliced, count = side.preconditioner, side.spliced, self.call.measured_rows
        for source, energy in side.energies:
            if source.tally.taken is not energy:
                self.ops.sum_squares(energy, source.data)
        if side.along is None:
            side.along = self.arena.take((spliced.length, spliced.batch, len(estimate.padded_basis)))
            for _ in range(self.is_starting * (3 if count > estimate.rank else 1)):
                spliced.multiply(side.along, self.call.operand(estimate.padded_basis))
                spliced.correlate(estimate.padded_product, side.along)
                self.ops.refresh([(estimate, count)])
            basis = self.call.operand(estimate.padded_basis) if self.is_starting else side.basis
            spliced.multiply(side.along, basis)
        self.call.projections.append((estimate.gram, rows(side.along)[:, : estimate.rank]))
        if self.plan and self.plan.refreshing:
            spliced.correlate(estimate.padded_product, side.along)


def record_matrix_gradient(call: LayerCall, x: Array, dy: Array) -> None:
    """For y = x parametersᵀ, where the product itself is not a step: its gradient, and what is measured."""
    (length, batch, _), times = x.shape, slice(0, len(x))
    source, output = (
        Value(call.arena, "", np.arange(length), batch, each.shape[2], False) for each in (x, dy)
    )
    source.data = x
    spliced = Spliced(call.arena, [InputView(times, 0, source, times)], length, batch, None)
    step = Multiply(output, spliced, spliced, call)
    if copies := step.copies():
        call.ops.copy_all(copies)
    step.backward(dy)
