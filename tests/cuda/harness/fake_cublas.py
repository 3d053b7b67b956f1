"""The part of cuBLAS that Descant calls, on the host, with the checks that NVIDIA documents."""

import ctypes
from ctypes import c_int, c_size_t, c_void_p

import ml_dtypes
import numpy as np

INVALID_VALUE, NOT_SUPPORTED = 7, 15
TYPES = {0: np.dtype(np.float32), 14: np.dtype(ml_dtypes.bfloat16)}
COMPUTE_32F, COMPUTE_32F_FAST_TF32 = 68, 77


def column_major(address, kind, rows, columns, leading):
    size = TYPES[kind].itemsize
    memory = (ctypes.c_char * (((columns - 1) * leading + rows) * size)).from_address(address)
    return np.ndarray(
        (rows, columns), TYPES[kind], np.frombuffer(memory, np.uint8), 0, (size, leading * size)
    )


def to_tf32(values):
    rounded = ((values.view(np.uint32) + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32)
    return np.where(np.isnan(values), values, rounded)


class FakeCublas:
    """Its functions are C function pointers, so the caller's ctypes declarations are put to the test."""

    def __init__(self):
        self.stream = self.workspace = None
        matrix = c_void_p, c_int, c_int
        gemm = c_void_p, *[c_int] * 5, c_void_p, *matrix, *matrix, c_void_p, *matrix, c_int, c_int
        self.slow_products = 0  # of bf16, which NVIDIA says tensor cores cannot read at full speed
        self._callbacks = []
        self._export("cublasCreate_v2", self._create, c_void_p)
        self._export("cublasGetVersion_v2", lambda handle, version: 0, c_void_p, c_void_p)
        self._export("cublasSetMathMode", lambda handle, mode: 0, c_void_p, c_int)
        self._export("cublasSetStream_v2", self._set_stream, c_void_p, c_void_p)
        self._export("cublasSetWorkspace_v2", self._set_workspace, c_void_p, c_void_p, c_size_t)
        self._export("cublasGemmEx", self._gemm, *gemm)

    def _export(self, name, function, *types):
        self._callbacks.append(ctypes.CFUNCTYPE(c_int, *types)(function))
        setattr(self, name, ctypes.CFUNCTYPE(c_int)(ctypes.cast(self._callbacks[-1], c_void_p).value))

    def _create(self, handle):
        c_void_p.from_address(handle).value = 1 << 40
        return 0

    def _set_stream(self, handle, stream):
        self.stream, self.workspace = stream or 0, None
        return 0

    def _set_workspace(self, handle, workspace, size):
        self.workspace = workspace
        return INVALID_VALUE if workspace % 256 else 0

    def _gemm(self, handle, a_op, b_op, m, n, k, alpha, *rest):
        a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, compute, algorithm = rest
        a_shape, b_shape = (k, m) if a_op else (m, k), (n, k) if b_op else (k, n)
        if handle != 1 << 40 or lda < a_shape[0] or ldb < b_shape[0] or ldc < m or algorithm != -1:
            return INVALID_VALUE
        supported = [(COMPUTE_32F, 0, 0), (COMPUTE_32F, 14, 0), (COMPUTE_32F, 14, 14)]
        if a_type != b_type or (compute, a_type, c_type) not in [*supported, (COMPUTE_32F_FAST_TF32, 0, 0)]:
            return NOT_SUPPORTED
        c_size = TYPES[c_type].itemsize
        spans = a, b, c, 2 * lda, 2 * ldb, c_size * ldc, 2 * a_shape[0], 2 * b_shape[0], c_size * m
        self.slow_products += TYPES[a_type].itemsize == 2 and any(span % 16 for span in spans)
        left = column_major(a, a_type, *a_shape, lda)
        right = column_major(b, b_type, *b_shape, ldb)
        target = column_major(c, c_type, m, n, ldc)
        alpha, beta = (ctypes.c_float.from_address(factor).value for factor in (alpha, beta))
        self.multiply(target, left.T if a_op else left, right.T if b_op else right, alpha, beta, compute)
        return 0

    def multiply(self, target, left, right, alpha, beta, compute):
        left, right = left.astype(np.float32), right.astype(np.float32)
        if compute == COMPUTE_32F_FAST_TF32:
            left, right = to_tf32(left), to_tf32(right)
        with np.errstate(all="ignore"):
            product = alpha * (left @ right)
            target[...] = product + beta * target.astype(np.float32) if beta else product
