"""Kernels for one turn of a cycle. Each loop touches few arrays, or LLVM would not vectorise it."""

import numpy as np
from numpy import ndarray

from components.backends.cpu.jit import exp, f32, kernel
from components.backends.cpu.values import add_row, copy_row, narrow, widen
from components.backends.sequences import SQUASHED

# The rows of a cell kernel's scratch: the five squashed values, the cell's new value, and three derivatives.
_INPUT, _FORGET, _CANDIDATE, _OUTPUT, _TANH_CELL, _CELL, _D_CELL, _D_GATE, _D_PREVIOUS = range(9)
SCRATCH_ROWS = 9


@kernel
def truncate(
    dy: ndarray, dx: ndarray, boundaries: ndarray, scale: float, longest: float, crossing: float
) -> None:
    for i in range(len(dy)):
        row, out, squares = dy[i], dx[i], f32(0)
        for j in range(len(row)):
            squares += widen(row[j]) * widen(row[j])
        length = abs(scale) * np.sqrt(squares)
        factor = f32(0 if boundaries[i] and length > crossing else scale / max(length / longest, 1.0))
        add_row(out, row, factor, False)


@kernel
def _gate(out: ndarray, given: ndarray, peepholes: ndarray, seen: ndarray) -> None:
    """out = sigmoid(given + peepholes * seen)."""
    for j in range(len(out)):
        out[j] = f32(1) / (f32(1) + exp(-widen(given[j]) - peepholes[j] * widen(seen[j])))


@kernel
def _tanh(out: ndarray, given: ndarray) -> None:
    for j in range(len(out)):
        out[j] = f32(1) - f32(2) / (f32(1) + exp(f32(2) * widen(given[j])))


@kernel
def _run_cell(
    scratch: ndarray, gates: ndarray, previous: ndarray, scales: ndarray, peepholes: ndarray
) -> None:
    """Compute one frame's five squashed values and its new cell value, into the rows of `scratch`."""
    dim = scratch.shape[1]
    input_gate = scratch[_INPUT]
    forget_gate = scratch[_FORGET]
    candidate = scratch[_CANDIDATE]
    cell = scratch[_CELL]
    _gate(input_gate, gates, peepholes[0], previous)
    _gate(forget_gate, gates[dim:], peepholes[1], previous)
    _tanh(candidate, gates[2 * dim :])
    input_scale = widen(scales[0])
    forget_scale = widen(scales[1])
    for j in range(dim):
        cell[j] = (
            forget_scale * forget_gate[j] * widen(previous[j]) + input_scale * input_gate[j] * candidate[j]
        )
    _gate(scratch[_OUTPUT], gates[3 * dim :], peepholes[2], cell)
    _tanh(scratch[_TANH_CELL], cell)


@kernel
def _product(out: ndarray, scale: np.float32, first: ndarray, second: ndarray) -> None:
    for j in range(len(out)):
        out[j] = narrow(out, widen(scale) * widen(first[j]) * widen(second[j]))


@kernel
def _add_product(out: ndarray, scale: np.float32, first: ndarray, second: ndarray) -> None:
    for j in range(len(out)):
        out[j] += widen(scale) * widen(first[j]) * widen(second[j])


@kernel
def lstm_forward(
    gates: ndarray,
    gate_step: int,
    previous: ndarray,
    previous_step: int,
    scales: ndarray,
    scale_step: int,
    peepholes: ndarray,
    scratch: ndarray,
    y: ndarray,
) -> None:
    dim = scratch.shape[1]
    for i in range(len(y)):
        dropout, out, cell = scales[i * scale_step :], y[i], scratch[_CELL]
        _run_cell(scratch, gates[i * gate_step :], previous[i * previous_step :], dropout, peepholes)
        copy_row(out[:dim], cell)
        _product(out[dim:], dropout[2], scratch[_OUTPUT], scratch[_TANH_CELL])


@kernel
def _unsquash(scratch: ndarray, which: int, repairs: ndarray, sums: ndarray, total: ndarray) -> None:
    """Pass the _D_GATE row back through the nonlinearity `which`, and add the result to `total`.

    It also adds that nonlinearity's values and slopes to their rows of `sums`.
    """
    values = scratch[which]
    derivative = scratch[_D_GATE]
    repair = repairs[which]
    value_sums, slope_sums = sums[3 + which], sums[3 + SQUASHED + which]
    # A sigmoid's slope is (1 - u²) / 4, where u = 2 y - 1 is the tanh of half its input.
    stretch, shift, steepest = (
        (f32(1), f32(0), f32(1)) if which in (_CANDIDATE, _TANH_CELL) else (f32(2), f32(1), f32(0.25))
    )
    for j in range(len(values)):
        unit = stretch * values[j] - shift
        derivative[j] = derivative[j] * steepest * (f32(1) - unit * unit) - repair[j] * unit
    for j in range(len(values)):
        unit = stretch * values[j] - shift
        value_sums[j] += values[j]
        slope_sums[j] += steepest * (f32(1) - unit * unit)
    add_row(total[: len(values)], derivative, f32(1), True)


@kernel
def lstm_backward(
    gates: ndarray,
    gate_step: int,
    previous: ndarray,
    previous_step: int,
    scales: ndarray,
    scale_step: int,
    peepholes: ndarray,
    scratch: ndarray,
    dy: ndarray,
    d_gates: ndarray,
    d_gate_step: int,
    d_previous: ndarray,
    d_previous_step: int,
    repairs: ndarray,
    sums: ndarray,
) -> None:
    dim = scratch.shape[1]
    d_cell = scratch[_D_CELL]
    d_gate = scratch[_D_GATE]
    one = f32(1)
    for i in range(len(dy)):
        dropout, before, given = scales[i * scale_step :], previous[i * previous_step :], dy[i]
        out, d_before = d_gates[i * d_gate_step :], scratch[_D_PREVIOUS]
        d_before[:] = 0
        _run_cell(scratch, gates[i * gate_step :], before, dropout, peepholes)
        copy_row(d_cell, given)
        _product(d_gate, dropout[2], given[dim:], scratch[_OUTPUT])
        _unsquash(scratch, _TANH_CELL, repairs, sums, d_cell)
        _product(d_gate, dropout[2], given[dim:], scratch[_TANH_CELL])
        _unsquash(scratch, _OUTPUT, repairs, sums, out[_OUTPUT * dim :])
        _add_product(sums[2], one, d_gate, scratch[_CELL])
        _add_product(d_cell, one, d_gate, peepholes[2])
        _product(d_gate, dropout[0], d_cell, scratch[_INPUT])
        _unsquash(scratch, _CANDIDATE, repairs, sums, out[_CANDIDATE * dim :])
        for gate in (_INPUT, _FORGET):
            if gate == _FORGET:
                _product(d_gate, dropout[gate], d_cell, before)
            else:
                _product(d_gate, dropout[gate], d_cell, scratch[_CANDIDATE])
            _unsquash(scratch, gate, repairs, sums, out[gate * dim :])
            _add_product(sums[gate], one, d_gate, before)
            _add_product(d_before, one, d_gate, peepholes[gate])
        _add_product(d_before, dropout[_FORGET], d_cell, scratch[_FORGET])
        add_row(d_previous[i * d_previous_step :][:dim], d_before, one, True)
