"""Reading and writing activations in kernels, whether they are stored as float32 or as bf16.

Numba has no bf16 type, so such an array arrives as its bits. Arithmetic is always in float32.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir

from components.backends.arguments import BFLOAT16
from components.backends.cpu.jit import intrinsic, kernel
from components.backends.cpu.products.vector_code import FLOAT, INT, SHORT, Code


def for_kernel(array: np.ndarray) -> np.ndarray:
    """Return the view of an array that a kernel can take: bf16 as its bits, and anything else as it is."""
    return array.view(np.uint16) if array.dtype == BFLOAT16 else array


def bind_kernel(kernel: Callable[..., object], *arguments: Any) -> Callable[[], object]:
    """Return a call of the kernel with its arguments bound, and each array viewed by `for_kernel`."""
    return partial(
        kernel,
        *(for_kernel(argument) if isinstance(argument, np.ndarray) else argument for argument in arguments),
    )


def span(view: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the memory under a view as one vector, and the distance between its rows.

    Numba vectorises a slice of a contiguous vector, but not a row of a strided array.
    """
    if view.shape[-1] > 1 and view.strides[-1] != view.itemsize:
        raise ValueError("the rows of this view are not contiguous")
    rows = for_kernel(view).reshape(-1, view.shape[-1], copy=False)
    distance = rows.strides[0] // view.itemsize if len(rows) > 1 else rows.shape[1]
    length = (len(rows) - 1) * distance + rows.shape[1]
    return np.lib.stride_tricks.as_strided(rows, (length,), (view.itemsize,)), distance


def _widen(typing_context: Any, stored: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        if stored != numba.uint16:
            return context.cast(builder, arguments[0], stored, numba.float32)
        return builder.bitcast(builder.shl(builder.zext(arguments[0], INT), INT(16)), FLOAT)

    return numba.float32(stored), generate


def _narrow(typing_context: Any, array: Any, value: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return Code(builder, 1).to_bf16(arguments[1], SHORT) if array.dtype == numba.uint16 else arguments[1]

    return array.dtype(array, numba.float32), generate


widen: Any = intrinsic(_widen)  # widen(array[j]) is its value in float32
narrow: Any = intrinsic(_narrow)  # array[j] = narrow(array, value)


@kernel
def copy_row(target: np.ndarray, source: np.ndarray) -> None:
    """Fill `target` from the start of `source`, converting between float32 and bf16 as needed."""
    for j in range(len(target)):
        target[j] = narrow(target, widen(source[j]))


@kernel
def add_row(target: np.ndarray, source: np.ndarray, scale: np.float32, accumulate: bool) -> None:
    """target = scale source, or with `accumulate` target += scale source."""
    if accumulate:
        for j in range(len(target)):
            target[j] = narrow(target, widen(target[j]) + scale * widen(source[j]))
    else:
        for j in range(len(target)):
            target[j] = narrow(target, scale * widen(source[j]))
