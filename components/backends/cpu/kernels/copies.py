"""Kernels that move and sum rows. A matrix that may be strided arrives as `values.span` gives it."""

import numpy as np
from numpy import ndarray

from components.backends.cpu.jit import allocating_kernel, f32, kernel
from components.backends.cpu.values import add_row, copy_row, narrow, widen

_TILE = 16  # columns that a transposing copy takes at a time


@kernel
def scaled_copy(
    target: ndarray,
    to_step: int,
    source: ndarray,
    from_step: int,
    rows: int,
    dim: int,
    scale: float,
    add: bool,
) -> None:
    for i in range(rows):
        add_row(target[i * to_step : i * to_step + dim], source[i * from_step :], f32(scale), add)


@kernel
def copy_times(
    target: ndarray,
    to_step: int,
    source: ndarray,
    from_step: int,
    batch: int,
    dim: int,
    targets: ndarray,
    starts: ndarray,
    sources: ndarray,
    scale: float,
    accumulate: bool,
) -> None:
    for i in range(len(targets)):
        for k in range(starts[i], starts[i + 1]):
            into, out_of = target[targets[i] * batch * to_step :], source[sources[k] * batch * from_step :]
            scaled_copy(into, to_step, out_of, from_step, batch, dim, scale, accumulate or k > starts[i])


@kernel
def copy_transposed(
    target: ndarray, to_step: int, source: ndarray, from_step: int, rows: int, dim: int
) -> None:
    """Copy the transpose of `source`, which has `dim` rows, to `target`."""
    for first in range(0, dim, _TILE):
        for i in range(rows):
            out, column = target[i * to_step + first :], source[first * from_step + i :]
            for j in range(np.uint64(min(_TILE, dim - first))):
                out[j] = narrow(target, widen(column[j * np.uint64(from_step)]))


@kernel
def set_rows(target: ndarray, to_step: int, rows: int, dim: int, column: ndarray, column_step: int) -> None:
    for j in range(dim):
        target[j] = narrow(target, widen(column[j * column_step]))
    for i in range(1, rows):
        copy_row(target[i * to_step : i * to_step + dim], target)


@kernel
def column_sums(
    column: ndarray, column_step: int, source: ndarray, from_step: int, rows: int, first: int, sums: ndarray
) -> None:
    """Write the sums of `len(sums)` columns of `source`, from `first` on, to `column`."""
    sums[:] = 0
    for i in range(rows):
        add_row(sums, source[i * from_step + first :], f32(1), True)
    for j in range(len(sums)):
        column[(first + j) * column_step] = sums[j]


@kernel
def add_squares(values: ndarray, time: int, tally: ndarray) -> None:
    """Add the sum of squares of `values` to tally[time], unless the tally is empty."""
    if len(tally):
        squares = f32(0)
        for j in range(len(values)):
            squares += widen(values[j]) * widen(values[j])
        tally[time] += squares


@kernel
def set_energy(total: ndarray, by_time: ndarray, weights: ndarray, start: float, accumulate: bool) -> None:
    """Total the weighted sums `by_time`, as `Energy` describes, and clear them for the next step."""
    energy = total[0] if accumulate else start
    for t in range(len(by_time)):
        energy += weights[t] * by_time[t] if weights[t] else 0.0
    total[0] = energy
    by_time[:] = 0


@kernel
def sum_squares(source: ndarray, tally: ndarray) -> None:
    """Add to the tally the sum of squares of each row of `source`, which has a row for each time."""
    for t in range(len(source)):
        add_squares(source[t], t, tally)


