"""What the Numba kernels share."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import extending

from components import rounding
from components.backends.cpu.cache import cached

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
# The order that LLVM picks follows the form of the source: even splitting `a, b = x, y` in a kernel can
# change the last bit of its results.
_FAST = {"reassoc", "contract", "nsz", "arcp"}
# Without inlining, a call may reach another copy of its callee in the process that compiled it than in those
# that load the cache. The copies round differently, and a resumed run would not be byte-identical.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "forceinline": True}
allocating_kernel = cached(numba.njit(fastmath=_FAST, **_OPTIONS))
# Without Numba's runtime, taking a row of an array counts no references, which would be atomic operations.
kernel = cached(numba.njit(fastmath=_FAST, _nrt=False, **_OPTIONS))  # type: ignore[call-overload]
_kernel_in_order = cached(numba.njit(fastmath={"contract"}, **_OPTIONS))
f32 = np.float32
ceil_div: Any = kernel(rounding.ceil_div)
# Callers leave out the typing context, which Numba's own annotation does not know.
intrinsic: Callable[[Callable], Callable] = extending.intrinsic


@intrinsic
def _float_from_bits(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(numba.float32))

    return numba.float32(numba.int32), generate


@_kernel_in_order
def exp(x: np.float32) -> np.float32:
    """Return e to the x, to 2e-7, in a form that vectorises.

    x is clamped to [-60, 80], which keeps denormals out of derivatives, where they would slow BLAS.
    """
    x = f32(-60) if x < f32(-60) else x
    x = f32(80) if x > f32(80) else x
    n = np.floor(x * f32(1.4426950408889634) + f32(0.5))
    r = (x - n * f32(0.693359375)) + n * f32(2.12194440e-4)  # ln 2 in two parts
    series = f32(1 / 24) + r * (f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040)))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * series)))
    return series * _float_from_bits(np.int32((np.int32(n) + 127) << 23))


@_kernel_in_order
def log(x: np.float32) -> np.float32:
    """Return the logarithm of a positive number that is not denormal, to 3e-7, in a form that vectorises."""
    bits = np.float32(x).view(np.int32)
    n = np.int32(bits - 0x3F3504F3) >> 23  # it leaves a factor between the roots of a half and of 2
    factor = _float_from_bits(np.int32(bits - (n << 23)))
    r = (factor - f32(1)) / (factor + f32(1))
    series = f32(2) + r * r * (f32(2 / 3) + r * r * (f32(2 / 5) + r * r * f32(2 / 7)))
    return f32(np.int32(n)) * f32(0.6931471805599453) + r * series if x < np.inf else x


@kernel
def to_bf16(x: np.float32) -> np.float32:
    """Round to the nearest bf16, with ties to even, and return that as a float32."""
    bits = np.float32(x).view(np.int32)
    rounded = _float_from_bits(np.int32((bits + 0x7FFF + (bits >> 16 & 1)) & -0x10000))
    return rounded if x == x else x
