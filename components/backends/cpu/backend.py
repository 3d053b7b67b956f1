"""The CPU backend's layers and update.

Each method converts its arguments and allocates its scratch once, when the operation is recorded.
"""

from collections.abc import Sequence

import numpy as np

from components.backends.arguments import (
    Activation,
    ActivationKind,
    Cells,
    Control,
    Normalization,
    TimeMap,
    Truncation,
    UpdateTable,
    Workspace,
    layout,
)
from components.backends.chain_arguments import ChainProblem
from components.backends.cpu.chain.forward_backward import record_chain
from components.backends.cpu.kernels import activations, copies, normalize, pooling, recurrent, update
from components.backends.cpu.kernels.refresh import record_refresh
from components.backends.cpu.products.processor import Unit
from components.backends.cpu.sweeps import Sweeps, by_time
from components.backends.cpu.values import for_kernel, span
from components.backends.natural_gradient import PreconditionedGradient, Preconditioner
from components.matrix.arrays import Array

_NO_STATISTICS = np.zeros(0)


def _rows(activations: Array) -> Array:
    return for_kernel(activations).reshape(-1, activations.shape[-1], copy=False)


def _control(controls: Array, slot: Control) -> Array:
    """Return a view of one slot, so that a kernel reads its current value at each step."""
    return controls[slot : slot + 1]


def _bypass(norm: Normalization, x: Array, times: slice) -> tuple:
    """Return a kernel's three arguments for the bypass at these times. They are empty if there is none."""
    if norm.bypass:
        return norm.bypass.source, norm.bypass.positions[times], float(norm.bypass.scale)
    return np.zeros((0, 0, 0), x.dtype), np.zeros(0, np.int32), 0.0