@kernel
def splice(target: ndarray, source: ndarray, positions: ndarray, interleaved: bool, ones: bool) -> None:
    taps = len(positions)
    dim = source.shape[2]
    for t in range(len(target)):
        is_whole = True
        for tap in range(taps):
            is_whole &= positions[tap, t] >= 0
        for b in range(target.shape[1]):
            out = target[t, b]
            for j in range(np.uint64(taps * dim if is_whole else 0), np.uint64(len(out))):
                out[j] = 0
            if ones:
                out[taps * dim] = narrow(out, f32(1))
            if interleaved and taps == 2 and is_whole:  # this vectorises
                first, second = source[positions[0, t], b], source[positions[1, t], b]
                for j in range(dim):
                    out[2 * j], out[2 * j + 1] = first[j], second[j]
                continue
            for tap in range(taps):
                if positions[tap, t] < 0:
                    continue
                row, part = source[positions[tap, t], b], out[tap if interleaved else tap * dim :]
                if interleaved:
                    for j in range(dim):
                        part[j * taps] = row[j]
                else:
                    for j in range(dim):
                        part[j] = row[j]


@kernel
def unsplice(
    target: ndarray,
    source: ndarray,
    step: int,
    positions: ndarray,
    interleaved: bool,
    add: bool,
    sums: ndarray,
    tally: ndarray,
) -> None:
    """Compute `Backend.unsplice`. `target` has a row for each time, and `sums` is scratch for one time."""
    taps = len(positions)
    batch, dim = sums.shape
    flat = sums.reshape(-1)
    for t in range(len(target)):
        if add:
            copy_row(flat, target[t])
        else:
            flat[:] = 0
        for tap in range(taps):
            for b in range(batch if positions[tap, t] >= 0 else 0):
                out = sums[b]
                row = source[(positions[tap, t] * batch + b) * step + (tap if interleaved else tap * dim) :]
                if not interleaved or taps == 1:
                    add_row(out, row, f32(1), True)
                elif taps == 2:  # this vectorises
                    for j in range(dim):
                        out[j] += widen(row[2 * j])
                else:
                    for j in range(dim):
                        out[j] += widen(row[taps * j])
        copy_row(target[t], flat)
        add_squares(target[t], t, tally)


@allocating_kernel
def sum_blocks(target: ndarray, source: ndarray, table: ndarray, accumulate: bool) -> None:
    """Compute `Backend.sum_blocks`.

    Blocks that follow each other on both sides go as one run, since a block may be only a few values.
    """
    blocks, width, count = len(table), target.shape[1] // len(table), 0
    runs = np.empty((table.size, 3), np.uint64)  # to, from, length
    for k in range(table.shape[1]):
        for n in range(blocks):
            if table[n, k] > 0 and n and table[n - 1, k] == table[n, k] - 1:
                runs[count - 1, 2] += width
            elif table[n, k] >= 0:
                runs[count, 0], runs[count, 1], runs[count, 2] = n * width, table[n, k] * width, width
                count += 1
    sums = np.empty(target.shape[1], np.float32)
    for i in range(len(target)):
        row = source[i]
        if accumulate:
            copy_row(sums, target[i])
        else:
            sums[:] = 0
        for run in range(count):
            to, start = runs[run, 0], runs[run, 1]
            for step in range(runs[run, 2]):
                sums[to + step] += widen(row[start + step])
        copy_row(target[i], sums)


@kernel
def apply_mask(target: ndarray, source: ndarray, mask: ndarray) -> None:
    for t in range(len(target)):
        into, row = target[t], source[t]
        for j in range(len(mask)):
            into[j] = narrow(into, widen(row[j]) * mask[j])


@kernel
def _mix(bits: np.uint32) -> np.uint32:
    bits = np.uint32((bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32((bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(bits ^ (bits >> np.uint32(16)))


@kernel
def dropout_mask(
    mask: ndarray, seed: ndarray, scheduled: ndarray, salt: int, proportion: float, continuous: bool
) -> None:
    p = proportion if scheduled[0] < 0 else scheduled[0]
    stream = _mix(np.uint32(_mix(np.uint32(seed[0])) + np.uint32(salt)))
    for i in range(len(mask)):
        draw = (_mix(np.uint32(_mix(np.uint32(i)) ^ stream)) >> np.uint32(8)) / (1 << 24)
        mask[i] = 1 + 2 * p * (2 * draw - 1) if continuous else (draw >= p) / (1 - p)
