"""`Preconditioner.refresh` in three kernels. In NumPy it takes a quarter of a small network's step."""

import numpy as np
from numpy import ndarray

from components.backends.cpu.jit import allocating_kernel, f32, to_bf16
from components.backends.cpu.kernels import eigen
from components.backends.natural_gradient import DELTA, EPSILON, ORTHOGONALITY, Preconditioner
from components.backends.reference import Backend
from components.rounding import round_up


@allocating_kernel
def _set_lengths(lengths: ndarray, spectrum: ndarray, alpha: float, dim: int) -> None:
    """Set the length that each row of W should have, which is the root of e."""
    smoothing = spectrum[-1] * (1 + alpha) + alpha * spectrum[:-1].sum() / dim
    for i in range(len(lengths)):
        lengths[i] = np.sqrt(spectrum[i] / (spectrum[i] + smoothing))


@allocating_kernel
def _blend(
    product: ndarray, basis: ndarray, spectrum: ndarray, lengths: ndarray, energy: float, settings: tuple
) -> float:
    """Turn `product` into Y divided by the trace of T, and return that trace."""
    alpha, dim, eta, rows = settings
    trace = eta * energy / rows + (1 - eta) * (spectrum[:-1].sum() + dim * spectrum[-1])
    _set_lengths(lengths, spectrum, alpha, dim)
    for i in range(len(basis)):
        row, old, to_unit = product[i], basis[i], 1 / (lengths[i] * trace)
        fresh, kept = f32(to_unit * eta / rows), f32(to_unit * (1 - eta) * (spectrum[i] + spectrum[-1]))
        for j in range(len(row)):
            row[j] = fresh * row[j] + kept * old[j]
    return trace


@allocating_kernel
def _solve(
    gram: ndarray, spectrum: ndarray, lengths: ndarray, trace: float, settings: tuple, work: tuple
) -> None:
    """Set the new spectrum from Y Yᵀ in `gram`, and leave in `gram` the matrix that turns Y into W."""
    alpha, dim, eta, _ = settings
    matrix, values, vectors, singular_values, rows = work
    rank = len(gram)
    largest = 1e-30
    for i in range(rank):
        largest = max(largest, gram[i, i])
    for i in range(rank):
        for j in range(rank):
            matrix[i, j] = gram[i, j] * f32(1 / largest)
    eigen.decompose(matrix, values, vectors, singular_values, rows)
    for i in range(rank):  # largest first; `decompose` has done with this array as its scratch
        best = values.argmax()
        singular_values[i] = max(trace * np.sqrt(max(values[best] * largest, 0)), (1 - eta) * spectrum[-1])
        values[best] = -np.inf
        for j in range(rank):
            gram[i, j] = vectors[best, j]
    rho, floor = (trace - singular_values.sum()) / (dim - rank), max(EPSILON, DELTA * singular_values[0])
    for i in range(rank):
        spectrum[i] = max(singular_values[i] - rho, floor)
    spectrum[-1] = max(rho, floor)
    _set_lengths(lengths, spectrum, alpha, dim)
    for i in range(rank):
        row, factor = gram[i], f32(lengths[i] * trace / max(singular_values[i], 1e-15 * trace))
        for j in range(rank):
            row[j] *= factor


@allocating_kernel
def _is_off_orthogonal(overlap: ndarray, lengths: ndarray) -> bool:
    failures = 0
    for i in range(len(lengths)):
        for j in range(len(lengths)):
            both = lengths[i] * lengths[j]
            failures += not abs(overlap[i, j] - (i == j) * both) <= ORTHOGONALITY * both
    return failures > 0


@allocating_kernel
def _round(values: ndarray) -> None:
    for j in range(len(values)):
        values[j] = to_bf16(values[j])


def record_refresh(ops: Backend, side: Preconditioner, rows: int, round_to_bf16: bool) -> None:
    """Record `Preconditioner.refresh`, for a minibatch of `rows` rows.

    With `round_to_bf16`, W is kept exact in bf16, so that H, W Wᵀ and the projections come from the same W.
    """
    estimation = side.estimation
    rank = side.rank
    lengths = np.empty(side.rank)
    settings = float(estimation.alpha), estimation.dim, estimation.forgetting(rows), rows
    width = round_up(rank, 32)  # whole turns of a vector loop
    squares = np.zeros((2 * rank + 2, width), np.float32)
    work = squares[:rank], np.empty(rank), squares[rank:-2], np.empty(rank), squares[-2:]
    with ops.record() as square:
        ops.gemm(side.gram, side.product, side.product.T, precise=True)
    with ops.record() as rotate:
        ops.gemm(side.basis, side.gram, side.product, precise=True)
    with ops.record() as overlap:
        ops.gemm(side.overlap, side.basis, side.basis.T, precise=True)

    def refresh() -> None:
        energy = side.energy.item()
        if not energy < 1e30:  # a minibatch that is not finite changes nothing
            return
        trace = _blend(side.product, side.basis, side.spectrum, lengths, energy, settings)
        square.run()
        _solve(side.gram, side.spectrum, lengths, trace, settings, work)
        rotate.run()
        overlap.run()
        if _is_off_orthogonal(side.overlap, lengths):
            side.straighten(ops, lengths)
        if round_to_bf16:
            _round(side.basis.reshape(-1))
            overlap.run()

    ops.emit(refresh)
