"""Kernels that sum frames, and their squares, over windows of time."""

import numpy as np
from numpy import ndarray

from components.backends.cpu.jit import allocating_kernel, f32, kernel
from components.backends.cpu.values import copy_row, widen


@kernel
def forward(sums: ndarray, x: ndarray, targets: ndarray, starts: ndarray, sources: ndarray) -> None:
    """Compute `Backend.pool_forward`, given the three arrays of its `TimeMap`."""
    dim = x.shape[2]
    for i in range(len(targets)):
        sums[targets[i]] = 0
        for k in range(starts[i], starts[i + 1]):
            for b in range(x.shape[1]):
                row, total, squares = x[sources[k], b], sums[targets[i], b, :dim], sums[targets[i], b, dim:]
                for j in range(dim):
                    total[j] += widen(row[j])
                for j in range(len(squares)):
                    squares[j] += widen(row[j]) * widen(row[j])


@allocating_kernel
def backward(
    x: ndarray, d_sums: ndarray, dx: ndarray, targets: ndarray, starts: ndarray, sources: ndarray
) -> None:
    """Compute `Backend.pool_backward`, given the three arrays of its `TimeMap`."""
    dim = x.shape[2]
    out = np.empty(dim, np.float32)
    for i in range(len(targets)):
        for b in range(x.shape[1]):
            row = x[targets[i], b]
            out[:] = 0
            for k in range(starts[i], starts[i + 1]):
                total, squares = d_sums[sources[k], b, :dim], d_sums[sources[k], b, dim:]
                for j in range(dim):
                    out[j] += total[j]
                for j in range(len(squares)):
                    out[j] += f32(2) * widen(row[j]) * squares[j]
            copy_row(dx[targets[i], b], out)
