"""Views that refuse a range outside the array, where NumPy would clip it or wrap it around."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from components.matrix.arrays import Array, namespace


def _span(start: int, count: int, size: int) -> slice:
    if not 0 <= start <= start + count <= size:
        raise IndexError(f"{count} elements from {start} do not lie within {size}")
    return slice(start, start + count)


def row_range(array: Array, start: int, count: int) -> Array:
    """Return a view of `count` rows from `start`."""
    return array[_span(start, count, len(array))]


def col_range(array: Array, start: int, count: int) -> Array:
    """Return a view of `count` columns from `start`."""
    return array[..., _span(start, count, array.shape[-1])]


def submatrix(array: Array, first_row: int, rows: int, first_column: int, columns: int) -> Array:
    """Return a view of a block, given its first row and column and their counts."""
    return col_range(row_range(array, first_row, rows), first_column, columns)


def slice_axis(array: Array, axis: int, start: int, end: int, step: int = 1) -> Array:
    """Return the view start:end:step along one axis, which must not be empty.

    With a negative step, an end of -1 goes on through index 0.
    """
    axis = normalize_axis_index(axis, array.ndim)
    size = array.shape[axis]
    goes_up = step > 0 and 0 <= start < end <= size
    goes_down = step < 0 and -1 <= end < start < size
    if not (goes_up or goes_down):
        raise IndexError(f"{start}:{end}:{step} is not a slice of {size} elements")
    return array[(slice(None),) * axis + (slice(start, end if end >= 0 else None, step),)]


def select(array: Array, axis: int, index: int) -> Array:
    """Return the view at one index of an axis. It has one axis fewer, even where that leaves none."""
    return slice_axis(array, axis, index, index + 1).squeeze(axis)


def strided_matrix(vector: Array, rows: int, columns: int, stride: int) -> Array:
    """Return a view of a vector as rows that begin `stride` elements apart, and may overlap."""
    if vector.ndim != 1 or min(rows, columns, stride) < 0:
        raise ValueError("expected a vector, and sizes that are not negative")
    _span(0, (rows - 1) * stride + columns if rows and columns else 0, len(vector))
    step = vector.strides[0]
    return namespace(vector).lib.stride_tricks.as_strided(vector, (rows, columns), (stride * step, step))


def compatible(first: Array, *others: Array) -> bool:
    """Whether they have one type and lie on one device."""
    places = [(array.dtype, str(array.device)) for array in (first, *others)]
    return len(set(places)) == 1


def broadcastable(*arrays: Array, last_is_whole: bool = False) -> bool:
    """Return whether the arrays broadcast together.

    With `last_is_whole`, the last array must not be stretched, so that it could hold the result.
    """
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        return False
    return not last_is_whole or shape == (1,) * (len(shape) - arrays[-1].ndim) + arrays[-1].shape


def is_whole(array: Array) -> bool:
    """Whether the view reaches every byte of the array that owns its memory."""
    owner = array
    while getattr(owner, "base", None) is not None:
        owner = owner.base
    total = owner.nbytes if hasattr(owner, "nbytes") else memoryview(owner).nbytes
    if not array.size:
        return not total
    reached = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride > reached:
            return False
        reached += stride * (size - 1)
    return bool(reached == total)
