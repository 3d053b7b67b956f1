"""Packing a minibatch's compressed rows into pinned memory, for kernels/chunks.cu to decode."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from components.backends.arguments import Chunks
from storage.codec.compressed import BY_COLUMN, COLUMN_HEADER_BYTES, HEADER, TOKENS, CompressedMatrix
from storage.errors import InputError

_CHUNK = np.dtype("i4, i4, i4, i4, f4, f4")  # struct Chunk


@dataclass(frozen=True)
class PackedChunks:
    """A minibatch of compressed features, ready to be copied to the device."""

    pinned: np.ndarray
    shape: tuple[int, int, int]  # once decoded


def pack_chunks(chunks: Chunks, pinned: Callable[[int], np.ndarray]) -> PackedChunks:
    """Pack the rows that the chunks need, and no others, into memory from `pinned`."""
    batch, dim = chunks.scale.shape
    parts = [np.asarray(array, np.float32).tobytes() for array in (chunks.scale, chunks.offset)]
    headers = []
    position = batch * _CHUNK.itemsize + sum(map(len, parts))
    for blob, first_row in zip(chunks.blobs, chunks.first_rows.tolist(), strict=True):
        matrix = CompressedMatrix(blob)
        if matrix.shape[1] != dim or not len(matrix):
            raise InputError(f"the bytes are not a compressed matrix with rows of {dim} values")
        token = next(token for token in TOKENS if matrix.blob.startswith(token))
        lowest, span, rows, _ = HEADER.unpack_from(matrix.blob, len(token))
        start, last = (min(max(row, 0), rows - 1) for row in (first_row, first_row + chunks.length - 1))
        stored = np.frombuffer(matrix.blob, np.uint8, offset=len(token) + HEADER.size)
        if token == BY_COLUMN:
            quartiles = stored[: dim * COLUMN_HEADER_BYTES]
            codes = stored[dim * COLUMN_HEADER_BYTES :]
            body = quartiles.tobytes() + codes.reshape(dim, rows)[:, start : last + 1].tobytes()
        else:
            body = stored.reshape(rows, -1)[start : last + 1].tobytes()
        headers.append((TOKENS.index(token), last + 1 - start, first_row - start, position, lowest, span))
        parts.append(body + bytes(len(body) % 2))  # the next body may hold two-byte values
        position += len(parts[-1])
    packed = pinned(position)
    packed[:] = np.frombuffer(b"".join([np.array(headers, _CHUNK).tobytes(), *parts]), np.uint8)
    return PackedChunks(packed, (chunks.length, batch, dim))
