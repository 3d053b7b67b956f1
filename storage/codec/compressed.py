"""Kaldi's CompressedMatrix. A blob is its bytes as an ark holds them, from the token on."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from storage.errors import InputError

Blob = bytes | memoryview

TOKENS = (b"CM ", b"CM2 ", b"CM3 ")
BY_COLUMN, TWO_BYTE, ONE_BYTE = TOKENS
HEADER = struct.Struct("<ffii")  # lowest value, range, rows, columns
EMPTY = BY_COLUMN + bytes(HEADER.size)
COLUMN_HEADER_BYTES = 8


class Method(IntEnum):
    """Kaldi's compression methods, by the numbers of `copy-feats --compression-method`."""

    AUTO = 1  # SPEECH_FEATURE above 8 rows, otherwise TWO_BYTE_AUTO
    SPEECH_FEATURE = 2  # a byte a value, spread by each column's quartiles
    TWO_BYTE_AUTO = 3
    TWO_BYTE_SIGNED_INTEGER = 4  # exact for the integers -32768 to 32767
    ONE_BYTE_AUTO = 5
    ONE_BYTE_UNSIGNED_INTEGER = 6  # exact for the integers 0 to 255
    ONE_BYTE_ZERO_ONE = 7


@cache
def _codec() -> ModuleType:
    """The module that wraps the kernels. It loads on first use, since copying blobs needs none."""
    from storage.codec import binding as codec

    return codec


def parse_method(method: str | int) -> Method:
    """The Method for `auto` or a number from 1 to 7. Anything else is an InputError."""
    if str(method) not in ("auto", *"1234567"):
        raise InputError(f"the compression method must be auto or 1 to 7, not {method!r}")
    return Method.AUTO if method == "auto" else Method(int(method))


def payload_size(token: bytes, rows: int, columns: int) -> int:
    """How many bytes follow the header."""
    if rows < 0 or columns < 0:
        raise InputError(f"a header claims the negative size {(rows, columns)}")
    if token == BY_COLUMN:
        return columns * (COLUMN_HEADER_BYTES + rows)
    return rows * columns * (2 if token == TWO_BYTE else 1)


def encode_blob(matrix: np.ndarray, method: Method) -> bytes:
    """Compress a contiguous float32 matrix, such as `as_float32` returns, to a blob."""
    blob = _codec().encode(matrix, method) if matrix.size else EMPTY
    if blob is None:
        raise encoding_error(matrix)
    return blob


def decode_rows(blob: Blob, first_row: int, out: np.ndarray) -> None:
    """Decode `len(out)` rows into the float32 view `out`, repeating the edge rows beyond the edges.

    `first_row` may be negative, and `out` may have any strides. The GIL is released.
    """
    if not _codec().decode(bytes(blob), first_row, 0, True, out):
        raise InputError(f"the bytes are not a compressed matrix with rows of {out.shape[1]} values")


def _token_of(blob: bytes) -> bytes:
    return blob[: 3 if blob[2:3] == b" " else 4]


def value_range(blob: bytes) -> tuple[float, float]:
    """The lowest and the highest value that the blob can hold, from its header alone."""
    lowest, span, _, _ = HEADER.unpack_from(blob, len(_token_of(blob)))
    return lowest, lowest + span


