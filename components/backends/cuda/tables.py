"""Many small products or copies in one launch, from a table of tiles."""

from collections.abc import Sequence

import numpy as np

from components.backends.cuda.launcher import Launcher
from components.backends.cuda.source import KERNELS
from components.matrix.arrays import Array
from components.rounding import ceil_div

# The structs of the same names in products.cu.
_TILE = np.dtype(",".join(["u8"] * 3 + ["i4"] * 8 + ["f4"] * 2))
_COPY = np.dtype(",".join(["u8"] * 2 + ["i4"] * 6))
_SIZE = 64
_GRAM_ROWS = 512  # that one block sums


def _corners(rows: int, columns: int) -> tuple[np.ndarray, ...]:
    """Return each tile's first row and column, and its height and width."""
    top, left = np.mgrid[0:rows:_SIZE, 0:columns:_SIZE].reshape(2, -1)
    return top, left, np.minimum(rows - top, _SIZE), np.minimum(columns - left, _SIZE)


def _steps(array: Array) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]


def _launch(
    ops: Launcher, name: str, layout: np.dtype, fields: list[tuple], dtype: np.dtype, keep: object
) -> None:
    """Record one launch with a block for each tile. `fields` has the struct's columns for each matrix."""
    if fields:
        tiles = np.concatenate(
            [np.rec.fromarrays(np.broadcast_arrays(*columns), layout) for columns in fields]
        )
        table = ops.to_device(tiles.view(np.uint8))
        ops.kernels(KERNELS / "products.cu", dtype).launch(name, (len(tiles),), (256,), table, keep=keep)


def multiply_all(
    ops: Launcher, products: Sequence[tuple[Array, Array, Array]], alpha: float = 1.0, beta: float = 0.0
) -> None:
    """c = alpha a b + beta c in true float32, for each (c, a, b). No c may overlap another array."""
    fields = []
    address = ops.device.address
    for c, a, b in sorted(products, key=lambda product: -product[1].shape[1]):  # the slowest tiles first
        top, left, *sizes = _corners(*c.shape)
        starts = (
            address(c) + top * c.strides[0] + left * 4,
            address(a) + top * a.strides[0],
            address(b) + left * b.strides[1],
        )
        fields.append((*starts, *sizes, a.shape[1], _steps(c)[0], *_steps(a), *_steps(b), alpha, beta))
    _launch(ops, "multiply_tiles", _TILE, fields, products[0][1].dtype if products else ops.dtype, products)


def grams(ops: Launcher, pairs: Sequence[tuple[Array, Array]]) -> None:
    """Record `Backend.grams`.

    Each h is long and thin, so stretches of its rows go to many blocks, and a second product sums them.
    """
    counts = [ceil_div(len(h), _GRAM_ROWS) for _, h in pairs]
    partials = ops.scratch(*((count, *gram.shape) for count, (gram, _) in zip(counts, pairs, strict=True)))
    ones = ops.to_device(np.ones((1, max(counts, default=1)), np.float32))
    stretches = []
    sums = []
    for (gram, h), partial in zip(pairs, partials, strict=True):
        for index in range(len(partial)):
            stretch = h[index * _GRAM_ROWS : (index + 1) * _GRAM_ROWS]
            stretches.append((partial[index], stretch.T, stretch))
        sums.append((gram.reshape(1, -1), ones[:, : len(partial)], partial.reshape(len(partial), -1)))
    multiply_all(ops, stretches)
    multiply_all(ops, sums)


def copy_all(ops: Launcher, copies: Sequence[tuple[Array, Array]]) -> None:
    """Record the copying of each (target, source) pair, from float32 to the activations' type."""
    fields = []
    for target, source in copies:
        top, left, *sizes = _corners(*target.shape)
        starts = (ops.device.address(x) + top * x.strides[0] + left * x.strides[1] for x in (target, source))
        fields.append((*starts, *sizes, *_steps(target), *_steps(source)))
    _launch(ops, "copy_tiles", _COPY, fields, ops.activation_dtype, copies)
