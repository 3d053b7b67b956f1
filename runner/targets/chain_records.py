"""The record that holds one chunk's numerator and its frames' derivative weights."""

import struct
import zlib
from collections.abc import Sequence

import numpy as np

from components.backends.chain_arguments import PDF
from components.fst.fst import Fst
from components.objectives.chain.numerator import Trellis

_HEADER = struct.Struct("<If")  # how many arcs a trellis has, and its weight
_HAS_LOOPS = 0  # in place of the arcs, of which a trellis always has some
# zlib's usual tables take longer to clear than to use.
_ZLIB_LEVEL = 3
_ZLIB_WINDOW_BITS = 11
_ZLIB_MEMORY_LEVEL = 4

Numerator = Trellis | Fst  # a graph with loops is far smaller than its trellis, so it is unrolled when read


def _pack(integers: Sequence[np.ndarray], floats: Sequence[np.ndarray]) -> bytes:
    """Compress arrays as 32-bit words. Bytes of equal rank go together, which suits zlib."""
    words = np.concatenate([*integers, np.concatenate(floats, dtype="<f4").view("<i4")], dtype="<i4")
    packer = zlib.compressobj(_ZLIB_LEVEL, wbits=_ZLIB_WINDOW_BITS, memLevel=_ZLIB_MEMORY_LEVEL)
    return packer.compress(words.view(np.uint8).reshape(-1, 4).T.tobytes()) + packer.flush()


def _unpack(data: bytes) -> np.ndarray:
    byte_planes = np.frombuffer(zlib.decompress(data), np.uint8).reshape(4, -1)
    return np.ascontiguousarray(byte_planes.T).view("<i4").reshape(-1)


def encode(numerator: Numerator, derivative_weights: np.ndarray) -> bytes:
    if isinstance(numerator, Fst):
        fst = numerator
        sizes = np.array([fst.start, fst.state_count, len(fst.targets)])
        body = _pack(
            [sizes, fst.sources(), fst.targets, fst.labels], [fst.costs, fst.finals, derivative_weights]
        )
        return _HEADER.pack(_HAS_LOOPS, 1) + body
    arcs = numerator.arcs
    differences = np.diff(arcs[:, :PDF], axis=0, prepend=0)  # frames and states rise slowly
    body = _pack([*differences.T, arcs[:, PDF]], [numerator.costs, derivative_weights])
    return _HEADER.pack(len(arcs), numerator.weight) + body


def decode(record: bytes) -> tuple[Trellis, np.ndarray]:
    """Return a record's numerator, laid out frame by frame, and its derivative weights."""
    arc_count, weight = _HEADER.unpack_from(record)
    words = _unpack(record[_HEADER.size :])
    if arc_count == _HAS_LOOPS:
        return _decode_with_loops(words, weight)
    columns = words[: 4 * arc_count].reshape(4, arc_count)
    floats = words[4 * arc_count :].view("<f4")
    np.cumsum(columns[:PDF], axis=1, out=columns[:PDF])
    return Trellis(columns.T, floats[:arc_count], weight), floats[arc_count:]


def _decode_with_loops(words: np.ndarray, weight: float) -> tuple[Trellis, np.ndarray]:
    start, state_count, arc_count = words[:3].tolist()
    sources, targets, labels = words[3 : 3 + 3 * arc_count].reshape(3, arc_count)
    floats = words[3 + 3 * arc_count :].view("<f4")
    costs = floats[:arc_count]
    finals = floats[arc_count : arc_count + state_count]
    derivative_weights = floats[arc_count + state_count :]
    first_arcs = np.searchsorted(sources, np.arange(state_count + 1))
    fst = Fst(start, finals, first_arcs, targets, labels, labels, costs)
    trellis = Trellis.unrolled(fst, len(derivative_weights), weight)
    assert trellis  # only a graph that has such paths is stored
    return trellis, derivative_weights
