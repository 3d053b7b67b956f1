"""Python wrappers for `kernels`. They take arrays and bytes, and allocate what the kernels rely on."""

from ctypes import c_int64, c_void_p

import numpy as np

from storage.codec.native import load

_KERNELS = "storage.codec.kernels"
_encode = load(
    _KERNELS, "encode",
    c_void_p, c_int64, c_int64,  # source, rows, columns
    c_int64, c_void_p, c_void_p,  # method, target, scratch
)  # fmt: skip
_decode = load(
    _KERNELS, "decode",
    c_void_p, c_int64,  # blob, size
    c_int64, c_int64, c_int64,  # first_row, first_column, whole_rows
    c_void_p, c_int64, c_int64, c_int64, c_int64,  # target, its shape and its strides
)  # fmt: skip

# glibc returns freed memory to the system until it has seen one large block freed (see M_MMAP_THRESHOLD
# in mallopt(3)). Faulting in fresh pages for every matrix costs more than decoding it does.
np.empty(1 << 24, np.uint8)


def encode(matrix: np.ndarray, method: int) -> bytes | None:
    """The blob of a contiguous float32 matrix that is not empty, or None if it is not finite."""
    rows, columns = matrix.shape
    scratch_bytes = 34 * (rows + 80)  # eight padded columns of floats, and one of 16-bit levels
    blob_bytes = 20 + 8 * columns + 2 * rows * columns + 64  # any format, and one column's padding
    memory = np.empty(scratch_bytes + blob_bytes, np.uint8)
    scratch = memory.ctypes.data
    size = _encode(matrix.ctypes.data, rows, columns, method, scratch + scratch_bytes, scratch)
    return memory[scratch_bytes : scratch_bytes + size].tobytes() if size > 0 else None


def decode(blob: bytes, first_row: int, first_column: int, whole_rows: bool, out: np.ndarray) -> bool:
    """Fill `out` from the blob. False if the blob is malformed or does not have those columns."""
    if out.dtype != np.float32 or out.ndim != 2 or not out.flags.writeable:
        raise TypeError("decoding needs a writable float32 matrix")
    target = (out.ctypes.data, *out.shape, *out.strides)
    return _decode(blob, len(blob), first_row, first_column, whole_rows, *target) == 1
