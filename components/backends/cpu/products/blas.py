"""sgemm on views. NumPy's matmul cannot add to its result, and SciPy's wrapper copies strided operands."""

import ctypes

import numpy as np
from numba.extending import get_cython_function_address

from components.backends.arguments import BFLOAT16, layout

_SGEMM = ctypes.CFUNCTYPE(None)(get_cython_function_address("scipy.linalg.cython_blas", "sgemm"))


def check_product(c: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    """Raise an error unless the shapes, the layout and the types allow c = a b."""
    fits = a.shape[1] == len(b) and c.shape == (len(a), b.shape[1]) and not layout(c)[0]
    if not fits:
        raise ValueError(f"cannot multiply {a.shape} by {b.shape} into {c.shape}")
    if a.dtype not in (np.float32, BFLOAT16) or b.dtype != a.dtype or c.dtype not in (a.dtype, np.float32):
        raise TypeError(f"cannot multiply {a.dtype} by {b.dtype} into {c.dtype}")


class Gemm:
    """A call that computes c = alpha a b + beta c by BLAS, with the arguments converted once."""

    def __init__(self, c: np.ndarray, a: np.ndarray, b: np.ndarray, alpha: float, beta: float) -> None:
        check_product(c, a, b)
        a_transposed, lda = layout(a)
        b_transposed, ldb = layout(b)
        _, ldc = layout(c)
        m, k = a.shape
        n = b.shape[1]

        def integer(value: int) -> object:
            return ctypes.byref(ctypes.c_int(value))

        def real(value: float) -> object:
            return ctypes.byref(ctypes.c_float(value))

        def address(array: np.ndarray) -> object:
            return ctypes.c_void_p(array.ctypes.data)

        self._arrays = c, a, b  # keeps their memory alive
        # BLAS is column-major, so it is asked for cᵀ = bᵀ aᵀ.
        self._arguments = (
            b"T" if b_transposed else b"N",
            b"T" if a_transposed else b"N",
            integer(n),
            integer(m),
            integer(k),
            real(alpha),
            address(b),
            integer(ldb),
            address(a),
            integer(lda),
            real(beta),
            address(c),
            integer(ldc),
        )

    def __call__(self) -> None:
        _SGEMM(*self._arguments)
