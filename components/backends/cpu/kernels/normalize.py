"""ReLU, batch-norm, dropout and the bypass, fused: two passes over memory in each direction.

An absent array arrives empty. Sums run in float32 over a few rows, and then go into float64. Each
stretch of times between two `edges` has its own sums, so that any number of threads gives one result.
"""

import numpy as np
from numpy import ndarray

from components.backends.cpu.jit import f32, kernel
from components.backends.cpu.kernels.copies import add_squares
from components.backends.cpu.values import add_row, narrow, widen

_ROWS_PER_SUM = 32


@kernel
def _at_least(stored: float, lowest: np.float32) -> np.float32:
    """Return the stored value, raised to `lowest` if it is below. Unlike max, this keeps a NaN."""
    return lowest if widen(stored) < lowest else widen(stored)


@kernel
def _flush(partial: ndarray, sums: ndarray) -> None:
    """Add the float32 `partial` sums to the float64 `sums`, and clear them."""
    for k in range(len(partial)):
        small, large = partial[k], sums[k]
        for j in range(len(small)):
            large[j] += small[j]
            small[j] = 0


@kernel
def _add_to_first(by_stretch: ndarray) -> None:
    """Add every later stretch's sums to those of the first."""
    for sums in by_stretch[1:]:
        for k in range(len(sums)):
            for j in range(sums.shape[1]):
                by_stretch[0, k, j] += sums[k, j]


@kernel
def _fold(sums: ndarray, block: int) -> None:
    """Add every later block of columns to the first block, in the first two rows."""
    for k in range(2):
        for start in range(block, sums.shape[1], block):
            for j in range(block):
                sums[k, j] += sums[k, start + j]


@kernel
def sum_moments(x: ndarray, floor: float, edges: ndarray, partial: ndarray, by_stretch: ndarray) -> None:
    """Sum max(x, floor), its square, and how often it is positive, for each stretch and column."""
    total = partial[0]
    squares = partial[1]
    active = partial[2]
    lowest = f32(floor)
    partial[:] = 0
    by_stretch[:] = 0
    for stretch in range(len(by_stretch)):
        for t in range(edges[stretch], edges[stretch + 1]):
            for b in range(x.shape[1]):
                row = x[t, b]
                for j in range(len(row)):
                    value = _at_least(row[j], lowest)
                    total[j] += value
                    squares[j] += value * value
                    active[j] += f32(1) if value > 0 else f32(0)
                if (t * x.shape[1] + b + 1) % _ROWS_PER_SUM == 0:
                    _flush(partial, by_stretch[stretch])
        _flush(partial, by_stretch[stretch])


@kernel
def add_statistics(
    by_stretch: ndarray, count: int, relu_statistics: ndarray, statistics: ndarray, decay: ndarray
) -> None:
    """Add the minibatch's sums to the ReLU's and the batch-norm's statistics.

    The first stretch is left holding the totals and their count, as `set_moments` takes them.
    """
    _add_to_first(by_stretch)
    sums = by_stretch[0]
    dim = by_stretch.shape[2]
    if len(relu_statistics):
        for j in range(dim):
            relu_statistics[j] += sums[0, j] if np.isfinite(sums[0, j]) else 0
            relu_statistics[dim + j] += sums[2, j]
        relu_statistics[-1] += count
    if len(statistics):
        before, count, dim = statistics[-1], count * dim // (len(statistics) // 2), len(statistics) // 2
        _fold(sums, dim)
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
def set_moments(
    moments: ndarray, sums: ndarray, squares: ndarray, counted: ndarray, epsilon: float, target_rms: float
) -> None:
    """Set each column's mean and scale from the sums. With a count of zero, the variance is 1."""
    count = counted[0]
    block = len(sums)
    for j in range(block):
        mean, square = (sums[j] / count, squares[j] / count) if count else (0.0, 1.0)
        variance = square - mean * mean
        moments[0, j] = mean
        moments[1, j] = target_rms / np.sqrt((0 if variance < 0 else variance) + epsilon)
    for j in range(block, moments.shape[1]):
        moments[0, j], moments[1, j] = moments[0, j - block], moments[1, j - block]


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
    tally: ndarray,
) -> None:
    """y = (max(x, floor) - mean) * scale * mask + bypass. With no dropout, `mask` is one row of ones."""
    mean = moments[0]
    scale = moments[1]
    lowest = f32(floor)
    weight = f32(bypass_scale)
    for t in range(x.shape[0]):
        for b in range(x.shape[1]):
            row, out, keep = x[t, b], y[t, b], mask[b % len(mask)]
            if len(positions):
                other = bypass[positions[t], b]
                for j in range(len(row)):
                    value = _at_least(row[j], lowest)
                    out[j] = narrow(out, (value - mean[j]) * scale[j] * keep[j] + weight * widen(other[j]))
            else:
                for j in range(len(row)):
                    value = _at_least(row[j], lowest)
                    out[j] = narrow(out, (value - mean[j]) * scale[j] * keep[j])
            add_squares(out, t, tally)


