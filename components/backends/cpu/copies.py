"""Kernels that move and sum rows. A matrix that may be strided arrives as `jit.span` gives it."""

import numpy as np
from numpy import ndarray

from components.backends.cpu.jit import f32, kernel, to_bf16


@kernel
def _copy_row(target: ndarray, source: ndarray, scale: np.float32, accumulate: bool) -> None:
    if accumulate:
        for j in range(len(target)):
            target[j] += scale * source[j]
    else:
        for j in range(len(target)):
            target[j] = scale * source[j]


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
        _copy_row(target[i * to_step : i * to_step + dim], source[i * from_step :], f32(scale), add)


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
def set_rows(target: ndarray, column: ndarray, column_step: int) -> None:
    first = target[0]
    for j in range(len(first)):
        first[j] = column[j * column_step]
    for i in range(1, len(target)):
        _copy_row(target[i], first, f32(1), False)


@kernel
def column_sums(column: ndarray, column_step: int, source: ndarray, first: int, sums: ndarray) -> None:
    """Of as many columns from `first` as `sums` has room for."""
    sums[:] = 0
    for i in range(len(source)):
        _copy_row(sums, source[i][first:], f32(1), True)
    for j in range(len(sums)):
        column[(first + j) * column_step] = sums[j]


@kernel
def add_squares(row: ndarray, time: int, tally: tuple) -> None:
    """`tally` is a sum for each time, or empty if none is wanted, and whether products round to bf16."""
    by_time, rounds = tally
    if len(by_time):
        squares = f32(0)
        for j in range(len(row)):
            value = to_bf16(row[j]) if rounds else row[j]
            squares += value * value
        by_time[time] += squares


@kernel
def set_energy(total: ndarray, by_time: ndarray, weights: ndarray, start: float, accumulate: bool) -> None:
    """It clears the sums for the next step."""
    energy = total[0] if accumulate else start
    for t in range(len(by_time)):
        energy += weights[t] * by_time[t] if weights[t] else 0.0
    total[0], by_time[:] = energy, 0


@kernel
def sum_squares(source: ndarray, tally: tuple) -> None:
    for t in range(len(source)):
        for b in range(source.shape[1]):
            add_squares(source[t, b], t, tally)


@kernel
def splice(target: ndarray, source: ndarray, positions: ndarray, interleaved: bool, ones: bool) -> None:
    taps, dim = len(positions), source.shape[2]
    for t in range(len(target)):
        if positions[:, t].min() < 0:
            target[t] = 0
        for b in range(target.shape[1]):
            out = target[t, b]
            if interleaved and taps == 2 and min(positions[0, t], positions[1, t]) >= 0:  # this vectorises
                first, second = source[positions[0, t], b], source[positions[1, t], b]
                for j in range(dim):
                    out[2 * j], out[2 * j + 1] = first[j], second[j]
            else:
                for tap in range(taps):
                    if positions[tap, t] >= 0 and interleaved:
                        for j in range(dim):
                            out[j * taps + tap] = source[positions[tap, t], b, j]
                    elif positions[tap, t] >= 0:
                        _copy_row(
                            out[tap * dim : (tap + 1) * dim], source[positions[tap, t], b], f32(1), False
                        )
            for j in range(taps * dim, len(out)):
                out[j] = ones and j == taps * dim


@kernel
def unsplice(
    target: ndarray,
    source: ndarray,
    step: int,
    positions: ndarray,
    interleaved: bool,
    add: bool,
    tally: tuple,
) -> None:
    taps, (_, batch, dim) = len(positions), target.shape
    for t in range(len(target)):
        for b in range(batch):
            out = target[t, b]
            if not add:
                out[:] = 0
            for tap in range(taps):
                if positions[tap, t] < 0:
                    continue
                row = source[(positions[tap, t] * batch + b) * step + (tap if interleaved else tap * dim) :]
                if not interleaved:
                    _copy_row(out, row, f32(1), True)
                elif taps == 2:  # this vectorises
                    for j in range(dim):
                        out[j] += row[2 * j]
                else:
                    for j in range(dim):
                        out[j] += row[taps * j]
            add_squares(out, t, tally)


@kernel
def sum_blocks(target: ndarray, source: ndarray, table: ndarray, accumulate: bool) -> None:
    """Blocks that follow each other on both sides go as one run, since a block may be a few values."""
    blocks, width, count = len(table), target.shape[1] // len(table), 0
    runs = np.empty((table.size, 3), np.uint64)  # to, from, length
    for k in range(table.shape[1]):
        for n in range(blocks):
            if table[n, k] > 0 and n and table[n - 1, k] == table[n, k] - 1:
                runs[count - 1, 2] += width
            elif table[n, k] >= 0:
                runs[count, 0], runs[count, 1], runs[count, 2] = n * width, table[n, k] * width, width
                count += 1
    for i in range(len(target)):
        out, row = target[i], source[i]
        for j in range(0 if accumulate else len(out)):
            out[j] = 0
        for run in range(count):
            to, start = runs[run, 0], runs[run, 1]
            for step in range(runs[run, 2]):
                out[to + step] += row[start + step]


@kernel
def apply_mask(target: ndarray, source: ndarray, mask: ndarray) -> None:
    for t in range(len(target)):
        into, row = target[t], source[t]
        for j in range(len(mask)):
            into[j] = row[j] * mask[j]


@kernel
def _mix(bits: np.uint32) -> np.uint32:
    bits = np.uint32((bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32((bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(bits ^ (bits >> np.uint32(16)))


@kernel
def dropout_mask(
    mask: ndarray, seed: ndarray, scheduled: ndarray, salt: int, own: float, continuous: bool
) -> None:
    p = own if scheduled[0] < 0 else scheduled[0]
    stream = _mix(np.uint32(_mix(np.uint32(seed[0])) + np.uint32(salt)))
    for i in range(len(mask)):
        draw = (_mix(np.uint32(_mix(np.uint32(i)) ^ stream)) >> np.uint32(8)) / (1 << 24)
        mask[i] = 1 + 2 * p * (2 * draw - 1) if continuous else (draw >= p) / (1 - p)