def join_rows(blobs: Sequence[bytes]) -> bytes:
    """Join blobs that `submatrix` cut from one matrix by rows. Nothing is quantised again."""
    token = _token_of(blobs[0])
    lowest, span, _, columns = HEADER.unpack_from(blobs[0], len(token))
    start = len(token) + HEADER.size  # of the codes
    runs = 1
    if token == BY_COLUMN:
        start += columns * COLUMN_HEADER_BYTES
        runs = columns
    codes = np.hstack([np.frombuffer(blob, np.uint8, offset=start).reshape(runs, -1) for blob in blobs])
    header = HEADER.pack(lowest, span, codes.size // columns // (2 if token == TWO_BYTE else 1), columns)
    return b"".join([token, header, blobs[0][len(token) + HEADER.size : start], codes.tobytes()])


class CompressedMatrix:
    """An immutable matrix at one or two bytes a value, with the bytes and values that Kaldi gives."""

    __slots__ = ("blob", "shape")

    def __init__(self, blob: Blob = EMPTY) -> None:
        self.blob = bytes(blob)
        if not self.blob.startswith(TOKENS) or len(self.blob) < len(self._token) + HEADER.size:
            raise InputError(f"expected a compressed matrix, found {self.blob[:16]!r}")
        token = self._token
        self.shape: tuple[int, int] = HEADER.unpack_from(self.blob, len(token))[2:]
        if len(self.blob) != len(token) + HEADER.size + payload_size(token, *self.shape):
            raise InputError(f"{len(self.blob)} bytes cannot hold a compressed matrix of {self.shape}")

    @classmethod
    def encode(cls, matrix: ArrayLike, method: str | int = Method.AUTO) -> CompressedMatrix:
        """Compress a matrix. As in Kaldi, float64 values are rounded to float32 first."""
        return cls(encode_blob(as_float32(matrix), parse_method(method)))

    @property
    def _token(self) -> bytes:
        return _token_of(self.blob)

    @property
    def is_finite(self) -> bool:
        """Whether every value decodes to a finite float32."""
        lowest, span, _, _ = HEADER.unpack_from(self.blob, len(self._token))
        return abs(lowest) + abs(span) < np.inf and abs(lowest + span) < 3.4028236e38

    def __len__(self) -> int:
        return self.shape[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CompressedMatrix) and self.blob == other.blob

    def __hash__(self) -> int:
        return hash(self.blob)

    def __repr__(self) -> str:
        return f"<CompressedMatrix {self._token.decode()}{self.shape[0]}x{self.shape[1]}>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return self.decode(dtype or np.float32)

    def decode(self, dtype: DTypeLike = np.float32) -> np.ndarray:
        return self.block(0, self.shape[0], 0, self.shape[1]).astype(dtype, copy=False)

    def row(self, row: int) -> np.ndarray:
        return self.block(row, 1, 0, self.shape[1])[0]

    def column(self, column: int) -> np.ndarray:
        return self.block(0, self.shape[0], column, 1)[:, 0]

    def block(
        self, first_row: int, rows: int, first_column: int, columns: int, *, pad: bool = False
    ) -> np.ndarray:
        """Decode this block alone. With `pad`, rows beyond the edges repeat the first or last row."""
        self._check_block(first_row, rows, first_column, columns, pad)
        out = np.empty((rows, columns), np.float32)
        if out.size:
            _codec().decode(self.blob, first_row, first_column, False, out)
        return out

    def submatrix(
        self, first_row: int, rows: int, first_column: int, columns: int, *, pad: bool = False
    ) -> CompressedMatrix:
        """The same block, still compressed. Below 8 rows, `CM` is encoded again as the smaller `CM2`."""
        self._check_block(first_row, rows, first_column, columns, pad)
        if rows == 0 or columns == 0:
            return CompressedMatrix()
        token = self._token
        if token == BY_COLUMN and rows < 8:
            block = self.block(first_row, rows, first_column, columns, pad=pad)
            return self.encode(block, Method.TWO_BYTE_AUTO)
        lowest, span, old_rows, old_columns = HEADER.unpack_from(self.blob, len(token))
        kept_rows = np.arange(first_row, first_row + rows).clip(0, old_rows - 1)
        kept_columns = slice(first_column, first_column + columns)
        body = np.frombuffer(self.blob, np.uint8, offset=len(token) + HEADER.size)
        if token == BY_COLUMN:
            quartiles, codes = np.split(body, [old_columns * COLUMN_HEADER_BYTES])
            payload = quartiles.reshape(old_columns, -1)[kept_columns].tobytes()
            payload += codes.reshape(old_columns, -1)[kept_columns, kept_rows].tobytes()
        else:
            payload = body.reshape(old_rows, old_columns, -1)[kept_rows, kept_columns].tobytes()
        return CompressedMatrix(token + HEADER.pack(lowest, span, rows, columns) + payload)

    def scaled(self, factor: float) -> CompressedMatrix:
        """The matrix times `factor`. Only the header changes, so nothing is quantised again."""
        start = len(self._token)
        limits = np.frombuffer(self.blob, "<f4", 2, start) * np.float32(factor)
        return CompressedMatrix(self._token + limits.tobytes() + self.blob[start + limits.nbytes :])

    def _check_block(self, first_row: int, rows: int, first_column: int, columns: int, pad: bool) -> None:
        rows_fit = (pad and len(self) > 0) or 0 <= first_row <= len(self) - rows
        if rows < 0 or columns < 0 or not rows_fit or not 0 <= first_column <= self.shape[1] - columns:
            raise IndexError(f"{rows}x{columns} values at ({first_row}, {first_column}) are outside {self}")


def as_float32(matrix: ArrayLike) -> np.ndarray:
    """`matrix` as a contiguous float32 array. Anything but a matrix of real numbers is an InputError."""
    array = np.asarray(matrix)
    if array.ndim != 2:
        kind = "a vector" if array.ndim == 1 else f"an array of shape {array.shape}"
        raise InputError(f"expected a matrix, found {kind}")
    if array.dtype == np.float32:
        return np.ascontiguousarray(array)
    if array.dtype.kind not in "fiub":
        raise InputError(f"expected real numbers, found {array.dtype}")
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(array, np.float32)


def encoding_error(array: np.ndarray) -> InputError:
    """The error to raise for a matrix that cannot be compressed. It names the first bad value."""
    rows, columns = np.nonzero(~np.isfinite(array))
    if len(rows) == 0:
        return InputError("the values span more than a float32 can hold")
    kind = "NaN" if np.isnan(array[rows[0], columns[0]]) else "infinity"
    return InputError(f"{kind} at row {rows[0]}, column {columns[0]} (counting from 0)")
