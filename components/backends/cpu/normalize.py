"""ReLU, batch-norm, dropout and the bypass, fused: two passes over memory in each direction.

An absent array arrives empty. Sums run in float32 over a few rows, and then go into float64.
"""

import numpy as np
from numpy import ndarray

from components.backends.cpu.copies import set_energy, weighted_squares
from components.backends.cpu.jit import f32, kernel

_ROWS_PER_SUM = 32


@kernel
def _flush(partial: ndarray, sums: ndarray) -> None:
    for k in range(len(partial)):
        small, large = partial[k], sums[k]
        for j in range(len(small)):
            large[j] += small[j]
            small[j] = 0


@kernel
def gather_moments(
    x: ndarray,
    floor: float,
    relu_statistics: ndarray,
    statistics: ndarray,
    decay: ndarray,
    partial: ndarray,
    sums: ndarray,
) -> None:
    """Leaves the means and the mean squares of max(x, floor) in `sums`, and adds to both statistics."""
    count, dim = x.shape
    total, squares, active, lowest = partial[0], partial[1], partial[2], f32(floor)
    partial[:], sums[:] = 0, 0
    for i in range(count):
        row = x[i]
        for j in range(dim):
            value = lowest if row[j] < lowest else row[j]
            total[j] += value
            squares[j] += value * value
            active[j] += f32(1) if value > 0 else f32(0)
        if (i + 1) % _ROWS_PER_SUM == 0 or i + 1 == count:
            _flush(partial, sums)
    if len(relu_statistics):
        for j in range(dim):
            relu_statistics[j] += sums[0, j] if np.isfinite(sums[0, j]) else 0
            relu_statistics[dim + j] += sums[2, j]
        relu_statistics[-1] += count
    if len(statistics):
        before = statistics[-1]
        for j in range(dim):
            if np.isfinite(sums[1, j]):
                statistics[j] += sums[0, j]
                statistics[dim + j] += sums[1, j]
            elif before:
                statistics[j] *= 1 + count / before
                statistics[dim + j] *= 1 + count / before
            else:
                statistics[dim + j] += count
        statistics[-1] += count
        for j in range(len(statistics)):
            statistics[j] *= decay[0]
    sums[2, 0] = count


@kernel
def set_moments(moments: ndarray, sums: ndarray, epsilon: float, target_rms: float) -> None:
    """`sums` is flat: sums, sums of squares, count."""
    dim = moments.shape[1]
    count = sums[2 * dim]
    for j in range(dim):
        mean, square = (sums[j] / count, sums[dim + j] / count) if count else (0.0, 1.0)
        variance = square - mean * mean
        moments[0, j] = mean
        moments[1, j] = target_rms / np.sqrt((0 if variance < 0 else variance) + epsilon)


@kernel
def forward(
    x: ndarray,
    y: ndarray,
    floor: float,
    moments: ndarray,
    mask: ndarray,
    bypass: ndarray,
    positions: ndarray,
    bypass_scale: float,
    energy: tuple,
) -> None:
    """`mask` has one row, of ones, if there is no dropout."""
    mean, scale, lowest, weight = moments[0], moments[1], f32(floor), f32(bypass_scale)
    squares = 0.0
    for t in range(x.shape[0]):
        for b in range(x.shape[1]):
            row, out, keep = x[t, b], y[t, b], mask[b % len(mask)]
            if len(positions):
                other = bypass[positions[t], b]
                for j in range(len(row)):
                    value = lowest if row[j] < lowest else row[j]
                    out[j] = (value - mean[j]) * scale[j] * keep[j] + weight * other[j]
            else:
                for j in range(len(row)):
                    value = lowest if row[j] < lowest else row[j]
                    out[j] = (value - mean[j]) * scale[j] * keep[j]
            squares += weighted_squares(out, t, energy)
    set_energy(energy, squares)


@kernel
def backward_sums(
    x: ndarray,
    dy: ndarray,
    floor: float,
    moments: ndarray,
    mask: ndarray,
    rms: float,
    partial: ndarray,
    sums: ndarray,
) -> None:
    """Leaves in partial[0] and partial[1] what the batch's mean and variance take from the derivative."""
    mean, lowest, count = moments[0], f32(floor), x.shape[0] * x.shape[1]
    total, along = partial[0], partial[1]
    partial[:], sums[:] = 0, 0
    for t in range(x.shape[0]):
        for b in range(x.shape[1]):
            row, slope, keep = x[t, b], dy[t, b], mask[b % len(mask)]
            for j in range(len(row)):
                kept = slope[j] * keep[j]
                total[j] += kept
                along[j] += kept * ((lowest if row[j] < lowest else row[j]) - mean[j])
            if (t * x.shape[1] + b + 1) % _ROWS_PER_SUM == 0:
                _flush(partial[:2], sums)
    _flush(partial[:2], sums)
    for j in range(len(mean)):
        total[j] = sums[0, j] / count
        along[j] = sums[1, j] / count * (moments[1, j] / rms) ** 2


@kernel
def relu_repair(repair: ndarray, statistics: ndarray, lower: float, upper: float, scale: float) -> None:
    dim, count = len(repair), statistics[-1]
    for j in range(dim):
        active = statistics[dim + j]
        repair[j] = scale if active <= lower * count else -scale if active > upper * count else 0


@kernel
def backward(
    x: ndarray,
    dy: ndarray,
    dx: ndarray,
    floor: float,
    moments: ndarray,
    mask: ndarray,
    terms: ndarray,
    bypass: ndarray,
    positions: ndarray,
    bypass_scale: float,
    accumulate: bool,
    energy: tuple,
) -> None:
    """`terms` holds the two rows that `backward_sums` leaves, and the self-repair."""
    mean, scale, lowest, weight = moments[0], moments[1], f32(floor), f32(bypass_scale)
    squares = 0.0
    shift, along, repair = terms[0], terms[1], terms[2]
    for t in range(x.shape[0]):
        for b in range(x.shape[1]):
            row, slope, out, keep = x[t, b], dy[t, b], dx[t, b], mask[b % len(mask)]
            for j in range(len(row)):
                through = (slope[j] * keep[j] - shift[j] - (row[j] - mean[j]) * along[j]) * scale[j]
                out[j] = (f32(0) if row[j] <= lowest else through) + repair[j]
            if len(positions):
                other = bypass[positions[t], b]
                if accumulate:
                    for j in range(len(row)):
                        other[j] += weight * slope[j]
                else:
                    for j in range(len(row)):
                        other[j] = weight * slope[j]
            squares += weighted_squares(out, t, energy)
    set_energy(energy, squares)