@kernel
def sum_derivatives(
    x: ndarray,
    dy: ndarray,
    floor: float,
    mean: ndarray,
    mask: ndarray,
    edges: ndarray,
    partial: ndarray,
    by_stretch: ndarray,
) -> None:
    """Sum the masked derivative, and its product with the centred input, for each stretch and column."""
    total = partial[0]
    along = partial[1]
    lowest = f32(floor)
    partial[:] = 0
    by_stretch[:] = 0
    for stretch in range(len(by_stretch)):
        for t in range(edges[stretch], edges[stretch + 1]):
            for b in range(x.shape[1]):
                row, slope, keep = x[t, b], dy[t, b], mask[b % len(mask)]
                for j in range(len(row)):
                    kept = widen(slope[j]) * keep[j]
                    total[j] += kept
                    along[j] += kept * (_at_least(row[j], lowest) - mean[j])
                if (t * x.shape[1] + b + 1) % _ROWS_PER_SUM == 0:
                    _flush(partial, by_stretch[stretch])
        _flush(partial, by_stretch[stretch])


@kernel
def set_terms(
    terms: ndarray, by_stretch: ndarray, block: int, count: int, scale: ndarray, rms: float
) -> None:
    """Set the first two rows of `terms` to what the batch's mean and variance take from the derivative."""
    _add_to_first(by_stretch)
    sums = by_stretch[0]
    _fold(sums, block)
    for start in range(0, len(scale), block):
        for j in range(block):
            terms[0, start + j] = sums[0, j] / count
            terms[1, start + j] = sums[1, j] / count * (scale[j] / rms) ** 2


@kernel
def relu_repair(
    repair: ndarray, statistics: ndarray, lower: float, upper: float, scale: float, block: int
) -> None:
    """Set `repair` to `scale` for units that are too seldom active, and `-scale` for those too often so."""
    dim = len(repair)
    count = statistics[-1] * (dim // block)
    for j in range(block):
        active = 0.0
        for unit in range(j, dim, block):
            active += statistics[dim + unit]
        for unit in range(j, dim, block):
            repair[unit] = scale if active <= lower * count else -scale if active > upper * count else 0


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
    tally: ndarray,
) -> None:
    """Pass the derivative back through `forward`, to `dx` and to any bypass. `dx` may be `dy`.

    `terms` holds the two rows that `set_terms` leaves, and the self-repair.
    """
    mean = moments[0]
    scale = moments[1]
    lowest = f32(floor)
    weight = f32(bypass_scale)
    shift = terms[0]
    along = terms[1]
    repair = terms[2]
    for t in range(x.shape[0]):
        for b in range(x.shape[1]):
            row, slope, out, keep = x[t, b], dy[t, b], dx[t, b], mask[b % len(mask)]
            if len(positions):
                add_row(bypass[positions[t], b], slope, weight, accumulate)
            for j in range(len(row) * (dx.ctypes.data != dy.ctypes.data)):
                out[j] = slope[j]  # so that LLVM fears no overlap below
            for j in range(len(row)):
                value = widen(row[j])
                through = (widen(out[j]) * keep[j] - shift[j] - (value - mean[j]) * along[j]) * scale[j]
                out[j] = narrow(out, (f32(0) if value <= lowest else through) + repair[j])
            add_squares(out, t, tally)
