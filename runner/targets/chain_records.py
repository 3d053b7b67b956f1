"""The record that holds one chunk's numerator and its frames' derivative weights."""

import struct
import zlib
from collections.abc import Sequence

import numpy as np

from components.backends.chain_arguments import PDF
from components.fst.files import Fst
from components.objectives.chain.numerator import Trellis

_HEADER = struct.Struct("<If")  # a trellis's arcs, weight
_HAS_LOOPS = 0  # in place of the arcs, of which a trellis always has some
_EFFORT, _WINDOW_BITS, _MEMORY_LEVEL = 3, 11, 4  # zlib's usual tables take longer to clear than to use

Numerator = Trellis | Fst  # a graph with loops is far smaller than its trellis, so it is unrolled when read


def _pack(integers: Sequence[np.ndarray], floats: Sequence[np.ndarray]) -> bytes:
    """As 32-bit words. Bytes of equal rank go together, for zlib."""
    words = np.concatenate([*integers, np.concatenate(floats, dtype="<f4").view("<i4")], dtype="<i4")
    packer = zlib.compressobj(_EFFORT, wbits=_WINDOW_BITS, memLevel=_MEMORY_LEVEL)
    return packer.compress(words.view(np.uint8).reshape(-1, 4).T.tobytes()) + packer.flush()


def encode(numerator: Numerator, derivative_weights: np.ndarray) -> bytes:
    if isinstance(numerator, Fst):
        fst = numerator
        sizes = np.array([fst.start, len(fst.finals), len(fst.sources)])
        integers = sizes, fst.sources, fst.targets, fst.labels
        return _HEADER.pack(_HAS_LOOPS, 1) + _pack(integers, [fst.costs, fst.finals, derivative_weights])
    arcs = numerator.arcs
    rising = np.diff(arcs[:, :PDF], axis=0, prepend=0)
    body = _pack([*rising.T, arcs[:, PDF]], [numerator.costs, derivative_weights])
    return _HEADER.pack(len(arcs), numerator.weight) + body


def decode(record: bytes) -> tuple[Trellis, np.ndarray]:
    count, weight = _HEADER.unpack_from(record)
    planes = np.frombuffer(zlib.decompress(record[_HEADER.size :]), np.uint8).reshape(4, -1)
    words = np.ascontiguousarray(planes.T).view("<i4").reshape(-1)
    if count == _HAS_LOOPS:
        return _decode_loops(words, weight)
    columns, floats = words[: 4 * count].reshape(4, count), words[4 * count :].view("<f4")
    np.cumsum(columns[:PDF], axis=1, out=columns[:PDF])
    return Trellis(columns.T, floats[:count], weight), floats[count:]


def _decode_loops(words: np.ndarray, weight: float) -> tuple[Trellis, np.ndarray]:
    (start, states, count), words = words[:3].tolist(), words[3:]
    (sources, targets, labels), floats = words[: 3 * count].reshape(3, count), words[3 * count :].view("<f4")
    fst = Fst(start, floats[count : count + states], sources, targets, labels, floats[:count])
    derivative_weights = floats[count + states :]
    trellis = Trellis.unrolled(fst, len(derivative_weights), weight)
    assert trellis  # only a graph that has such paths is stored
    return trellis, derivative_weights
