"""Matrix products for one thread, tuned to the thin and the small matrices of a TDNN-F.

BLAS copies both operands into panels before it multiplies, and with a thin side it then waits on memory.
Here `a` is read where it lies, and what comes next is fetched while the arithmetic runs.
"""

import math

import numpy as np

from components import rounding
from components.backends.arguments import layout
from components.backends.cpu.blas import check_product
from components.backends.cpu.jit import ceil_div, f32, kernel
from components.backends.cpu.tiles import (
    MAX_VECTORS,
    ROWS,
    SQUARE,
    SUPPORTED,
    WIDTH,
    copy_vector,
    floats_at,
    multiply_tile,
    transpose_square,
)

PANEL = WIDTH * MAX_VECTORS
RESIDENT = 80 * 1024  # floats that can stay in the second cache, beside what streams through it
_MAX_DEPTH = 768
_MAX_TRANSPOSED_DEPTH = 96  # each step of it is another cache line
_THIN = 256
_WORTH_THREADS = 10**7  # multiplications

Matrix = tuple[int, int, int]  # address, and the bytes down and across

_MATRIX = [("address", "i8"), ("down", "i8"), ("across", "i8")]
_SIZES = [("rows", "i8"), ("columns", "i8"), ("depth", "i8")]
# A product's arguments as one record, which Numba unpacks far faster than as many numbers.
PLAN = np.dtype(
    [
        *((name, _MATRIX) for name in ("c", "addend", "a", "b")),
        ("whole", _SIZES),
        ("block", _SIZES),  # what is worked on at a time
        ("panel", "i8"),  # columns of b that are packed together
        ("scratch", "i8"),
    ]
)


@kernel
def _transpose(target: int, target_down: int, source: int, source_down: int, rows: int, columns: int) -> None:
    """`rows` and `columns` are the source's."""
    for top in range(0, rows - SQUARE + 1, SQUARE):
        for left in range(0, columns - SQUARE + 1, SQUARE):
            transpose_square(
                (target + left * target_down + 4 * top, target_down),
                (source + top * source_down + 4 * left, source_down),
            )
    for row in range(rows):
        for column in range(columns - columns % SQUARE if row < rows - rows % SQUARE else 0, columns):
            floats_at(target + column * target_down)[row] = floats_at(source + row * source_down)[column]


