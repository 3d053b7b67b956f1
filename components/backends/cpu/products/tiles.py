"""The innermost loop of a product, on vector registers."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from components.backends.cpu.jit import intrinsic
from components.backends.cpu.products.fetching import write_turn
from components.backends.cpu.products.processor import HAS_PAIRS, IS_X86, MAX_VECTORS, WIDTH
from components.backends.cpu.products.vector_code import BFLOAT, FLOAT, LONG, Code, inline

ROWS = 6  # of a tile; its sums then take three quarters of the registers
PANEL = WIDTH * MAX_VECTORS  # its most columns
MAX_WORDS = 768  # of depth at a time, so that a tile's left rows stay in the first cache
LINE = 4 * MAX_WORDS + 64  # bytes between the left rows; the 64 spread them over the cache's sets
SPARE = 4 * 64  # and between the rows of a tile in scratch
TURN = 8  # words of depth in a turn of the loop

Sums = dict[tuple[int, int], ir.Value]  # by row and vector


def _dot_pairs(code: Code, left: ir.Value, right: ir.Value, sums: ir.Value) -> ir.Value:
    """Return `sums` plus, in each lane, the dot product of its two bf16 values in `left` and in `right`."""
    if IS_X86:
        operands = (code.builder.bitcast(value, ir.VectorType(BFLOAT, 32)) for value in (right, left))
        return code.call("llvm.x86.avx512bf16.dpbf16ps.512", code.vector, sums, *operands)
    halves = []
    for lanes in ([0, 1, 2, 3], [4, 5, 6, 7]):
        half_sums, *words = (code.shuffle(value, value, lanes) for value in (sums, right, left))
        text = ".arch_extension bf16\nbfdot $0.4s, $2.8h, $3.8h"  # LLVM may not know that it has this
        halves.append(code.assemble(text, "=w,0,w,w", half_sums.type, half_sums, *words))
    return code.shuffle(halves[0], halves[1], list(range(WIDTH)))


def _step(code: Code, sums: Sums, vectors: int, left: list, right: ir.Value, pairs: bool) -> None:
    """Generate the multiplying of one word of depth. Without bf16 instructions, each half goes in turn."""
    builder = code.builder
    for half in (0, 1) if pairs and not HAS_PAIRS else (None,):

        def operand(value: ir.Value, half: int | None = half) -> ir.Value:
            bits = code.words(value)
            widened = builder.and_(bits, bits.type(-0x10000)) if half else builder.shl(bits, bits.type(16))
            return value if half is None else code.floats(widened)

        line = [operand(code.load(code.at(right, 4 * WIDTH, vector))) for vector in range(vectors)]
        for row in range(ROWS):
            factor = operand(code.spread(code.load(code.at(left[0], left[1], row), FLOAT)))
            for vector in range(vectors):
                terms = factor, line[vector], builder.load(sums[row, vector])
                total = _dot_pairs(code, *terms) if pairs and HAS_PAIRS else code.multiply_add(*terms)
                builder.store(total, sums[row, vector])


def _finish(code: Code, sums: Sums, c: list, scales: list) -> None:
    """Generate the storing of alpha sums + beta addend to the target."""
    builder = code.builder
    target, target_down, addend, addend_down = c
    alpha, beta = map(code.spread, scales)
    with builder.if_else(builder.fcmp_ordered("==", scales[1], FLOAT(0))) as branches:
        for adds, branch in enumerate(branches):
            with branch:
                for (row, vector), total in sums.items():
                    result = builder.fmul(alpha, builder.load(total))
                    if adds:
                        before = code.load(code.at(code.at(addend, addend_down, row), 4 * WIDTH, vector))
                        result = code.multiply_add(beta, before, result)
                    code.store(code.at(code.at(target, target_down, row), 4 * WIDTH, vector), result)


def _tile(code: Code, vectors: int, pairs: bool, unrolled: int, *arguments: list) -> None:
    """Generate a whole tile of this many vectors across: its start, its loop over depth, and its finish."""
    c, operands, scales, queue = arguments
    builder = code.builder
    size = 4 * WIDTH
    left, down, along, panel, _, words, start = operands
    cells = [(row, vector) for row in range(ROWS) for vector in range(vectors)]
    sums = {cell: cgutils.alloca_once_value(builder, code.vector(None)) for cell in cells}
    with builder.if_then(builder.icmp_signed("!=", start, LONG(0))):
        for row, vector in cells:
            builder.store(code.load(code.at(start, row * SPARE + vector * size)), sums[row, vector])
    with cgutils.for_range_slice(builder, LONG(0), words, LONG(TURN)) as (first, turn):
        write_turn(code, queue, turn)
        with cgutils.for_range_slice(builder, LONG(0), LONG(TURN), LONG(unrolled)) as (offset, _):
            for step in range(unrolled):
                word = code.at(builder.add(first, offset), step)
                rows = [code.at(left, along, word), down]
                _step(code, sums, vectors, rows, code.at(panel, size * vectors, word), pairs)
    _finish(code, sums, c, scales)


def _any_width(pairs: bool, unrolled: int, *kinds: Any) -> Any:
    """Generate a tile for each number of vectors across, and the choice among them at run time."""

    def write(code: Code, c: list, operands: list, scales: list, queue: list) -> None:
        for vectors in range(1, MAX_VECTORS + 1):
            with code.builder.if_then(code.builder.icmp_signed("==", operands[4], LONG(vectors))):
                _tile(code, vectors, pairs, unrolled, c, operands, scales, queue)

    return inline(WIDTH, list(kinds), write)


@intrinsic
def multiply_floats(typing_context: Any, c: Any, operands: Any, scales: Any, queue: Any) -> Any:
    """target = alpha (start + left right) + beta addend, for ROWS rows of whole vectors.

    c is (target, down, addend, down), and scales is (alpha, beta) in float32. With a beta of 0, no addend is
    read. `operands` is (left, its bytes down and along, right panel, its vectors across, words of depth,
    start or 0).
    """
    return _any_width(False, 1, c, operands, scales, queue)


@intrinsic
def multiply_staged(typing_context: Any, c: Any, operands: Any, scales: Any, queue: Any) -> Any:
    """Multiply as `multiply_floats` does, for a left operand whose distances are constants.

    Only then does unrolling pay, and only on AVX2.
    """
    return _any_width(False, TURN if WIDTH == 8 else 1, c, operands, scales, queue)


@intrinsic
def multiply_pairs(typing_context: Any, c: Any, operands: Any, scales: Any, queue: Any) -> Any:
    """Multiply as `multiply_floats` does, where each word is two bf16 values."""
    return _any_width(True, 1, c, operands, scales, queue)
