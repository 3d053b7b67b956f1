"""The cases of the operations for convolution, pooling and recurrence."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from components.backends.arguments import Cells, TimeMap, Truncation
from components.backends.sequences import CELL_SUMS, SQUASHED
from components.checks.agreement import Bench, Result
from components.steps.call import rows


def sum_blocks(bench: Bench) -> Iterator[Result]:
    times, batch, dim = bench.shape
    tables: tuple[Any, ...] = (
        [[-1], [0], [1], [0], [1], [2], [1], [2], [-1]],
        bench.rng.integers(-1, 3, (4, 3)),
        [[2], [0]],
    )
    for table, width, accumulate in zip(tables, (dim, dim, 1), (False, True, False), strict=True):
        target, source = (bench.activations(times, batch, count * width) for count in (len(table), 3))
        bench.ops.sum_blocks(target, source, bench.put(table, np.int32), accumulate)
        yield bench.result(target)


def pool(bench: Bench) -> Iterator[Result]:
    times, batch, dim = bench.shape
    rng = bench.rng
    starts = np.cumsum([0, *rng.integers(1, 7, times)])
    indexes = rng.permutation(times), starts, rng.integers(times, size=starts[-1])
    windows = TimeMap(*(bench.put(array, np.int32) for array in indexes))
    for kinds in (1, 2):
        x = bench.activations()
        dx = bench.activations()
        sums = bench.normal(times, batch, kinds * dim)
        bench.ops.pool_forward(sums, x, windows)
        bench.ops.pool_backward(x, bench.normal(*sums.shape), dx, windows)
        yield from map(bench.result, (sums, dx))


def truncate(bench: Bench) -> Iterator[Result]:
    """Check backprop truncation, on rows whose lengths are far to either side of the two limits."""
    times, batch, _ = bench.shape
    rng = bench.rng
    values = rng.standard_normal(bench.shape)
    values *= rng.choice([1, 4, 16], (times, batch, 1)) / np.linalg.norm(values, axis=2, keepdims=True)
    boundaries = bench.put(rng.integers(2, size=times * batch), np.int32)
    dx = bench.activations()
    for limits in (4.0, 1.0), (np.inf, np.inf):
        bench.ops.truncate(
            rows(bench.activations(values=values)), rows(dx), Truncation(0.5, *limits, boundaries)
        )
        yield bench.result(dx)


def lstm(bench: Bench) -> Iterator[Result]:
    count = bench.shape[0] * bench.shape[1]
    dim = bench.shape[2]
    for has_dropout in (False, True):
        x = bench.activations(count, 5 * dim + 4)
        dx = bench.activations(count, 5 * dim + 1)
        gates = slice(1, 4 * dim + 1)
        previous = slice(4 * dim + 1, 5 * dim + 1)
        cells = Cells(x[:, gates], x[:, previous], x[:, -3:] if has_dropout else None, bench.normal(3, dim))
        y = bench.activations(count, 2 * dim)
        dy = bench.activations(count, 2 * dim)
        sums = bench.normal(CELL_SUMS, dim)
        bench.ops.lstm_forward(cells, y)
        bench.ops.lstm_backward(cells, dy, dx[:, gates], dx[:, previous], bench.normal(SQUASHED, dim), sums)
        yield from map(bench.result, (y, dx, sums))


CASES = sum_blocks, pool, truncate, lstm
