"""cublasGemmEx on views. CuPy's own products copy strided operands, and refuse to be captured in a graph."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import POINTER, c_float, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np

from components.backends.arguments import BFLOAT16, layout
from components.matrix.arrays import Array

WORKSPACE_BYTES = 32 << 20  # what NVIDIA recommends for Hopper

# From cublas_api.h and library_types.h.
_DATA_TYPES = {np.dtype(np.float32): 0, BFLOAT16: 14}
_COMPUTE_32F = 68
_COMPUTE_32F_FAST_TF32 = 77
_DEFAULT_ALGORITHM = -1
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_ALLOC_FAILED = 3
_MATRIX = c_void_p, c_int, c_int  # address, type, leading dimension
_FACTOR = POINTER(c_float)
_SIGNATURES: dict[str, tuple] = {
    "cublasCreate_v2": (POINTER(c_void_p),),
    "cublasGetVersion_v2": (c_void_p, POINTER(c_int)),
    "cublasSetMathMode": (c_void_p, c_int),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasGemmEx": (c_void_p, *[c_int] * 5, _FACTOR, *_MATRIX, *_MATRIX, _FACTOR, *_MATRIX, c_int, c_int),
}


class Cublas:
    """A cuBLAS handle, called through ctypes."""

    def __init__(self, library: Any, workspace: Array, address: Callable[[Array], int]) -> None:
        self._library = library
        self._workspace = workspace
        self._address = address
        for name, types in _SIGNATURES.items():
            getattr(library, name).argtypes = types
        self._handle = c_void_p()
        self._call("cublasCreate_v2", ctypes.byref(self._handle))
        self._call("cublasSetMathMode", self._handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            error = MemoryError if status == _ALLOC_FAILED else RuntimeError
            raise error(f"{name} gave status {status}")

    def version(self) -> int:
        version = c_int()
        self._call("cublasGetVersion_v2", self._handle, ctypes.byref(version))
        return version.value

    def use_stream(self, stream: int) -> None:
        """Send later products to this stream.

        That resets the workspace, so it is set again: without one, cuBLAS would allocate inside a graph.
        """
        self._call("cublasSetStream_v2", self._handle, stream)
        self._call("cublasSetWorkspace_v2", self._handle, self._address(self._workspace), WORKSPACE_BYTES)

    def gemm(self, c: Array, a: Array, b: Array, alpha: float, beta: float, tf32: bool) -> Callable[[], None]:
        """Return a call that computes c = alpha a b + beta c, with its arguments converted once."""
        a_transposed, lda = layout(a)
        b_transposed, ldb = layout(b)
        c_transposed, ldc = layout(c)
        m, k = a.shape
        n = b.shape[1]
        if c_transposed or b.shape[0] != k or c.shape != (m, n):
            raise ValueError(f"cannot multiply {a.shape} by {b.shape} into {c.shape}")
        if a.dtype != b.dtype or c.dtype not in (a.dtype, np.float32):
            raise TypeError(f"cannot multiply {a.dtype} by {b.dtype} into {c.dtype}")
        # cuBLAS is column-major, so it is asked for cᵀ = bᵀ aᵀ.
        return functools.partial(
            self._call,
            "cublasGemmEx",
            self._handle,
            *(int(b_transposed), int(a_transposed), n, m, k),
            ctypes.pointer(c_float(alpha)),
            *(self._address(b), _DATA_TYPES[b.dtype], ldb),
            *(self._address(a), _DATA_TYPES[a.dtype], lda),
            ctypes.pointer(c_float(beta)),
            *(self._address(c), _DATA_TYPES[c.dtype], ldc),
            _COMPUTE_32F_FAST_TF32 if tf32 and a.dtype == np.float32 else _COMPUTE_32F,
            _DEFAULT_ALGORITHM,
        )