@kernel
def pack(panel: int, b: Matrix, depth: int, columns: int) -> None:
    (source, down, across), size, vectors = b, 4 * WIDTH, ceil_div(columns, WIDTH)
    for step in range(depth if columns % WIDTH else 0):  # stale values could be slow denormals
        for column in range(WIDTH):
            floats_at(panel + size * (vectors * (step + 1) - 1))[column] = 0
    if across != 4:
        _transpose(panel, size * vectors, source, across, columns, depth)
        return
    for step in range(depth):
        line, row = panel + size * vectors * step, source + down * step
        for vector in range(columns // WIDTH):
            copy_vector((line + size * vector, row + size * vector))
        for column in range(columns - columns % WIDTH, columns):
            floats_at(line)[column] = floats_at(row)[column]


@kernel
def _multiply_block(
    c: tuple, a: Matrix, shape: tuple, panel: int, scratch: int, scales: tuple, upcoming: tuple
) -> None:
    """Rows of `a` by the packed panels. A tile that overhangs `c` goes by way of scratch.

    `upcoming` is (address, down, bytes across) of the rows to prefetch meanwhile, one for each step of depth.
    With no bytes, each tile prefetches the rows of `a` below its own.
    """
    (target, target_down, addend, addend_down), (left, down, across), (rows, columns, depth) = c, a, shape
    packed, spare, tiles = scratch + 4 * ROWS * PANEL, 4 * PANEL, 0
    tiles_a_row = max(ceil_div(rows, ROWS) * ceil_div(columns, panel) // depth, 1)
    pace = ceil_div(upcoming[2], tiles_a_row * depth)
    for top in range(0, rows, ROWS):
        height, start = min(ROWS, rows - top), left + top * down
        ahead = (start + ROWS * down, across, down)
        for first in range(0, columns, panel):
            if pace:
                line, part = divmod(tiles, tiles_a_row)
                ahead, tiles = (upcoming[0] + line * upcoming[1] + part * pace * depth, pace, 0), tiles + 1
            width = min(panel, columns - first)
            b = (packed + 4 * first * depth, ceil_div(width, WIDTH), depth)
            to, plus = target + top * target_down + 4 * first, addend + top * addend_down + 4 * first
            whole = height == ROWS and width % WIDTH == 0
            where = (to, target_down, plus, addend_down) if whole else (scratch, spare, scratch, spare)
            multiply_tile(
                where, (start, down, across, height - 1), b, scales if whole else (scales[0], f32(0)), ahead
            )
            for row in range(0 if whole else height):
                made, before = floats_at(scratch + row * spare), floats_at(plus + row * addend_down)
                out = floats_at(to + row * target_down)
                for column in range(width):
                    out[column] = made[column] + scales[1] * before[column] if scales[1] else made[column]


@kernel
def _multiply(plans: np.ndarray, alpha: float, beta: float) -> None:
    plan = plans[0]
    c, addend, a, b, whole, block = plan.c, plan.addend, plan.a, plan.b, plan.whole, plan.block
    for top in range(0, whole.rows, block.rows):
        for first in range(0, whole.columns, block.columns):
            height, width = min(block.rows, whole.rows - top), min(block.columns, whole.columns - first)
            to, plus = c.address + top * c.down + 4 * first, addend.address + top * addend.down + 4 * first
            for step in range(0, whole.depth, block.depth):
                depth = min(block.depth, whole.depth - step)
                left = a.address + top * a.down + step * a.across
                right = b.address + step * b.down + first * b.across
                for at in range(0, width, plan.panel):
                    into = plan.scratch + 4 * (ROWS * PANEL + at * depth)
                    pack(into, (right + at * b.across, b.down, b.across), depth, min(plan.panel, width - at))
                upcoming = (0, 0, 0)
                if a.across != 4 and height > width:
                    upcoming = (left + depth * a.across, a.across, 4 * height)
                elif a.across != 4:
                    upcoming = (right + depth * b.down, b.down, 4 * width)
                sums = (to, c.down, to, c.down) if step else (to, c.down, plus, addend.down)
                scales, shape = (f32(alpha), f32(1 if step else beta)), (height, width, depth)
                _multiply_block(
                    sums, (left, a.down, a.across), shape, plan.panel, plan.scratch, scales, upcoming
                )


def evenly(total: int, limit: int, unit: int = 1) -> int:
    """The multiple of `unit`, up to `limit`, that cuts `total` into the fewest and most equal parts."""
    units = rounding.ceil_div(total, unit)
    parts = rounding.ceil_div(units, max(limit // unit, 1))
    return unit * rounding.ceil_div(units, parts)


def matrix_of(view: np.ndarray) -> Matrix:
    transposed, distance = layout(view)
    return (view.ctypes.data, 4, 4 * distance) if transposed else (view.ctypes.data, 4 * distance, 4)


def make_plan(
    c: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    addend: np.ndarray,
    scratch: np.ndarray,
    *,
    block: tuple[int, int, int],
    panel: int,
) -> np.ndarray:
    """The addend is c, or one contiguous row for all of its rows."""
    plan = np.zeros(1, PLAN)
    plan["c"] = c.ctypes.data, c.strides[0], 4
    plan["addend"] = addend.ctypes.data, c.strides[0] if addend is c else 0, 4
    plan["a"], plan["b"] = matrix_of(a), matrix_of(b)
    plan["whole"], plan["block"] = (*c.shape, len(b)), block
    plan["panel"], plan["scratch"] = panel, scratch.ctypes.data
    return plan


def new_scratch() -> np.ndarray:
    raw = np.zeros(ROWS * PANEL + RESIDENT + WIDTH, np.float32)
    return raw[-raw.ctypes.data % 64 // 4 :]


def suits(a: np.ndarray, b: np.ndarray, threads: int) -> bool:
    """Whether this beats BLAS, which wins on fat matrices, and on large ones if it has threads."""
    sizes = *a.shape, b.shape[1]
    return SUPPORTED and 0 < min(sizes) <= _THIN and (threads == 1 or math.prod(sizes) < _WORTH_THREADS)


class ThinGemm:
    """c = alpha a b + beta addend. The addend is c, or one contiguous row for all of its rows."""

    def __init__(
        self,
        c: np.ndarray,
        a: np.ndarray,
        b: np.ndarray,
        alpha: float,
        beta: float,
        addend: np.ndarray,
        scratch: np.ndarray,
    ) -> None:
        check_product(c, a, b)
        self._arrays = c, a, b, addend, scratch  # keeps their memory alive
        (rows, inner), columns, transposed = a.shape, b.shape[1], matrix_of(a)[2] != 4
        panel = evenly(columns, PANEL, WIDTH)
        depth = evenly(inner, _MAX_TRANSPOSED_DEPTH if transposed else _MAX_DEPTH, SQUARE)
        height, width = rows, evenly(columns, RESIDENT // depth, panel)
        if transposed:  # the block of c is added to at every turn, so it must stay in the cache too
            width = evenly(columns, min(width, max(RESIDENT // rows, 256)), panel)
            height = evenly(rows, RESIDENT // width, ROWS)
        plan = make_plan(c, a, b, addend, scratch, block=(height, width, depth), panel=panel)
        self._arguments = plan, float(alpha), float(beta)

    def __call__(self) -> None:
        _multiply(*self._arguments)
