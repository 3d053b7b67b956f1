"""Products whose operands tensor cores can read at full speed.

cuBLAS takes its fast kernels only if every operand starts on 16 bytes, and its rows are whole multiples of
them. A layer whose width is no multiple of 8, as many a tree gives, goes by way of padded copies.
"""

from collections.abc import Callable
from typing import NamedTuple

from components.backends.arguments import layout
from components.backends.cuda.launcher import Launcher
from components.matrix.arrays import Array
from components.rounding import padded

_ALIGNMENT = 16  # bytes
_LEAST_WORK = 1 << 26  # multiplications; a smaller product costs less than the launches that would pad it


class _Operand(NamedTuple):
    """A matrix as it lies in memory, with the product's axis (m, n or k) for its rows and for its columns."""

    stored: Array
    row_axis: str
    column_axis: str
    is_transposed: bool

    @classmethod
    def of(cls, matrix: Array, row_axis: str, column_axis: str) -> "_Operand":
        if layout(matrix)[0]:
            return cls(matrix.T, column_axis, row_axis, True)
        return cls(matrix, row_axis, column_axis, False)


def _is_aligned(ops: Launcher, stored: Array) -> bool:
    return ops.device.address(stored) % _ALIGNMENT == 0 and stored.strides[0] % _ALIGNMENT == 0


def multiply_aligned(
    ops: Launcher,
    c: Array,
    a: Array,
    b: Array,
    reads_c: bool,
    multiply: Callable[[Array, Array, Array], None],
) -> None:
    """Call `multiply(c, a, b)`, with a padded copy in the place of each operand that needs one."""
    sizes = {"m": c.shape[0], "n": c.shape[1], "k": a.shape[1]}
    if c.size * sizes["k"] < _LEAST_WORK or b.shape != (sizes["k"], sizes["n"]) or len(a) != len(c):
        multiply(c, a, b)
        return
    operands = [_Operand.of(c, "m", "n"), _Operand.of(a, "m", "k"), _Operand.of(b, "k", "n")]
    for operand in operands:
        sizes[operand.column_axis] = padded(sizes[operand.column_axis])

    shapes = [(sizes[operand.row_axis], sizes[operand.column_axis]) for operand in operands]
    needs_copy = [
        shape != operand.stored.shape or not _is_aligned(ops, operand.stored)
        for operand, shape in zip(operands, shapes, strict=True)
    ]
    byte_shapes = [
        (rows, columns * operand.stored.itemsize) if is_copied else (0, 0)
        for operand, (rows, columns), is_copied in zip(operands, shapes, needs_copy, strict=True)
    ]
    matrices = []
    for operand, buffer, is_copied in zip(
        operands, ops.scratch(*byte_shapes, dtype="u1"), needs_copy, strict=True
    ):
        stored = operand.stored
        if is_copied:
            stored = buffer.view(stored.dtype)
            if reads_c or operand is not operands[0]:
                _copy_padded(ops, stored, operand.stored)
        matrices.append(stored.T if operand.is_transposed else stored)
    multiply(*matrices)
    if needs_copy[0]:
        ops.scaled_copy(c, matrices[0][: c.shape[0], : c.shape[1]])


def _copy_padded(ops: Launcher, target: Array, source: Array) -> None:
    rows, columns = source.shape
    ops.scaled_copy(target[:rows, :columns], source)
    if columns < target.shape[1]:
        ops.fill(target[:rows, columns:], 0.0)
    if rows < len(target):
        ops.fill(target[rows:], 0.0)
