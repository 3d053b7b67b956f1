"""Copying blocks of the operands into the order in which the tiles read them.

The left operand becomes rows of words, LINE bytes apart. The right one becomes panels, with a line for each
word of depth. Both are padded with zeros. An operand's outer index is the left's row or the right's column.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from components.backends.arguments import layout
from components.backends.cpu.jit import ceil_div, f32, kernel
from components.backends.cpu.products.fetching import list_lines
from components.backends.cpu.products.moves import (
    SQUARE,
    add_floats,
    copy_floats,
    pair_lines,
    pair_neighbours,
    transpose_square,
    transpose_wide_square,
)
from components.backends.cpu.products.processor import WIDTH
from components.backends.cpu.products.tiles import LINE

_TURNED_WORDS = 32  # at a time, so that they stay in the first cache
OPERAND = [(name, "i8") for name in ("address", "size", "outer", "inner", "run", "gap", "other", "sign")]
Block = tuple[int, int, int, int]  # the first outer index and their count, and the same of the depth


@dataclass(frozen=True)
class Alternate:
    """Every other run of `run` rows of a matrix, plus `sign` times the rows `shift` further on.

    It stands for an operand whose rows are the depth, in float32.
    """

    run: int
    shift: int = 0
    sign: int = 0


def describe(view: np.ndarray, alternate: Alternate | None = None) -> tuple:
    """Return the fields of an OPERAND for a view, whose rows are the outer index."""
    transposed, distance = layout(view)
    size = view.itemsize
    outer, inner = (size, size * distance) if transposed else (size * distance, size)
    if not alternate:
        return view.ctypes.data, size, outer, inner, 1 << 30, 0, 0, 0
    steps = alternate.run, alternate.run * inner, alternate.shift * inner, alternate.sign
    return view.ctypes.data, size, outer, inner, *steps


@kernel
def has_contiguous_depth(operand: Any) -> bool:
    return operand.inner == operand.size


@kernel
def _pack_rows(target: int, operand: Any, block: Block, words: int, pairs: bool) -> None:
    """Pack a block of an operand whose depth is contiguous, as a row of words for each outer index."""
    first, count, step, depth = block
    for row in range(count):
        into = target + row * LINE
        source = operand.address + (first + row) * operand.outer + operand.size * step
        if pairs:
            for word in range(0, words, WIDTH):
                pair_neighbours((into + 4 * word, source + 4 * word, depth - 2 * word))
        else:
            for word in range(0, words, WIDTH):
                copy_floats((into + 4 * word, source + 4 * word, depth - word))


@kernel
def pack_lines(target: int, down: int, operand: Any, block: Block, words: int, pairs: bool) -> None:
    """Pack a block of an operand whose outer index is contiguous, as `down` bytes for each word of depth."""
    first, count, step, depth = block
    inner = operand.inner
    run = operand.run
    gap = operand.gap
    other = operand.other
    sign = f32(operand.sign)
    source = operand.address + operand.size * first + step * inner + step // run * gap
    left = run - step % run
    for word in range(words):
        into = target + word * down
        live = count if (1 + pairs) * word < depth else 0
        if pairs:
            second = count if 2 * word + 1 < depth else 0
            for at in range(0, down // 4, WIDTH):
                pair_lines((into + 4 * at, source + 2 * at, live - at, source + inner + 2 * at, second - at))
        elif other:
            for at in range(0, down // 4, WIDTH):
                add_floats((into + 4 * at, source + 4 * at, source + other + 4 * at, live - at), (sign,))
        else:
            for at in range(0, down // 4, WIDTH):
                copy_floats((into + 4 * at, source + 4 * at, live - at))
        source = source + (1 + pairs) * inner
        left = left - 1
        if not left:
            source = source + gap
            left = run


@kernel
def transpose(target: int, target_down: int, source: int, source_down: int, rows: int, columns: int) -> None:
    """Transpose a matrix of words. `rows` and `columns` are the source's, rounded up to whole squares."""
    is_wide = WIDTH == 2 * SQUARE and rows % WIDTH == columns % WIDTH == 0
    side = 2 * SQUARE if is_wide else SQUARE
    for top in range(0, rows, side):
        for left in range(0, columns, side):
            into = target + left * target_down + 4 * top, target_down
            out_of = source + top * source_down + 4 * left, source_down
            if is_wide:
                transpose_wide_square(into, out_of)
            else:
                transpose_square(into, out_of)


@kernel
def pack_left(target: int, spare: int, operand: Any, block: Block, words: int, pairs: bool) -> None:
    """Pack a block of the left operand as rows of words. `spare` is scratch to transpose in."""
    first, count, step, depth = block
    if has_contiguous_depth(operand):
        _pack_rows(target, operand, block, words, pairs)
        return
    line = 4 * WIDTH * ceil_div(count, WIDTH)
    for word in range(0, words, _TURNED_WORDS):
        done, turned_words = (1 + pairs) * word, min(_TURNED_WORDS, words - word)
        pack_lines(spare, line, operand, (first, count, step + done, depth - done), turned_words, pairs)
        transpose(target + 4 * word, LINE, spare, line, turned_words, line // 4)


@kernel
def pack_right(
    target: int, down: int, spare: int, operand: Any, block: Block, words: int, pairs: bool
) -> None:
    """Pack a block of the right operand as a panel whose lines are `down` bytes."""
    first, count, step, depth = block
    if not has_contiguous_depth(operand):
        pack_lines(target, down, operand, block, words, pairs)
        return
    _pack_rows(spare, operand, (first, count, step, depth), words, pairs)
    _pack_rows(spare + count * LINE, operand, (first, down // 4 - count, step, 0), words, pairs)
    transpose(target, down, spare, LINE, down // 4, words)


@kernel
def list_block(start: int, end: int, operand: Any, block: Block) -> int:
    """List the cache lines of a whole block, as `list_lines` does, and return the list's new end."""
    first, count, step, depth = block
    size = operand.size
    if has_contiguous_depth(operand):
        for row in range(first, first + count):
            end = list_lines(start, end, operand.address + row * operand.outer + size * step, size * depth)
        return end
    for line in range(step, step + depth):
        skipped = np.uint32(line) // np.uint32(operand.run) * operand.gap
        source = operand.address + size * first + line * operand.inner + skipped
        end = list_lines(start, end, source, size * count)
        if operand.other:
            end = list_lines(start, end, source + operand.other, size * count)
    return end
