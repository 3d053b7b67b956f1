"""Writing LLVM vector code, since Numba's loop vectoriser cannot keep a block of sums in registers.

Arguments of the intrinsics are tuples of int64 addresses and distances in bytes.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils

from components.backends.cpu.products.processor import FEATURES

FLOAT = ir.FloatType()
SHORT = ir.IntType(16)
INT = ir.IntType(32)
LONG = ir.IntType(64)


class Code:
    """An LLVM builder, with helpers for vectors of `width` floats at integer addresses."""

    def __init__(self, builder: ir.IRBuilder, width: int) -> None:
        self.builder = builder
        self.vector = ir.VectorType(FLOAT, width)

    def at(self, address: ir.Value, distance: ir.Value | int, count: ir.Value | int = 1) -> ir.Value:
        """Return address + distance * count."""
        distance = LONG(distance) if isinstance(distance, int) else distance
        count = LONG(count) if isinstance(count, int) else count
        return self.builder.add(address, self.builder.mul(distance, count))

    def load(self, address: ir.Value, kind: ir.Type | None = None) -> ir.Value:
        return self.builder.load(self.builder.inttoptr(address, (kind or self.vector).as_pointer()), align=4)

    def store(self, address: ir.Value, value: ir.Value) -> None:
        self.builder.store(value, self.builder.inttoptr(address, self.vector.as_pointer()), align=4)

    def shuffle(self, first: ir.Value, second: ir.Value, picks: list[int]) -> ir.Value:
        return self.builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT, len(picks)), picks))

    def spread(self, value: ir.Value) -> ir.Value:
        """Return a vector with the value in every lane."""
        first = self.builder.insert_element(self.vector(ir.Undefined), value, INT(0))
        return self.shuffle(first, first, [0] * self.vector.count)

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def assemble(self, text: str, constraints: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Emit inline assembly. If it has no result, it is kept for its effect."""
        binding.initialize_native_asmparser()
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.asm(kind, text, constraints, arguments, side_effect=result == ir.VoidType())

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return self.call(f"llvm.fmuladd.v{self.vector.count}f32", self.vector, a, b, c)

    def prefetch(self, address: ir.Value) -> None:
        pointer = self.builder.inttoptr(address, cgutils.voidptr_t)
        self.call("llvm.prefetch.p0", ir.VoidType(), pointer, INT(0), INT(2), INT(1))  # data, to L2

    def load_first(self, address: ir.Value, count: ir.Value, kind: ir.VectorType) -> ir.Value:
        """Load the first `count` elements of a vector, and make the rest zero without reading them."""
        builder = self.builder
        pointer = self.builder.inttoptr(address, kind.as_pointer())
        is_whole = builder.icmp_signed(">=", count, LONG(kind.count))
        with builder.if_else(is_whole, likely=True) as (whole, part):
            with whole:
                first = builder.load(pointer, align=2), builder.block
            with part:
                name = f"llvm.masked.load.{_name_of(kind)}.p0"
                mask = self._first_lanes(count, kind.count)
                second = self.call(name, kind, pointer, INT(2), mask, kind(None)), builder.block
        values = builder.phi(kind)
        values.add_incoming(*first)
        values.add_incoming(*second)
        return values

    def store_first(self, address: ir.Value, count: ir.Value, values: ir.Value) -> None:
        """Store only the first `count` elements of a vector."""
        builder = self.builder
        kind = values.type
        pointer = builder.inttoptr(address, kind.as_pointer())
        is_whole = builder.icmp_signed(">=", count, LONG(kind.count))
        with builder.if_else(is_whole, likely=True) as (whole, part):
            with whole:
                builder.store(values, pointer, align=2)
            with part:
                name = f"llvm.masked.store.{_name_of(kind)}.p0"
                mask = self._first_lanes(count, kind.count)
                self.call(name, ir.VoidType(), values, pointer, INT(2), mask)

    def _first_lanes(self, count: ir.Value, width: int) -> ir.Value:
        lanes = ir.VectorType(INT, width)
        limit = self.builder.insert_element(lanes(ir.Undefined), self.builder.trunc(count, INT), INT(0))
        return self.builder.icmp_signed(
            "<", lanes(list(range(width))), self.shuffle(limit, limit, [0] * width)
        )

    def to_bf16(self, value: ir.Value, result: ir.Type) -> ir.Value:
        """Return the bits of the nearest bf16, with ties to even, for a float or for a vector of them."""
        builder = self.builder
        is_vector = isinstance(result, ir.VectorType)
        if "avx512bf16" in FEATURES:
            rounded = builder.fptrunc(value, ir.VectorType(BFLOAT, result.count) if is_vector else BFLOAT)
            return builder.bitcast(rounded, result)
        bits = self.words(value) if is_vector else builder.bitcast(value, INT)
        odd = builder.and_(builder.lshr(bits, bits.type(16)), bits.type(1))
        bits = builder.add(builder.add(bits, bits.type(0x7FFF)), odd)
        bits = builder.select(builder.fcmp_unordered("uno", value, value), bits.type(0x7FC00000), bits)
        return builder.trunc(builder.lshr(bits, bits.type(16)), result)

    def from_bf16(self, halves: ir.Value) -> ir.Value:
        bits = self.builder.zext(halves, ir.VectorType(INT, halves.type.count))
        return self.floats(self.builder.shl(bits, bits.type(16)))

    def words(self, value: ir.Value) -> ir.Value:
        """Return the same bits, as integers."""
        return self.builder.bitcast(value, ir.VectorType(INT, value.type.count))

    def floats(self, value: ir.Value) -> ir.Value:
        return self.builder.bitcast(value, ir.VectorType(FLOAT, value.type.count))


def _name_of(kind: ir.VectorType) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"


def inline(width: int, kinds: list[Any], write: Callable[..., None]) -> tuple[Any, Callable]:
    """Return an intrinsic's signature and generator, where `write` takes a `Code` and a list per tuple."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        write(Code(builder, width), *(cgutils.unpack_tuple(builder, argument) for argument in arguments))

    return numba.void(*kinds), generate


class _Bfloat(ir.Type):
    """LLVM's type, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Bfloat)

    def __hash__(self) -> int:
        return hash(_Bfloat)


BFLOAT = _Bfloat()
