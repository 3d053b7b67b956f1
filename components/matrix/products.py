"""Products that accumulate, and the triangular, block-diagonal and sparse kinds of matrix.

A transposed operand is a `.T` view. With beta = 0 the target is not read, so it may hold NaN.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from components.matrix.arrays import Array, expect_shape, namespace
from components.matrix.indexing import add_elements

Sparse = Any  # of scipy.sparse or cupyx.scipy.sparse


def accumulate(target: Array, value: Array, alpha: float = 1.0, beta: float = 1.0) -> None:
    """target = alpha value + beta target. The value may broadcast."""
    target[...] = alpha * value + beta * target if beta else alpha * value


def gemm(c: Array, a: Array | Sparse, b: Array | Sparse, alpha: float = 1.0, beta: float = 0.0) -> None:
    """c = alpha a b + beta c. One operand may be sparse, or all three may be stacks of matrices."""
    product = a @ b
    expect_shape(c, product.shape)
    accumulate(c, product, alpha, beta)


def gemm_batched(
    cs: Sequence[Array], a: Sequence[Array], b: Sequence[Array], alpha: float = 1.0, beta: float = 0.0
) -> None:
    """Apply `gemm` to each of several triples of views."""
    triples = list(zip(cs, a, b, strict=True))  # so that unequal lengths raise before anything is written
    for operands in triples:
        gemm(*operands, alpha=alpha, beta=beta)


def _block_spans(blocks: Sequence[Array], axis: int) -> list[slice]:
    bounds = itertools.accumulate((block.shape[axis] for block in blocks), initial=0)
    return [slice(*pair) for pair in itertools.pairwise(bounds)]


def block_diagonal(blocks: Sequence[Array]) -> Array:
    """Return the dense matrix that has these blocks down its diagonal."""
    rows = _block_spans(blocks, 0)
    columns = _block_spans(blocks, 1)
    result = namespace(blocks[0]).zeros((rows[-1].stop, columns[-1].stop), blocks[0].dtype)
    for block, row_span, column_span in zip(blocks, rows, columns, strict=True):
        result[row_span, column_span] = block
    return result


def gemm_blocks(c: Array, a: Array, blocks: Sequence[Array], alpha: float = 1.0, beta: float = 0.0) -> None:
    """c = alpha a block_diagonal(blocks) + beta c, without multiplying by the zeros."""
    inner = _block_spans(blocks, 0)
    outer = _block_spans(blocks, 1)
    expect_shape(a, (*c.shape[:-1], inner[-1].stop))
    expect_shape(c, (*a.shape[:-1], outer[-1].stop))
    gemm_batched([c[..., span] for span in outer], [a[..., span] for span in inner], blocks, alpha, beta)


def add_blocks(target: Array, source: Array, alpha: float = 1.0) -> None:
    """Add alpha times the sum of a larger source's target-sized blocks, or a smaller source tiled."""
    small, large = (target, source) if target.size <= source.size else (source, target)
    rows, columns = small.shape
    if large.shape[0] % rows or large.shape[1] % columns:
        raise ValueError(f"blocks of {small.shape} do not tile {large.shape}")
    down = large.shape[0] // rows
    across = large.shape[1] // columns
    if small is target:
        target += alpha * source.reshape(down, rows, across, columns).sum(axis=(0, 2))
    else:
        target += namespace(source).tile(alpha * source, (down, across))


def add_sparse(target: Array, sparse: Sparse, alpha: float = 1.0) -> None:
    """target += alpha sparse."""
    expect_shape(sparse, target.shape)
    entries = sparse.tocoo()
    add_elements(target, entries.row, entries.col, alpha * entries.data)


def trace_product(a: Array, b: Array | Sparse) -> Array:
    """Return the trace of a b, without computing the rest of the product."""
    expect_shape(b, a.shape[::-1])
    if hasattr(b, "tocoo"):
        entries = b.tocoo()
        return (a[entries.col, entries.row] * entries.data).sum()
    return (a * b.T).sum()


def add_to_diagonal(target: Array, value: float) -> None:
    """Add a number to the diagonal of the target, which need not be square."""
    diagonal = namespace(target).arange(min(target.shape))
    target[diagonal, diagonal] += value


def unpack_lower(packed: Array) -> Array:
    """Return the square matrix whose lower triangle is given row by row, as in SpMatrix and TpMatrix."""
    xp = namespace(packed)
    size = math.isqrt(2 * len(packed))
    expect_shape(packed, (size * (size + 1) // 2,))
    rows = xp.arange(size)[:, None]
    columns = xp.arange(size)
    return xp.tril(packed[rows * (rows + 1) // 2 + xp.minimum(rows, columns)])


def symmetric_from_lower(square: Array) -> Array:
    """Return the symmetric matrix that has this one's lower triangle."""
    expect_shape(square, square.shape[::-1])
    xp = namespace(square)
    return xp.tril(square) + xp.tril(square, -1).T


def gram_lower(target: Array, a: Array, alpha: float = 1.0, beta: float = 0.0) -> None:
    """`gemm(target, a, a.T)` on the lower triangle. What lies above it stays as it is."""
    xp = namespace(target)
    whole = target.copy()
    gemm(whole, a, a.T, alpha, beta)
    target[...] = xp.tril(whole) + xp.triu(target, 1)


def cholesky(square: Array) -> Array:
    """Return the lower-triangular L for which L Lᵀ is the symmetric matrix with this lower triangle."""
    xp = namespace(square)
    factor = xp.linalg.cholesky(symmetric_from_lower(square))
    if not xp.isfinite(factor).all():  # CuPy does not raise
        raise ValueError("the matrix is not positive definite")
    return factor


def inverse_cholesky(square: Array) -> Array:
    """Return the inverse of `cholesky(square)`."""
    xp = namespace(square)
    return xp.tril(xp.linalg.inv(cholesky(square)))


def invert_positive_definite(square: Array) -> Array:
    """Return the inverse of the positive definite matrix that has this lower triangle."""
    inverse = inverse_cholesky(square)
    return inverse.T @ inverse


def approx_equal(a: Array, b: Array, tolerance: float = 0.01) -> bool:
    """Whether the difference is small beside `a`, in the Frobenius norm. It is not symmetric."""
    expect_shape(b, a.shape)
    norm = namespace(a).linalg.norm
    return bool(norm(a - b) <= tolerance * norm(a))


def is_unit(square: Array, tolerance: float = 0.001) -> bool:
    """Whether the squared distance from the identity is at most `tolerance` for each row."""
    expect_shape(square, square.shape[::-1])
    return bool(((square - namespace(square).eye(len(square))) ** 2).sum() <= tolerance * len(square))
