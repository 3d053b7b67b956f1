"""A TDNN layer with two offsets, in three products for each two outputs, not four (Winograd's F(2, 2)).

    x0 A + x1 B = (x0 - x1) A + x1 (A + B)
    x1 A + x2 B = (x2 - x1) B + x1 (A + B)

x0, x1 and x2 are rows that lie `shift` apart. The rows of one tile lie twice that apart.
"""

import numpy as np

from components.backends.arguments import layout
from components.backends.cpu import products
from components.backends.cpu.blas import check_product
from components.backends.cpu.jit import f32, kernel
from components.backends.cpu.products import PANEL, RESIDENT, evenly, make_plan, matrix_of, pack
from components.backends.cpu.tiles import ROWS, WIDTH, add_vectors, multiply_tile

_MAX_DEPTH = 256  # both differences stay in the first cache
_MIN_ROWS = 192  # that repay the packing of a third matrix
_LINE, _SPARE = 4 * _MAX_DEPTH, 4 * PANEL


@kernel
def _add(target: tuple, left: tuple, right: tuple, rows: int, columns: int, sign: float) -> None:
    """Each matrix is (address, down)."""
    for row in range(rows):
        to, a, b = target[0] + row * target[1], left[0] + row * left[1], right[0] + row * right[1]
        for at in range(0, 4 * columns, 4 * WIDTH):
            add_vectors((to + at, a + at, b + at), (f32(sign),))


@kernel
def _pairs(c: tuple, x: tuple, shape: tuple, panel: int, scratch: int, beta: float) -> None:
    """ROWS pairs of outputs. c is (target, down, addend, down), and x is (address, down)."""
    (target, target_down, addend, addend_down), (source, down), (shift, columns, depth) = c, x, shape
    differences, apart = scratch + ROWS * _SPARE, 2 * shift * down
    packed, middle = differences + 2 * ROWS * _LINE, source + shift * down
    for side in range(2):
        into = differences + side * ROWS * _LINE
        _add((into, _LINE), (source + side * apart, apart), (middle, apart), ROWS, depth, -1.0)
    for first in range(0, columns, panel):
        width = min(panel, columns - first)
        for part in (2, 0, 1):  # the shared product comes first
            b = (packed + 4 * depth * (part * columns + first), width // WIDTH, depth)
            ahead = (source + down + part * shift * down, 4, apart)  # the rows of the next call
            to = target + part * shift * target_down + 4 * first, 2 * shift * target_down
            plus = addend + part * shift * addend_down + 4 * first, 2 * shift * addend_down
            shared = part == 2
            where = (scratch, _SPARE, scratch, _SPARE) if shared else (*to, *plus)
            rows = (middle, apart) if shared else (differences + part * ROWS * _LINE, _LINE)
            multiply_tile(where, (*rows, 4, ROWS - 1), b, (f32(1), f32(0 if shared else beta)), ahead)
            if not shared:
                _add(to, to, (scratch, _SPARE), ROWS, width, 1.0)


@kernel
def _convolve(plans: np.ndarray, second_tap: int, shift: int, beta: float) -> None:
    """The plan's b is the first tap. The second is laid out alike."""
    plan = plans[0]
    c, addend, a, b, whole, block = plan.c, plan.addend, plan.a, plan.b, plan.whole, plan.block
    packed = plan.scratch + ROWS * (_SPARE + 2 * _LINE)
    for first in range(0, whole.columns, block.columns):
        for step in range(0, whole.depth, block.depth):
            width, depth = min(block.columns, whole.columns - first), min(block.depth, whole.depth - step)
            size = 4 * width * depth
            for part, tap in enumerate((b.address, second_tap)):
                for at in range(0, width, plan.panel):
                    right = (tap + step * b.down + (first + at) * b.across, b.down, b.across)
                    pack(packed + part * size + 4 * at * depth, right, depth, min(plan.panel, width - at))
            _add((packed + 2 * size, 0), (packed, 0), (packed + size, 0), 1, width * depth, 1.0)
            for top in range(0, whole.rows, block.rows):
                for row in range(top, top + shift):
                    to, plus = (
                        c.address + row * c.down + 4 * first,
                        addend.address + row * addend.down + 4 * first,
                    )
                    sums = (to, c.down, to, c.down) if step else (to, c.down, plus, addend.down)
                    x = (a.address + row * a.down + 4 * step, a.down)
                    _pairs(sums, x, (shift, width, depth), plan.panel, plan.scratch, 1.0 if step else beta)


def suitable_rows(a: np.ndarray, tap: np.ndarray, shift: int, threads: int) -> int:
    """How many of the first rows of output this can make."""
    rows = (len(a) - shift) // (2 * shift * ROWS) * (2 * shift * ROWS)
    in_vectors = not (layout(a)[0] or tap.shape[0] % WIDTH or tap.shape[1] % WIDTH)
    return rows if rows >= _MIN_ROWS and in_vectors and products.suits(a, tap, threads) else 0


class TwoTaps:
    """c = a[:-shift] taps[0] + a[shift:] taps[1] + beta addend. The addend is c, or one contiguous row."""

    def __init__(
        self,
        c: np.ndarray,
        a: np.ndarray,
        taps: tuple[np.ndarray, np.ndarray],
        beta: float,
        addend: np.ndarray,
        scratch: np.ndarray,
    ) -> None:
        shift, (inner, columns), (first, second) = len(a) - len(c), taps[0].shape, map(matrix_of, taps)
        for tap in taps:
            check_product(c, a[shift:], tap)
        if first[1:] != second[1:] or len(c) % (2 * shift * ROWS):
            raise ValueError("the taps must be laid out alike, and the rows must fill whole tiles")
        self._arrays = c, a, taps, addend, scratch  # keeps their memory alive
        panel, depth = evenly(columns, PANEL, WIDTH), evenly(inner, _MAX_DEPTH, WIDTH)
        width = evenly(columns, (RESIDENT - 2 * ROWS * _MAX_DEPTH) // (3 * depth), panel)
        plan = make_plan(c, a, taps[0], addend, scratch, block=(2 * shift * ROWS, width, depth), panel=panel)
        self._arguments = plan, second[0], shift, float(beta)

    def __call__(self) -> None:
        _convolve(*self._arguments)
