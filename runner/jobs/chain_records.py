"""The record that holds one chunk's numerator, and the task that makes a shard's worth of them."""

import struct
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from components.backends.chain_arguments import PDF
from components.hmm.fst import Fst
from components.objectives.chain.normalization import Normalizer
from components.objectives.chain.numerator import Trellis
from runner.jobs.chain_cuts import PendingChunk
from storage.errors import blame

_HEADER = struct.Struct("<If")  # arcs, weight


def encode(trellis: Trellis, derivative_weights: np.ndarray) -> bytes:
    """Columns of 32-bit words, the rising ones as differences. Bytes of equal rank go together, for zlib."""
    rising = np.diff(trellis.arcs[:, :PDF], axis=0, prepend=0)
    floats = np.concatenate([trellis.costs, derivative_weights], dtype="<f4")
    words = np.concatenate([*rising.T, trellis.arcs[:, PDF], floats.view("<i4")], dtype="<i4")
    planes = words.view(np.uint8).reshape(-1, 4).T
    return _HEADER.pack(len(trellis.arcs), trellis.weight) + zlib.compress(planes.tobytes())


def decode(record: bytes) -> tuple[Trellis, np.ndarray]:
    count, weight = _HEADER.unpack_from(record)
    planes = np.frombuffer(zlib.decompress(record[_HEADER.size :]), np.uint8).reshape(4, -1)
    words = np.ascontiguousarray(planes.T).view("<i4").reshape(-1)
    columns, floats = words[: 4 * count].reshape(4, count), words[4 * count :].view("<f4")
    np.cumsum(columns[:PDF], axis=1, out=columns[:PDF])
    return Trellis(columns.T, floats[:count], weight), floats[count:]


def make_records(chunks: Sequence[PendingChunk], normalization: Fst) -> list[bytes | None]:
    """A record for each chunk, or None if it is rejected."""
    records: list[bytes | None] = []
    with tempfile.TemporaryDirectory(prefix="descant-") as scratch:
        normalizer, last = Normalizer(normalization, Path(scratch, "fst")), None
        for chunk in chunks:
            with blame(f"key {chunk.key}"):
                if chunk.supervision is not last:
                    last, whole = chunk.supervision, Trellis.from_supervision(chunk.supervision)
                trellis = normalizer.chunk(whole, chunk.first, len(chunk.derivative_weights))
            records.append(encode(trellis, chunk.derivative_weights) if trellis else None)
    return records
