"""Kernels for one turn of a cycle. Each loop touches few arrays, or LLVM would not vectorise it."""

import numpy as np
from numpy import ndarray

from components.backends.cpu.jit import exp, f32, kernel
from components.backends.cpu.values import add_row, copy_row, narrow, widen
from components.backends.sequences import SQUASHED

# The rows of a cell kernel's room: the five squashed values, the cell's new value, and three derivatives.
_ADMIT, _KEEP, _CANDIDATE, _SHOW, _SQUASHED, _VALUE, _D_VALUE, _D_GATE, _D_BEFORE, ROOM = range(10)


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
    for j in range(len(out)):
        out[j] = f32(1) / (f32(1) + exp(-widen(given[j]) - peepholes[j] * widen(seen[j])))


@kernel
def _tanh(out: ndarray, given: ndarray) -> None:
    for j in range(len(out)):
        out[j] = f32(1) - f32(2) / (f32(1) + exp(f32(2) * widen(given[j])))


@kernel
def _squash(room: ndarray, gates: ndarray, previous: ndarray, scales: ndarray, peepholes: ndarray) -> None:
    dim, admit, keep, candidate, value = (
        room.shape[1],
        room[_ADMIT],
        room[_KEEP],
        room[_CANDIDATE],
        room[_VALUE],
    )
    _gate(admit, gates, peepholes[0], previous)
    _gate(keep, gates[dim:], peepholes[1], previous)
    _tanh(candidate, gates[2 * dim :])
    admit_scale, keep_scale = widen(scales[0]), widen(scales[1])
    for j in range(dim):
        value[j] = keep_scale * keep[j] * widen(previous[j]) + admit_scale * admit[j] * candidate[j]
    _gate(room[_SHOW], gates[3 * dim :], peepholes[2], value)
    _tanh(room[_SQUASHED], value)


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
    room: ndarray,
    y: ndarray,
) -> None:
    dim = room.shape[1]
    for i in range(len(y)):
        own, out, value = scales[i * scale_step :], y[i], room[_VALUE]
        _squash(room, gates[i * gate_step :], previous[i * previous_step :], own, peepholes)
        copy_row(out[:dim], value)
        _product(out[dim:], own[2], room[_SHOW], room[_SQUASHED])


@kernel
def _unsquash(room: ndarray, which: int, repairs: ndarray, sums: ndarray, total: ndarray) -> None:
    """The _D_GATE row goes back through one of the five, and is then added to `total`."""
    values, derivative, repair = room[which], room[_D_GATE], repairs[which]
    value_sums, slope_sums = sums[3 + which], sums[3 + SQUASHED + which]
    # A sigmoid's slope is (1 - u²) / 4, where u = 2 y - 1 is the tanh of half its input.
    stretch, shift, steepest = (
        (f32(1), f32(0), f32(1)) if which in (_CANDIDATE, _SQUASHED) else (f32(2), f32(1), f32(0.25))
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
    room: ndarray,
    dy: ndarray,
    d_gates: ndarray,
    d_gate_step: int,
    d_previous: ndarray,
    d_previous_step: int,
    repairs: ndarray,
    sums: ndarray,
) -> None:
    dim, d_value, d_gate, one = room.shape[1], room[_D_VALUE], room[_D_GATE], f32(1)
    for i in range(len(dy)):
        own, before, given = scales[i * scale_step :], previous[i * previous_step :], dy[i]
        out, d_before = d_gates[i * d_gate_step :], room[_D_BEFORE]
        d_before[:] = 0
        _squash(room, gates[i * gate_step :], before, own, peepholes)
        copy_row(d_value, given)
        _product(d_gate, own[2], given[dim:], room[_SHOW])
        _unsquash(room, _SQUASHED, repairs, sums, d_value)
        _product(d_gate, own[2], given[dim:], room[_SQUASHED])
        _unsquash(room, _SHOW, repairs, sums, out[_SHOW * dim :])
        _add_product(sums[2], one, d_gate, room[_VALUE])
        _add_product(d_value, one, d_gate, peepholes[2])
        _product(d_gate, own[0], d_value, room[_ADMIT])
        _unsquash(room, _CANDIDATE, repairs, sums, out[_CANDIDATE * dim :])
        for gate in (_ADMIT, _KEEP):
            if gate == _KEEP:
                _product(d_gate, own[gate], d_value, before)
            else:
                _product(d_gate, own[gate], d_value, room[_CANDIDATE])
            _unsquash(room, gate, repairs, sums, out[gate * dim :])
            _add_product(sums[gate], one, d_gate, before)
            _add_product(d_before, one, d_gate, peepholes[gate])
        _add_product(d_before, own[_KEEP], d_value, room[_KEEP])
        add_row(d_previous[i * d_previous_step :][:dim], d_before, one, True)
