"""A Numba type that holds one float for each of `LANES` sequences, in vector registers.

Numba's own vectoriser keeps the sums of a short inner loop in memory, which is several times slower.
Rows are those of a contiguous (rows, LANES) float32 array, and are not checked against its bounds.
"""

import operator
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16  # one cache line

_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(numba.types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    row = context.cast(builder, arguments[1], signature.args[1], numba.intp)
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [row], inbounds=True)


def _load(typing_context: Any, array: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _lanes(array, row), generate


def _store(typing_context: Any, array: Any, row: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return numba.void(array, row, _lanes), generate


def _spread(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(ir.Constant(_VECTOR, None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))

    return _lanes(numba.float32), generate


load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
spread: Any = intrinsic(_spread)  # the same number in every lane


def _define(function: Any, instruction: str) -> None:
    """Teach Numba one arithmetic operator on lanes."""

    @type_callable(function)
    def typer(context: Any) -> Any:
        return lambda left, right: _lanes if left == right == _lanes else None

    @lower_builtin(function, _lanes, _lanes)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=("contract",))


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
