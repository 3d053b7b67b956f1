"""Vector instructions that copy, round and transpose. A word is a float32, or two bf16 values."""

from typing import Any

import numba
from llvmlite import ir

from components.backends.cpu.jit import intrinsic
from components.backends.cpu.products.processor import WIDTH
from components.backends.cpu.products.vector_code import LONG, SHORT, Code, inline

SQUARE = 8
_HALVES = ir.VectorType(SHORT, WIDTH)


@intrinsic
def copy_floats(typing_context: Any, arguments: Any) -> Any:
    """Copy one vector, padded with zeros, given (target, source, floats left in the source)."""

    def write(code: Code, at: list) -> None:
        code.store(at[0], code.load_first(at[1], at[2], code.vector))

    return inline(WIDTH, [arguments], write)


@intrinsic
def add_floats(typing_context: Any, arguments: Any, scale: Any) -> Any:
    """target = left + scale right, for (target, left, right, floats left) and (scale,) in float32."""

    def write(code: Code, at: list, scale: list) -> None:
        left, right = (code.load_first(address, at[3], code.vector) for address in at[1:3])
        code.store(at[0], code.multiply_add(code.spread(scale[0]), right, left))

    return inline(WIDTH, [arguments, scale], write)


@intrinsic
def pair_neighbours(typing_context: Any, arguments: Any) -> Any:
    """Copy one line of bf16 to a vector of words, given (target, source, values left)."""

    def write(code: Code, at: list) -> None:
        halves = code.load_first(at[1], at[2], ir.VectorType(SHORT, 2 * WIDTH))
        code.store(at[0], code.builder.bitcast(halves, code.vector))

    return inline(WIDTH, [arguments], write)


@intrinsic
def pair_lines(typing_context: Any, arguments: Any) -> Any:
    """Interleave two lines of bf16 into a vector of words.

    The arguments are (target, first line, its values left, second line, its values left).
    """

    def write(code: Code, at: list) -> None:
        lines = code.load_first(at[1], at[2], _HALVES), code.load_first(at[3], at[4], _HALVES)
        halves = code.shuffle(*lines, [k // 2 + k % 2 * WIDTH for k in range(2 * WIDTH)])
        code.store(at[0], code.builder.bitcast(halves, code.vector))

    return inline(WIDTH, [arguments], write)


def _finisher(is_bf16: bool) -> Any:
    def finish(typing_context: Any, arguments: Any, scales: Any) -> Any:
        def write(code: Code, at: list, scales: list) -> None:
            builder = code.builder
            target, sums, addend, count = at
            alpha, beta = map(code.spread, scales)
            plain = builder.fmul(alpha, code.load(sums))
            plain_block = builder.block
            with builder.if_then(builder.icmp_signed("!=", addend, LONG(0))):
                before = code.load_first(addend, count, _HALVES if is_bf16 else code.vector)
                added = code.multiply_add(beta, code.from_bf16(before) if is_bf16 else before, plain)
                added_block = builder.block
            result = builder.phi(code.vector)
            result.add_incoming(plain, plain_block)
            result.add_incoming(added, added_block)
            code.store_first(target, count, code.to_bf16(result, _HALVES) if is_bf16 else result)

        return inline(WIDTH, [arguments, scales], write)

    return intrinsic(finish)


# target = alpha sums + beta addend, for (target, float32 sums, addend or 0, values left) and (alpha, beta).
finish_floats = _finisher(is_bf16=False)
finish_bf16 = _finisher(is_bf16=True)


@intrinsic
def transpose_square(typing_context: Any, target: Any, source: Any) -> Any:
    """Transpose SQUARE by SQUARE words. Each argument is (address, bytes between rows)."""

    def write(code: Code, target: list, source: list) -> None:
        rows = [code.load(code.at(source[0], source[1], row)) for row in range(SQUARE)]
        # These two rounds transpose each quarter.
        for pairs, picks in (
            (((0, 1), (2, 3), (4, 5), (6, 7)), ([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15])),
            (((0, 2), (1, 3), (4, 6), (5, 7)), ([0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15])),
        ):
            rows = [code.shuffle(rows[i], rows[j], lanes) for i, j in pairs for lanes in picks]
        for row in range(SQUARE):
            half = [row // 4 * 4 + column for column in (0, 1, 2, 3, 8, 9, 10, 11)]
            code.store(
                code.at(target[0], target[1], row), code.shuffle(rows[row % 4], rows[row % 4 + 4], half)
            )

    return inline(SQUARE, [target, source], write)


@intrinsic
def transpose_wide_square(typing_context: Any, target: Any, source: Any) -> Any:
    """Transpose a square of twice that side, which suits AVX-512, by four perfect shuffles of its rows."""
    side = 2 * SQUARE

    def write(code: Code, target: list, source: list) -> None:
        rows = [code.load(code.at(source[0], source[1], row)) for row in range(side)]
        halves = [[first + k // 2 + k % 2 * side for k in range(side)] for first in (0, SQUARE)]
        for _ in range(4):
            rows = [code.shuffle(rows[i], rows[i + SQUARE], lanes) for i in range(SQUARE) for lanes in halves]
        for row in range(side):
            code.store(code.at(target[0], target[1], row), rows[row])

    return inline(side, [target, source], write)


def _pointers_to(kind: Any) -> Any:
    pointer = numba.types.CPointer(kind)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(numba.int64), generate


@intrinsic
def addresses_at(typing_context: Any, address: Any) -> Any:
    """Turn an address into a pointer to int64 values."""
    return _pointers_to(numba.int64)
