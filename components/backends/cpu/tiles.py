"""The innermost loops of a matrix product, written as LLVM vector code for this processor.

Numba's loop vectoriser cannot keep a block of sums in registers. Arguments are int64 addresses and
distances in bytes.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

from components.backends.cpu.jit import intrinsic

# Those that Numba compiles for.
_FEATURES = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
SUPPORTED = {"+avx2", "+fma"} <= _FEATURES
WIDTH, MAX_VECTORS = (16, 4) if "+avx512f" in _FEATURES else (8, 2)  # floats a vector; vectors across a tile
ROWS = 6  # of a tile; its sums then take three quarters of the registers
SQUARE = 8

_FLOAT, _INT, _LONG = ir.FloatType(), ir.IntType(32), ir.IntType(64)


class _Code:
    def __init__(self, builder: ir.IRBuilder, width: int) -> None:
        self.builder, self.vector = builder, ir.VectorType(_FLOAT, width)

    def at(self, address: ir.Value, distance: ir.Value | int, count: ir.Value | int = 1) -> ir.Value:
        distance, count = (_LONG(each) if isinstance(each, int) else each for each in (distance, count))
        return self.builder.add(address, self.builder.mul(distance, count))

    def load(self, address: ir.Value, kind: ir.Type | None = None) -> ir.Value:
        return self.builder.load(self.builder.inttoptr(address, (kind or self.vector).as_pointer()), align=4)

    def store(self, address: ir.Value, value: ir.Value) -> None:
        self.builder.store(value, self.builder.inttoptr(address, self.vector.as_pointer()), align=4)

    def shuffle(self, first: ir.Value, second: ir.Value, picks: list[int]) -> ir.Value:
        return self.builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(picks)), picks))

    def spread(self, value: ir.Value) -> ir.Value:
        first = self.builder.insert_element(self.vector(ir.Undefined), value, _INT(0))
        return self.shuffle(first, first, [0] * self.vector.count)

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return self.call(f"llvm.fmuladd.v{self.vector.count}f32", self.vector, a, b, c)

    def prefetch(self, address: ir.Value) -> None:
        pointer = self.builder.inttoptr(address, cgutils.voidptr_t)
        self.call("llvm.prefetch.p0", ir.VoidType(), pointer, _INT(0), _INT(2), _INT(1))  # data, to L2


def _inline(width: int, kinds: list[Any], write: Callable[..., None]) -> tuple[Any, Callable]:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        write(_Code(builder, width), *(cgutils.unpack_tuple(builder, each) for each in arguments))

    return numba.void(*kinds), generate


def _tile(code: _Code, vectors: int, c: list, a: list, b: list, scales: list, ahead: list) -> None:
    builder, size, (panel, _, depth), (upcoming, pace, scatter) = code.builder, 4 * WIDTH, b, ahead
    (target, target_down, addend, addend_down), (left, down, across, last_row) = c, a
    cells = [(row, vector) for row in range(ROWS) for vector in range(vectors)]
    sums = {cell: cgutils.alloca_once_value(builder, code.vector(None)) for cell in cells}
    starts = [
        code.at(left, down, code.call("llvm.smin.i64", _LONG, _LONG(row), last_row)) for row in range(ROWS)
    ]
    for row, vector in cells:
        code.prefetch(code.at(code.at(target, target_down, row), size, vector))
    with cgutils.for_range(builder, depth) as loop:
        step = loop.index
        code.prefetch(code.at(code.at(upcoming, pace, step), scatter, builder.and_(step, _LONG(7))))
        line = code.at(panel, size * vectors, step)
        right = [code.load(code.at(line, size, vector)) for vector in range(vectors)]
        for row in range(ROWS):
            factor = code.spread(code.load(code.at(starts[row], across, step), _FLOAT))
            for vector in range(vectors):
                total = sums[row, vector]
                builder.store(code.multiply_add(factor, right[vector], builder.load(total)), total)
    alpha, beta = map(code.spread, scales)
    with builder.if_else(builder.fcmp_ordered("==", scales[1], _FLOAT(0))) as branches:
        for adds, branch in enumerate(branches):
            with branch:
                for row, vector in cells:
                    result = builder.fmul(alpha, builder.load(sums[row, vector]))
                    if adds:
                        before = code.load(code.at(code.at(addend, addend_down, row), size, vector))
                        result = code.multiply_add(beta, before, result)
                    code.store(code.at(code.at(target, target_down, row), size, vector), result)


@intrinsic
def multiply_tile(typing_context: Any, c: Any, a: Any, b: Any, scales: Any, ahead: Any) -> Any:
    """target = alpha a b + beta addend, for ROWS rows of whole vectors. With a beta of 0, no addend is read.

    c is (target, down, addend, down), a is (address, down, across, last row), b is (address of a packed
    panel, its vectors across, its depth), and scales is (alpha, beta) in float32. With `ahead` as
    (address, pace, scatter), step i prefetches address + i pace + (i mod 8) scatter.
    """

    def write(code: _Code, c: list, a: list, b: list, scales: list, ahead: list) -> None:
        for vectors in range(1, MAX_VECTORS + 1):
            with code.builder.if_then(code.builder.icmp_signed("==", b[1], _LONG(vectors))):
                _tile(code, vectors, c, a, b, scales, ahead)

    return _inline(WIDTH, [c, a, b, scales, ahead], write)


@intrinsic
def transpose_square(typing_context: Any, target: Any, source: Any) -> Any:
    """Of SQUARE by SQUARE floats. Each argument is (address, down)."""

    def write(code: _Code, target: list, source: list) -> None:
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

    return _inline(SQUARE, [target, source], write)


@intrinsic
def copy_vector(typing_context: Any, addresses: Any) -> Any:
    """(target, source)."""
    return _inline(WIDTH, [addresses], lambda code, pair: code.store(pair[0], code.load(pair[1])))


@intrinsic
def add_vectors(typing_context: Any, addresses: Any, scale: Any) -> Any:
    """target = left + scale right, for (target, left, right) and (scale,) in float32."""

    def write(code: _Code, at: list, scale: list) -> None:
        code.store(at[0], code.multiply_add(code.spread(scale[0]), code.load(at[2]), code.load(at[1])))

    return _inline(WIDTH, [addresses, scale], write)


@intrinsic
def floats_at(typing_context: Any, address: Any) -> Any:
    pointer = numba.types.CPointer(numba.float32)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(numba.int64), generate