class CpuBackend(Sweeps):
    """Overrides the reference's operations with Numba kernels. `unit` says what multiplies matrices."""

    @property
    def name(self) -> str:  # type: ignore[override]
        return "cpu" if self.unit is Unit.FLOATS else f"cpu-bf16-{self.unit.name.lower()}"

    def fill(self, target: Array, value: float) -> None:
        self.emit(for_kernel(target).fill, for_kernel(np.array(value, target.dtype)))

    def scaled_copy(self, target: Array, source: Array, scale: float = 1.0, accumulate: bool = False) -> None:
        self.emit(copies.scaled_copy, *span(target), *span(source), *target.shape, float(scale), accumulate)

    def copy_all(self, pairs: Sequence[tuple[Array, Array]]) -> None:
        for target, source in pairs:
            if layout(source)[0]:
                self.emit(copies.copy_transposed, *span(target), *span(source.T), *target.shape)
            else:
                self.scaled_copy(target, source)

    def copy_times(
        self, target: Array, source: Array, times: TimeMap, scale: float, accumulate: bool
    ) -> None:
        indexes = times.targets, times.starts, times.sources
        views = *span(target), *span(source), *target.shape[1:]
        self.emit(copies.copy_times, *views, *indexes, float(scale), accumulate)

    def set_rows(self, target: Array, column: Array) -> None:
        self.emit(copies.set_rows, *span(target), *target.shape, *span(column))

    def activation_forward(self, activation: Activation, x: Array, y: Array) -> None:
        statistics = _NO_STATISTICS if activation.statistics is None else activation.statistics
        sums = np.empty(2 * x.shape[-1])
        kind = int(activation.kind)
        scratch = activations.new_scratch(x.shape[-1])
        self.emit(activations.activation_forward, kind, _rows(x), _rows(y), statistics, sums, scratch)

    def activation_backward(self, activation: Activation, y: Array, dy: Array, dx: Array) -> None:
        repair = self.zeros(y.shape[-1:])
        self._record_repair(activation, repair)
        self.emit(activations.activation_backward, int(activation.kind), *map(_rows, (y, dy, dx)), repair)

    def _record_repair(self, activation: Activation | None, repair: Array) -> None:
        """Record the computing of each unit's self-repair into `repair`, if the activation has any."""
        if not activation or activation.statistics is None or not activation.repair_scale:
            return
        arguments = repair, activation.statistics, activation.lower
        if activation.kind == ActivationKind.RELU:
            self.emit(
                normalize.relu_repair,
                *arguments,
                activation.upper,
                activation.repair_scale,
                activation.block_dim,
            )
        else:
            self.emit(activations.saturation_repair, *arguments, activation.repair_scale)

    def _floor_and_mask(self, norm: Normalization) -> tuple[float, Array]:
        """Return the value that inputs are raised to, 0 for a ReLU, and the dropout mask or a row of ones."""
        ones = np.ones((1, norm.moments.shape[1]), np.float32)
        return 0.0 if norm.relu else -np.inf, ones if norm.mask is None else norm.mask

    def normalize_forward(self, norm: Normalization, x: Array, y: Array) -> None:
        floor, mask = self._floor_and_mask(norm)
        if not norm.repeated:
            self._record_moments(norm, x, floor)

        def arguments(times: slice) -> tuple:
            return x[times], y[times], floor, norm.moments, mask, *_bypass(norm, x, times)

        self.sweep_squaring(normalize.forward, x, arguments, norm.energy)

    def _record_moments(self, norm: Normalization, x: Array, floor: float) -> None:
        relu = norm.relu.statistics if norm.relu and norm.relu.statistics is not None else _NO_STATISTICS
        if norm.from_batch or len(relu):
            sums = self.sweep_summing(normalize.sum_moments, 3, x, floor)
            batch_norm = norm.statistics if norm.from_batch else _NO_STATISTICS
            decay = _control(norm.controls, Control.STATISTICS_DECAY)
            self.emit(normalize.add_statistics, sums, len(_rows(x)), relu, batch_norm, decay)
        block = norm.block_dim
        # The sums, the sums of squares, and the count.
        if norm.from_batch:
            source = sums[0, 0, :block], sums[0, 1, :block], sums[0, 2]
        else:
            source = norm.statistics[:block], norm.statistics[block:], norm.statistics[-1:]
        self.emit(normalize.set_moments, norm.moments, *source, norm.epsilon, norm.target_rms)

    def normalize_backward(self, norm: Normalization, x: Array, dy: Array, dx: Array) -> None:
        floor, mask = self._floor_and_mask(norm)
        terms = self.zeros((3, x.shape[-1]))
        mean, scale = norm.moments
        if norm.from_batch:
            sums = self.sweep_summing(normalize.sum_derivatives, 2, x, dy, floor, mean, mask)
            size = norm.block_dim, x.size // norm.block_dim
            self.emit(normalize.set_terms, terms, sums, *size, scale, norm.target_rms)
        self._record_repair(norm.relu, terms[2])
        accumulate = bool(norm.bypass and norm.bypass.accumulate)

        def arguments(times: slice) -> tuple:
            return (
                x[times],
                dy[times],
                dx[times],
                floor,
                norm.moments,
                mask,
                terms,
                *_bypass(norm, x, times),
                accumulate,
            )

        self.sweep_squaring(normalize.backward, x, arguments, norm.energy)

    def dropout_mask(
        self, mask: Array, controls: Array, salt: int, proportion: float, continuous: bool
    ) -> None:
        slots = _control(controls, Control.SEED), _control(controls, Control.DROPOUT)
        self.emit(copies.dropout_mask, mask.reshape(-1), *slots, salt, proportion, continuous)

    def apply_mask(self, target: Array, source: Array, mask: Array) -> None:
        self.emit(copies.apply_mask, _rows(by_time(target)), _rows(by_time(source)), mask.reshape(-1))

    def log_softmax_forward(self, x: Array, y: Array) -> None:
        self.emit(activations.log_softmax_forward, _rows(x), _rows(y), activations.new_scratch(x.shape[-1]))

    def log_softmax_backward(self, y: Array, dy: Array, dx: Array) -> None:
        self.emit(activations.log_softmax_backward, *map(_rows, (y, dy, dx)))

    def cross_entropy(
        self, x: Array, labels: Array, weights: Array, softmax: bool, totals: Array, dx: Array | None
    ) -> None:
        out = self.empty((1, x.shape[-1]), x.dtype) if dx is None else dx
        matrices = map(_rows, (x, labels, weights))
        scratch = activations.new_scratch(x.shape[-1])
        self.emit(activations.cross_entropy, *matrices, softmax, totals, _rows(out), scratch)

    def sum_blocks(self, target: Array, source: Array, table: Array, accumulate: bool) -> None:
        self.sweep(
            copies.sum_blocks,
            target,
            lambda times: (_rows(target[times]), _rows(source[times]), table, accumulate),
        )

    def pool_forward(self, sums: Array, x: Array, windows: TimeMap) -> None:
        self.emit(pooling.forward, sums, for_kernel(x), windows.targets, windows.starts, windows.sources)

    def pool_backward(self, x: Array, d_sums: Array, dx: Array, windows: TimeMap) -> None:
        def arguments(times: slice) -> tuple:
            return x, d_sums, dx, windows.targets[times], windows.starts[times.start :], windows.sources

        self.sweep(pooling.backward, dx, arguments)

    def truncate(self, dy: Array, dx: Array, truncation: Truncation) -> None:
        limits = float(truncation.scale), float(truncation.longest), float(truncation.longest_crossing)
        self.emit(recurrent.truncate, _rows(dy), _rows(dx), truncation.boundaries, *limits)

    def lstm_forward(self, cells: Cells, y: Array) -> None:
        self.emit(recurrent.lstm_forward, *self._cells(cells), _rows(y))

    def lstm_backward(
        self, cells: Cells, dy: Array, d_gates: Array, d_previous: Array, repairs: Array, sums: Array
    ) -> None:
        derivatives = *span(d_gates), *span(d_previous)
        self.emit(recurrent.lstm_backward, *self._cells(cells), _rows(dy), *derivatives, repairs, sums)

    def _cells(self, cells: Cells) -> tuple:
        """Return the arguments that both LSTM kernels start with."""
        scales = (
            (for_kernel(np.ones(3, cells.gates.dtype)), 0) if cells.scales is None else span(cells.scales)
        )
        scratch = self.empty((recurrent.SCRATCH_ROWS, cells.peepholes.shape[1]))
        return *span(cells.gates), *span(cells.previous), *scales, cells.peepholes, scratch

    def chain(self, problem: ChainProblem, totals: Array, workspace: Workspace) -> None:
        record_chain(self, self.team, problem, totals, workspace)

    def set_gain(self, layer: PreconditionedGradient) -> None:
        for index, side in enumerate(layer.sides):
            self.emit(update.multiply_gain, layer.gain, index == 0, side.energy, side.gram, side.overlap)

    def refresh(self, preconditioners: Sequence[tuple[Preconditioner, int]]) -> None:
        for side, rows in preconditioners:
            record_refresh(self, side, rows, round_to_bf16=self.precision == "bf16")

    def update(self, table: UpdateTable) -> None:
        velocity = self.empty((0,)) if table.velocity is None else table.velocity
        settings = table.bounds, table.rules, table.gains, table.controls, table.counts
        factors = np.empty((len(table.bounds), 3))
        self.emit(update.update, table.parameters, table.gradient, velocity, *settings, factors)

    def orthonormal_step(self, gram: Array, scale: float) -> None:
        self.emit(update.orthonormal_step, gram, scale)
