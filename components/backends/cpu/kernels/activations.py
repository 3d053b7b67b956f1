"""Kernels for nonlinearities that stand alone, and for the softmax. Arrays are contiguous matrices.

`scratch` comes from `new_scratch`: float32 for a row of input, for a row of output, and for `_maximum`.
"""

import numpy as np
from numpy import ndarray

from components.backends.arguments import ActivationKind
from components.backends.cpu.jit import exp, f32, kernel
from components.backends.cpu.values import copy_row, narrow, widen

_RELU = int(ActivationKind.RELU)
_TANH = int(ActivationKind.TANH)
_LANES = 32
_GAP = 256  # values; more than one turn of any vector loop takes


@kernel
def _slope(kind: int, y: np.float32) -> np.float32:
    return f32(y > 0) if kind == _RELU else f32(1) - y * y if kind == _TANH else y * (f32(1) - y)


@kernel
def activation_forward(
    kind: int, x: ndarray, y: ndarray, statistics: ndarray, sums: ndarray, scratch: tuple
) -> None:
    """y = f(x), adding to `statistics` unless that is empty. `sums` is float64 scratch."""
    row, out, _ = scratch
    dim = x.shape[1]
    values = sums[:dim]
    slopes = sums[dim:]
    sums[:] = 0
    for i in range(len(x)):
        copy_row(row, x[i])
        if kind == _RELU:
            for j in range(dim):
                out[j] = f32(0) if row[j] < 0 else row[j]
        elif kind == _TANH:
            for j in range(dim):
                out[j] = f32(1) - f32(2) / (f32(1) + exp(f32(2) * row[j]))
        else:
            for j in range(dim):
                out[j] = f32(1) / (f32(1) + exp(-row[j]))
        copy_row(y[i], out)
        if len(statistics):
            for j in range(dim):
                values[j] += out[j]
                slopes[j] += _slope(kind, out[j])
    if len(statistics):
        for j in range(2 * dim):
            statistics[j] += sums[j] if np.isfinite(sums[j]) else 0
        statistics[-1] += len(x)


@kernel
def saturation_repair(repair: ndarray, statistics: ndarray, lower: float, scale: float) -> None:
    """Set `repair` to `scale` for each tanh or sigmoid unit whose mean slope is below `lower`, else 0."""
    for j in range(len(repair)):
        repair[j] = scale if statistics[len(repair) + j] < lower * statistics[-1] else 0


@kernel
def activation_backward(kind: int, y: ndarray, dy: ndarray, dx: ndarray, repair: ndarray) -> None:
    # The nudge is `repair` times this line in y.
    constant, linear = (
        (f32(1), f32(0)) if kind == _RELU else (f32(0), f32(-1)) if kind == _TANH else (f32(1), f32(-2))
    )
    for i in range(len(y)):
        row, slope, out = y[i], dy[i], dx[i]
        for j in range(len(row)):
            value = widen(row[j])
            nudge = repair[j] * (constant + linear * value)
            out[j] = narrow(out, widen(slope[j]) * _slope(kind, value) + nudge)


@kernel
def _maximum(row: ndarray, lanes: ndarray) -> np.float32:
    """Return the row's maximum. It goes by lanes, as LLVM will not vectorise a maximum that may meet NaN."""
    lanes[:] = -np.inf
    whole = len(row) // len(lanes) * len(lanes)
    for start in range(0, whole, len(lanes)):
        part = row[start:]
        for j in range(len(lanes)):
            lanes[j] = part[j] if part[j] > lanes[j] else lanes[j]
    best = row[-1]
    for value in lanes:
        best = max(best, value)
    for value in row[whole:]:
        best = max(best, value)
    return best


@kernel
def _exponentiate(row: ndarray, shift: np.float32, out: ndarray) -> np.float32:
    """Write exp(row - shift) to `out`, and return its sum."""
    total = f32(0)
    for j in range(len(row)):
        out[j] = exp(row[j] - shift)
        total += out[j]
    return total


def new_scratch(dim: int) -> tuple[ndarray, ndarray, ndarray]:
    """Return the kernels' scratch, with its rows a fixed distance apart whatever the allocator does.

    A compiled loop turns scalar if its input and output are close, and then it sums in another order.
    """
    rows = np.empty((2, dim + _GAP), np.float32)
    return rows[0, :dim], rows[1, :dim], np.empty(_LANES, np.float32)


@kernel
def log_softmax_forward(x: ndarray, y: ndarray, scratch: tuple) -> None:
    row, exponentials, lanes = scratch
    for i in range(len(x)):
        copy_row(row, x[i])
        out, top = y[i], _maximum(row, lanes)
        normaliser = top + np.log(_exponentiate(row, top, exponentials))
        for j in range(len(row)):
            out[j] = narrow(out, row[j] - normaliser)


@kernel
def log_softmax_backward(y: ndarray, dy: ndarray, dx: ndarray) -> None:
    for i in range(len(y)):
        row, slope, out, total = y[i], dy[i], dx[i], f32(0)
        for j in range(len(row)):
            total += widen(slope[j])
        for j in range(len(row)):
            out[j] = narrow(out, widen(slope[j]) - exp(widen(row[j])) * total)


@kernel
def cross_entropy(
    x: ndarray, labels: ndarray, weights: ndarray, softmax: bool, totals: ndarray, dx: ndarray, scratch: tuple
) -> None:
    """Compute `Backend.cross_entropy`. `dx` may be `x`, or one spare row if no derivative is wanted."""
    row, out, lanes = scratch
    for i in range(len(x)):
        weight, has_weight = f32(0), False
        for k in range(labels.shape[1]):
            weight += weights[i, k]
            has_weight |= weights[i, k] != 0
        if not has_weight:
            dx[i % len(dx)] = 0
            continue
        copy_row(row, x[i])
        top, normaliser = _maximum(row, lanes), f32(0)
        if softmax:
            total = _exponentiate(row, top, out)
            normaliser, factor = top + np.log(total), -weight / total
            for j in range(len(row)):
                out[j] *= factor
        else:
            out[:] = 0
        for k in range(labels.shape[1]):
            out[labels[i, k]] += weights[i, k]
            totals[1] += weights[i, k] * (row[labels[i, k]] - normaliser)
        copy_row(dx[i % len(dx)], out)
        totals[0] += weight
        if row[labels[i, 0]] == top and not _reached_before(row, labels[i, 0], top):
            totals[2] += weight


@kernel
def _reached_before(row: ndarray, stop: int, value: np.float32) -> bool:
    """Return whether `value` occurs before index `stop`. A tie for the maximum goes to the first index."""
    ties = 0
    for j in range(stop):
        ties += row[j] == value
    return ties > 0
