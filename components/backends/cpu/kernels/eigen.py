"""Symmetric eigenproblems of natural gradient's size, on which LAPACK spends most of its time in calls.

Householder reflections make the matrix tridiagonal, and implicit QR steps with Wilkinson's shift make it
diagonal (Golub and Van Loan, Matrix Computations, 8.3). Every inner loop runs along whole rows.
"""

import numpy as np
from numpy import ndarray

from components.backends.cpu.jit import f32, kernel

_NEGLIGIBLE = 3e-8  # of the neighbouring diagonal elements
_TINY = 1e-18  # beside a matrix of norm 1 or less; squares of what is larger are not denormal
_MAX_STEPS_PER_VALUE = 30


@kernel
def _combine_rows(result: ndarray, matrix: ndarray, weights: ndarray, first: int) -> None:
    """Set `result` to the weighted sum of the matrix's rows from `first` on."""
    result[:] = 0
    for i in range(first, len(matrix)):
        row, weight = matrix[i], weights[i]
        for j in range(len(result)):
            result[j] += weight * row[j]


@kernel
def _tridiagonalize(matrix: ndarray, vectors: ndarray, off_diagonal: ndarray, v: ndarray, w: ndarray) -> None:
    """Reduce `matrix` to tridiagonal form by Householder reflections.

    It leaves the diagonal in `matrix`, the rest in `off_diagonal`, and the rotation in `vectors`.
    """
    size = len(matrix)
    for k in range(size - 1):
        v[: k + 1], squares = 0, 0.0
        for j in range(k + 1, size):
            v[j] = matrix[k, j] if abs(matrix[k, j]) > _TINY else 0
            squares += np.float64(v[j]) ** 2
        off_diagonal[k] = -np.copysign(np.sqrt(squares), v[k + 1])
        if not squares:
            continue
        scale = f32((squares - off_diagonal[k] * v[k + 1]) ** -0.5)  # so that the reflection is I - v vᵀ
        v[k + 1] -= off_diagonal[k]
        for j in range(size):
            v[j] *= scale
        _combine_rows(w, matrix, v, k + 1)
        half = f32(0)
        for j in range(size):
            half += f32(0.5) * v[j] * w[j]
        for j in range(size):
            w[j] -= half * v[j]
        for i in range(k + 1, size):
            row, v_i, w_i = matrix[i], v[i], w[i]
            for j in range(len(row)):
                row[j] -= v_i * w[j] + w_i * v[j]
        _combine_rows(w, vectors, v, k + 1)
        for i in range(k + 1, size):
            row, v_i = vectors[i], v[i]
            for j in range(len(row)):
                row[j] -= v_i * w[j]


@kernel
def _chase(values: ndarray, off_diagonal: ndarray, vectors: ndarray, first: int, last: int) -> None:
    """Take one QR step on the block from `first` to `last`, whose off-diagonal has no zero."""
    gap, corner = (values[last - 1] - values[last]) / 2, off_diagonal[last - 1] ** 2
    shift = values[last] - corner / (gap + np.copysign(np.sqrt(gap * gap + corner), gap))
    kept, bulge = values[first] - shift, off_diagonal[first]
    for k in range(first, last):
        length = np.sqrt(kept * kept + bulge * bulge)
        cos, sin = (kept / length, bulge / length) if length else (1.0, 0.0)
        if k > first:
            off_diagonal[k - 1] = length
        mixed = sin * (values[k + 1] - values[k]) + 2 * cos * off_diagonal[k]
        values[k] += sin * mixed
        values[k + 1] -= sin * mixed
        kept = off_diagonal[k] = cos * mixed - off_diagonal[k]
        if k + 1 < last:
            bulge = sin * off_diagonal[k + 1]
            off_diagonal[k + 1] *= cos
        upper, lower, c, s = vectors[k], vectors[k + 1], f32(cos), f32(sin)
        for j in range(len(upper)):
            upper[j], lower[j] = c * upper[j] + s * lower[j], c * lower[j] - s * upper[j]


@kernel
def decompose(
    matrix: ndarray, values: ndarray, vectors: ndarray, off_diagonal: ndarray, rows: ndarray
) -> None:
    """Write the eigenvalues to the float64 `values`, in no order, and the eigenvectors to `vectors` as rows.

    `matrix` is spoilt. `off_diagonal` is float64 scratch, and `rows` is two rows of float32 scratch. All the
    float32 arrays are equally wide, and may be padded with zeros.
    """
    size = len(matrix)
    vectors[:] = 0
    for i in range(size):
        vectors[i, i] = 1
    _tridiagonalize(matrix, vectors, off_diagonal, rows[0], rows[1])
    for i in range(size):
        values[i] = matrix[i, i]
    last = size - 1
    for _ in range(_MAX_STEPS_PER_VALUE * size):
        first = last
        while first and abs(off_diagonal[first - 1]) > _TINY + _NEGLIGIBLE * (
            abs(values[first - 1]) + abs(values[first])
        ):
            first -= 1
        if first < last:
            _chase(values, off_diagonal, vectors, first, last)
        elif last > 0:
            last -= 1
        else:
            break
