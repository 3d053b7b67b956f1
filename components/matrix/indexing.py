"""Gathers and scatters. An index of -1 means "no such row", where NumPy would take the last one.

Rows are the first axis and columns the last, so these also serve (time, batch, dim) activations.
Indexes are integer arrays of the same library as the data.
"""

from collections.abc import Sequence

import numpy as np

from components.matrix.arrays import Array, expect_shape, namespace


def _along(vector: Array, axis: int, ndim: int) -> Array:
    """Reshape a vector to broadcast along one axis of an array with `ndim` axes."""
    return vector.reshape(-1, *[1] * (ndim - 1 - axis % ndim))


def _gather(source: Array, indexes: Array, axis: int, absent: float) -> Array:
    # `where` and not a boolean mask, which would make the host wait for a GPU.
    xp = namespace(source)
    taken = source.take(xp.maximum(indexes, 0), axis)
    return xp.where(_along(indexes >= 0, axis, source.ndim), taken, source.dtype.type(absent))


def take_rows(source: Array, indexes: Array) -> Array:
    """Return the array whose row r is source[indexes[r]], or zeros for -1."""
    return _gather(source, indexes, 0, 0)


def take_cols(source: Array, indexes: Array) -> Array:
    """Return the array whose column c is source[..., indexes[c]], or zeros for -1."""
    return _gather(source, indexes, -1, 0)


def take_rows_clamped(source: Array, start: int, end: int, low: int, high: int) -> Array:
    """Return the rows start to end - 1, with each index clamped to between low and high, both included."""
    if not 0 <= low <= high < len(source):
        raise IndexError(f"cannot clamp {len(source)} rows to {low}..{high}")
    return source[namespace(source).arange(start, end).clip(low, high)]


def mul_rows(target: Array, source: Array, indexes: Array) -> None:
    """target[r] *= source[indexes[r]], unless the index is -1."""
    expect_shape(indexes, target.shape[:1])
    target *= _gather(source, indexes, 0, 1)


def add_to_rows(target: Array, source: Array, indexes: Array, alpha: float = 1.0) -> None:
    """target[indexes[r]] += alpha * source[r], unless the index is -1. Repeated indexes add up."""
    expect_shape(source, (len(indexes), *target.shape[1:]))
    xp = namespace(target)
    present = _along(indexes >= 0, 0, source.ndim)
    xp.add.at(target, xp.maximum(indexes, 0), xp.where(present, alpha * source, 0))


def read_rows(target: Array, views: Sequence[Array | None], alpha: float = 1.0, add: bool = False) -> None:
    """Row r becomes, or gains, alpha * views[r]. The views may lie in different arrays; None is zeros."""
    for row, view in zip(target, views, strict=True):
        row[...] = (row if add else 0) + (0 if view is None else alpha * view)


def write_rows(views: Sequence[Array | None], source: Array, alpha: float = 1.0, add: bool = False) -> None:
    """views[r] becomes, or gains, alpha * source[r]. None is skipped."""
    for view, row in zip(views, source, strict=True):
        if view is not None:
            view[...] = (view if add else 0) + alpha * row


def _sum_ranges(source: Array, ranges: Array, axis: int) -> Array:
    xp = namespace(source)
    # reduceat needs every bound to be an index, so the end of the axis gets one more element.
    front = xp.moveaxis(source, axis, 0)
    extended = xp.concatenate([front, xp.zeros((1, *front.shape[1:]), source.dtype)])
    filled = ranges[:, 0] < ranges[:, 1]
    bounds = xp.where(filled[:, None], ranges, 0).ravel()
    sums = xp.add.reduceat(extended, bounds, axis=0, dtype=np.float64)[::2]
    return xp.moveaxis(xp.where(_along(filled, 0, source.ndim), sums, 0).astype(source.dtype), 0, axis)


def sum_col_ranges(source: Array, ranges: Array) -> Array:
    """Return the array whose column c sums the columns ranges[c, 0] to ranges[c, 1] - 1, if any."""
    return _sum_ranges(source, ranges, -1)


def sum_row_ranges(source: Array, ranges: Array) -> Array:
    """Return the array whose row r sums the rows ranges[r, 0] to ranges[r, 1] - 1, if any."""
    return _sum_ranges(source, ranges, 0)


def add_elements(target: Array, rows: Array, columns: Array, values: Array | float) -> None:
    """target[rows[i], columns[i]] += values[i], unless the column is -1. Repeated places add up."""
    xp = namespace(target)
    xp.add.at(target, (rows, xp.maximum(columns, 0)), xp.where(columns >= 0, values, 0).astype(target.dtype))


def add_to_elements(target: Array, columns: Array, alpha: float) -> None:
    """target[r, columns[r]] += alpha, unless the column is -1."""
    expect_shape(columns, target.shape[:1])
    add_elements(target, namespace(target).arange(len(target)), columns, alpha)


def set_rows_from_vector(target: Array, vector: Array) -> None:
    """Fill the target's rows from a vector, which holds either one row for all or every row in turn."""
    target[...] = vector if vector.shape == target.shape[1:] else vector.reshape(target.shape)
