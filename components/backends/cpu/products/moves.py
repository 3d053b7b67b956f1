"""Vector instructions that copy, round and transpose. A word is a float32, or two bf16 values."""

from typing import Any

import numba
from llvmlite import ir

from components.backends.cpu.jit import intrinsic
from components.backends.cpu.products.processor import FEATURES, WIDTH
from components.backends.cpu.products.vector_code import BFLOAT, FLOAT, INT, LONG, Code, inline

SQUARE = 8


def _load_first(code: Code, address: ir.Value, count: ir.Value) -> ir.Value:
    """`count` floats, and then zeros. Nothing past them is read."""
    builder, lanes = code.builder, ir.VectorType(INT, WIDTH)
    with builder.if_else(builder.icmp_signed(">=", count, LONG(WIDTH)), likely=True) as (whole, part):
        with whole:
            first = code.load(address), builder.block
        with part:
            limit = code.words(code.spread(builder.bitcast(builder.trunc(count, INT), FLOAT)))
            mask = builder.icmp_signed("<", lanes(list(range(WIDTH))), limit)
            pointer = builder.inttoptr(address, code.vector.as_pointer())
            name = f"llvm.masked.load.v{WIDTH}f32.p0"
            second = code.call(name, code.vector, pointer, INT(4), mask, code.vector(None)), builder.block
    values = builder.phi(code.vector)
    values.add_incoming(*first)
    values.add_incoming(*second)
    return values


def _to_pairs(code: Code, first: ir.Value, second: ir.Value, order: list[int]) -> ir.Value:
    """Both vectors rounded to the nearest bf16, with ties to even, and put in this order."""
    builder, halves = code.builder, ir.VectorType(ir.IntType(16), 2 * WIDTH)
    if "avx512bf16" in FEATURES:
        name = "llvm.x86.avx512bf16.cvtne2ps2bf16.512"  # its second argument fills the low half
        rounded = builder.bitcast(code.call(name, ir.VectorType(BFLOAT, 2 * WIDTH), second, first), halves)
    else:
        both = code.shuffle(first, second, list(range(2 * WIDTH)))
        bits = code.words(both)
        odd = builder.and_(builder.lshr(bits, bits.type(16)), bits.type(1))
        bits = builder.add(builder.add(bits, bits.type(0x7FFF)), odd)
        bits = builder.select(builder.fcmp_unordered("uno", both, both), bits.type(0x7FC00000), bits)
        rounded = builder.trunc(builder.lshr(bits, bits.type(16)), halves)
    return builder.bitcast(code.shuffle(rounded, rounded, order), code.vector)


@intrinsic
def copy_floats(typing_context: Any, arguments: Any) -> Any:
    """(target, source, how many floats the source has left)."""
    return inline(WIDTH, [arguments], lambda code, at: code.store(at[0], _load_first(code, *at[1:])))


@intrinsic
def add_floats(typing_context: Any, arguments: Any, scale: Any) -> Any:
    """target = left + scale right, for (target, left, right, floats left) and (scale,) in float32."""

    def write(code: Code, at: list, scale: list) -> None:
        left, right = (_load_first(code, address, at[3]) for address in at[1:3])
        code.store(at[0], code.multiply_add(code.spread(scale[0]), right, left))

    return inline(WIDTH, [arguments, scale], write)


@intrinsic
def pair_neighbours(typing_context: Any, arguments: Any) -> Any:
    """Two vectors of one line become one of words: (target, source, floats left)."""

    def write(code: Code, at: list) -> None:
        rest = code.at(at[1], 4 * WIDTH), code.builder.sub(at[2], LONG(WIDTH))
        vectors = _load_first(code, *at[1:]), _load_first(code, *rest)
        code.store(at[0], _to_pairs(code, *vectors, list(range(2 * WIDTH))))

    return inline(WIDTH, [arguments], write)


@intrinsic
def pair_lines(typing_context: Any, arguments: Any) -> Any:
    """A vector of each of two lines becomes one of words: (target, first, its floats left, second, its)."""

    def write(code: Code, at: list) -> None:
        vectors = _load_first(code, *at[1:3]), _load_first(code, *at[3:])
        code.store(at[0], _to_pairs(code, *vectors, [k // 2 + k % 2 * WIDTH for k in range(2 * WIDTH)]))

    return inline(WIDTH, [arguments], write)


@intrinsic
def transpose_square(typing_context: Any, target: Any, source: Any) -> Any:
    """Of SQUARE by SQUARE floats. Each argument is (address, down)."""

    def write(code: Code, target: list, source: list) -> None:
        rows = [code.load(code.at(source[0], source[1], row)) for row in range(SQUARE)]
        for pairs, picks in (
            (((0, 1), (2, 3), (4, 5), (6, 7)), ([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15])),
            (((0, 2), (1, 3), (4, 6), (5, 7)), ([0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15])),
        ):  # these two rounds transpose each quarter
            rows = [code.shuffle(rows[i], rows[j], each) for i, j in pairs for each in picks]
        for row in range(SQUARE):
            half = [row // 4 * 4 + column for column in (0, 1, 2, 3, 8, 9, 10, 11)]
            code.store(
                code.at(target[0], target[1], row), code.shuffle(rows[row % 4], rows[row % 4 + 4], half)
            )

    return inline(SQUARE, [target, source], write)


def _pointers_to(kind: Any) -> Any:
    pointer = numba.types.CPointer(kind)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(numba.int64), generate


@intrinsic
def floats_at(typing_context: Any, address: Any) -> Any:
    return _pointers_to(numba.float32)


@intrinsic
def addresses_at(typing_context: Any, address: Any) -> Any:
    return _pointers_to(numba.int64)
