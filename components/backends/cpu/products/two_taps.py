"""A TDNN layer with two offsets, in three products for each two outputs, not four (Winograd's F(2, 2)).

    x0 A + x1 B = (x0 - x1) A + x1 (A + B)
    x1 A + x2 B = (x2 - x1) B + x1 (A + B)

x0, x1 and x2 are rows that lie `shift` apart. The rows of one tile lie twice that apart.
"""

from typing import Any

import numpy as np

from components.backends.arguments import layout
from components.backends.cpu.jit import ceil_div, f32, kernel
from components.backends.cpu.products.fetching import list_lines, pace
from components.backends.cpu.products.general import LEFT, LIST, RESIDENT, RIGHT, TURNING, evenly, make_plan
from components.backends.cpu.products.moves import add_floats, copy_floats
from components.backends.cpu.products.packing import describe, pack_right
from components.backends.cpu.products.processor import WIDTH
from components.backends.cpu.products.tiles import LINE, MAX_WORDS, PANEL, ROWS, SPARE, TURN, multiply_staged

MIN_ROWS = 192  # that repay the packing of a third matrix
_MIN_DEPTH = 96  # at a time; less would pass over the result too often


@kernel
def _stage(left: int, source: int, apart: int, depth: int) -> None:
    """Write ROWS rows each of x0 - x1, of x2 - x1, and of x1 to `left`."""
    for row in range(ROWS):
        into = left + row * LINE
        middle = source + (2 * row + 1) * apart
        for at in range(0, 4 * depth, 4 * WIDTH):
            add_floats((into + at, middle - apart + at, middle + at, WIDTH), (f32(-1),))
            add_floats((into + ROWS * LINE + at, middle + apart + at, middle + at, WIDTH), (f32(-1),))
            copy_floats((into + 2 * ROWS * LINE + at, middle + at, WIDTH))


@kernel
def _pairs(plan: Any, c: tuple, source: int, shape: tuple, beta: np.float32) -> None:
    """Compute ROWS pairs of outputs. c is (target, down, addend, down)."""
    target, target_down, addend, addend_down = c
    shift, columns, depth = shape
    scratch = plan.scratch
    apart = shift * plan.a.outer
    entry = scratch + LIST
    end = scratch + LIST
    for row in range(2 * ROWS + 1):  # those of the next call
        end = list_lines(entry, end, source + plan.a.outer + row * apart, 4 * depth)
    for row in range(2 * ROWS):
        end = list_lines(entry, end, target + (1 + row * shift) * target_down, 4 * columns)
    share = pace(entry, end, 3 * ceil_div(columns, plan.panel) * (depth // TURN))
    _stage(scratch + LEFT, source, apart, depth)
    for first in range(0, columns, plan.panel):
        vectors = min(plan.panel, columns - first) // WIDTH
        for part in (2, 0, 1):  # the shared product comes first, and the others start from it
            to = target + part * shift * target_down + 4 * first, 2 * shift * target_down
            plus = addend + part * shift * addend_down + 4 * first, 2 * shift * addend_down
            shared = part == 2
            where = (scratch, SPARE, scratch, SPARE) if shared else (*to, *plus)
            left, right = (
                scratch + LEFT + part * ROWS * LINE,
                scratch + RIGHT + 4 * depth * (part * columns + first),
            )
            operands = left, LINE, 4, right, vectors, depth, 0 if shared else scratch
            multiply_staged(where, operands, (f32(1), f32(0) if shared else beta), (entry, end, share))
            entry += share * (depth // TURN)


@kernel
def _convolve(plans: np.ndarray, shift: int) -> None:
    """Compute the whole layer, a block of the taps at a time. There is a plan for each tap."""
    plan = plans[0]
    c = plan.c
    a = plan.a
    whole = plan.whole
    block = plan.block
    packed = plan.scratch + RIGHT
    for first in range(0, whole.columns, block.columns):
        for step in range(0, whole.depth, block.depth):
            width = min(block.columns, whole.columns - first)
            depth = min(block.depth, whole.depth - step)
            size = 4 * width * depth
            addend, beta = (plan.c, f32(1)) if step else (plan.addend, plan.beta)
            for tap in range(2):
                for at in range(0, width, plan.panel):
                    into, count = packed + tap * size + 4 * at * depth, min(plan.panel, width - at)
                    part = first + at, count, step, depth
                    pack_right(into, 4 * count, plan.scratch + TURNING, plans[tap].b, part, depth, False)
            for at in range(packed, packed + size, 4 * WIDTH):
                add_floats((at + 2 * size, at, at + size, WIDTH), (f32(1),))
            for top in range(0, whole.rows, block.rows):
                for row in range(top, top + shift):
                    to = c.address + row * c.down + 4 * first
                    plus = addend.address + row * addend.down + 4 * first
                    source = a.address + row * a.outer + 4 * step
                    _pairs(plan, (to, c.down, plus, addend.down), source, (shift, width, depth), beta)


def suitable_rows(a: np.ndarray, tap: np.ndarray, shift: int) -> int:
    """Return how many of the first rows of output `TwoTaps` can compute, or 0 if it does not suit."""
    rows = (len(a) - shift) // (2 * shift * ROWS) * (2 * shift * ROWS)
    in_vectors = not (layout(a)[0] or tap.shape[0] % WIDTH or tap.shape[1] % WIDTH)
    return rows if rows >= MIN_ROWS and in_vectors else 0


class TwoTaps:
    """c = a[:-shift] taps[0] + a[shift:] taps[1] + beta addend, where the rows fill whole tiles."""

    def __init__(
        self,
        c: np.ndarray,
        a: np.ndarray,
        taps: tuple[np.ndarray, np.ndarray],
        scratch: np.ndarray,
        beta: float,
        addend: np.ndarray | None,
    ) -> None:
        self._arrays = c, a, taps, addend, scratch  # keeps their memory alive
        self._shift = len(a) - len(c)
        inner, columns = taps[0].shape
        panel = evenly(columns, PANEL, WIDTH)
        depth = evenly(inner, min(max(RESIDENT // (3 * columns), _MIN_DEPTH), MAX_WORDS // 2), WIDTH)
        block = 2 * self._shift * ROWS, evenly(columns, RESIDENT // (3 * depth), panel), depth
        shared = {"a": describe(a), "whole": (*c.shape, inner), "block": block, "panel": panel, "beta": beta}
        self._plans = np.concatenate(
            [make_plan(c, addend, scratch, b=describe(tap.T), **shared) for tap in taps]
        )

    def __call__(self) -> None:
        _convolve(self._plans, self._shift)
