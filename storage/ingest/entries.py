"""An utterance on its way from a source: either its matrix, or where a worker can read it."""

import math
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib import format as npy

from storage.audio.spans import Span
from storage.codec.compressed import CompressedMatrix, as_float32
from storage.errors import DamageError, InputError
from storage.kaldi.specifiers import Place
from storage.kaldi.tables import PlaceReader
from storage.kaldi.wire import Reader

Matrix = np.ndarray | CompressedMatrix

# Kaldi's decoders accept i-vectors that end this many frames before the features do.
IVECTOR_SHORTFALL = 50


class Entry(NamedTuple):
    key: str  # empty for a fault that belongs to no key
    origin: str  # the table or file that names it
    line: int  # in an scp file; otherwise 0
    features: Matrix | Place | Span | InputError  # a source that gives spans has a `maker` for them
    values: int = 0  # how many numbers it holds, where that is known without reading it
    speaker: int = -1
    ivectors: CompressedMatrix | Place | None = None
    permissive: bool = False  # the rspecifier's `p`: skip it if it cannot be read

    @property
    def label(self) -> str:
        """Where the entry came from, for messages: the file, the line and the key."""
        line = f" line {self.line}" if self.line else ""
        return self.origin + line + (f": key {self.key}" if self.key else "")


# Gives a batch's entries their features, one by one and in order. As text, it names all that those depend on.
Maker = Callable[[Sequence[Entry]], Generator[Entry, None, None]]


def read_npy(reader: Reader) -> np.ndarray:
    """Read an .npy array. Unlike np.load, it checks the size before it allocates, and never unpickles."""
    try:
        version = npy.read_magic(reader)
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, by_column, dtype = read_header(reader)
    except ValueError as error:
        raise InputError(f"not a NumPy array: {error}") from None
    if dtype.kind not in "fiub" or min(shape, default=0) < 0:
        raise InputError(f"expected real numbers, found {dtype} of shape {shape}")
    data = np.frombuffer(reader.bytes(math.prod(shape) * dtype.itemsize), dtype)
    return data.reshape(shape, order="F" if by_column else "C")


def _read_matrix(reader: Reader) -> Matrix:
    """Read one matrix, in Kaldi's format or NumPy's."""
    if not reader.binary and reader.peek(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
        array = read_npy(reader)
        return array if array.ndim == 2 else as_float32(array)
    return reader.stored_matrix()


def load(value: Matrix | Place | Span | InputError, places: PlaceReader) -> Matrix:
    """The matrix that an entry holds or points to. If the entry holds an error, that is raised."""
    assert not isinstance(value, Span)
    if isinstance(value, DamageError):
        raise DamageError(*value.args)
    if isinstance(value, InputError):
        raise InputError(*value.args)
    return places.read(value, _read_matrix) if isinstance(value, Place) else value


def check_ivectors(frames: int, ivectors: int, period: int) -> None:
    """Raise an InputError unless so many i-vectors, one every `period` frames, cover the frames."""
    if (frames and not ivectors) or abs(ivectors * period - frames) > IVECTOR_SHORTFALL + period:
        raise InputError(f"{ivectors} i-vectors with ivector_period {period} do not cover {frames} frames")
