"""Memory for activations, handed out while a program is recorded, so that a step need not allocate it."""

import bisect
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from components.backends.memory import host_memory
from components.backends.reference import Backend
from components.matrix.arrays import Array
from components.rounding import round_up

_ALIGNMENT = 256
_SLAB_BYTES = 1 << 24
_GROWTH = 0.25


class _Span(NamedTuple):
    """A range of bytes in one slab."""

    slab: int
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


class Arena:
    """Hands out the buffers of a program from a few large slabs, and reuses those that are released.

    Programs never run at the same time, so each lays its buffers over the same slabs.

    With `debug`, a buffer is filled with NaN when it is taken and when it is released, so that reading
    one that is unwritten or stale shows.
    """

    def __init__(self, ops: Backend, debug: bool = False) -> None:
        self.ops = ops
        self.debug = debug
        self._slabs: list[Array] = []
        self._used: dict[int, int] = {}  # of each slab, the most that was ever taken
        self._free: list[_Span] = []  # sorted
        self._taken: dict[int, tuple[Array, _Span]] = {}  # by the buffer's id, which holding it keeps unique
        self._constants: dict[tuple[str, bytes], Array] = {}

    def reset(self) -> None:
        """Make all the memory free, to record another program."""
        self._free = [_Span(index, 0, len(slab)) for index, slab in enumerate(self._slabs)]
        self._taken.clear()

    def take(self, shape: Sequence[int], dtype: Any = None) -> Array:
        """Return an uninitialised contiguous buffer, by default of the activations' type."""
        dtype = np.dtype(dtype or self.ops.activation_dtype)
        size = math.prod(shape) * dtype.itemsize
        span = self._reserve(round_up(max(size, 1), _ALIGNMENT))
        buffer = self._slabs[span.slab][span.start : span.start + size].view(dtype).reshape(shape)
        self._taken[id(buffer)] = buffer, span
        self._poison(buffer)
        return buffer

    def _reserve(self, size: int) -> _Span:
        """Cut `size` bytes from the free span that suits them best, adding a slab if none has room."""

        def cost(span: _Span) -> tuple[int, int]:
            # Pages that no program has touched cost no memory yet, so they are taken last.
            untouched = max(0, span.start + size - self._used.get(span.slab, 0))
            return untouched, span.size

        fits = [span for span in self._free if span.size >= size]
        free = min(fits, key=cost) if fits else self._add_slab(size)
        stop = free.start + size
        self._note_use(free.slab, stop)
        self._free.remove(free)
        if stop < free.stop:
            bisect.insort(self._free, _Span(free.slab, stop, free.stop))
        return _Span(free.slab, free.start, stop)

    def _add_slab(self, wanted: int) -> _Span:
        size = self._slab_bytes(wanted)
        raw = self.ops.empty((size + _ALIGNMENT,), np.uint8)
        skip = -raw.ctypes.data % _ALIGNMENT if isinstance(raw, np.ndarray) else 0
        self._slabs.append(raw[skip : skip + size])
        span = _Span(len(self._slabs) - 1, 0, size)
        self._free.append(span)
        return span

    def _slab_bytes(self, wanted: int) -> int:
        """Return the size of a new slab, for a buffer that fits in no other.

        A host pays only for the pages that are touched, so its slabs can be roomy. A GPU pays for all, so the
        arena grows by a share of what it has, in whole buffers of this size.
        """
        if self.ops.xp is np:
            return max(_SLAB_BYTES, 4 * wanted)
        growth = max(_SLAB_BYTES, int(_GROWTH * self.allocated_bytes))
        return wanted * max(1, growth // wanted)

    @property
    def allocated_bytes(self) -> int:
        return sum(map(len, self._slabs))

    @property
    def used_bytes(self) -> int:
        """The bytes that have ever been handed out, which on a host is what the arena really costs."""
        return sum(self._used.values())

    def _note_use(self, slab: int, stop: int) -> None:
        """Record how far a slab is used, and raise MemoryError before a host would run out."""
        if stop > self._used.get(slab, 0):
            self._used[slab] = stop
            if self.ops.xp is np and self.used_bytes > host_memory():
                raise MemoryError

    def release(self, buffer: Array) -> None:
        """Free a buffer from `take`. No operation recorded after this may use it."""
        self._poison(buffer)
        _, (slab, start, stop) = self._taken.pop(id(buffer))
        for neighbour in [span for span in self._free if span.slab == slab]:
            if neighbour.stop == start or neighbour.start == stop:
                self._free.remove(neighbour)
                start = min(start, neighbour.start)
                stop = max(stop, neighbour.stop)
        bisect.insort(self._free, _Span(slab, start, stop))

    def _poison(self, buffer: Array) -> None:
        if self.debug and buffer.size and buffer.dtype in (self.ops.dtype, self.ops.activation_dtype):
            self.ops.fill(buffer.reshape(1, -1), math.nan)

    def constant(self, values: np.ndarray, dtype: Any = np.int32) -> Array:
        """Return these values as a device vector. Equal ones are shared, so nothing may write to it."""
        host = np.ascontiguousarray(values, dtype)
        key = host.dtype.str, host.tobytes()
        if key not in self._constants:
            self._constants[key] = self.ops.to_device(host)
        return self._constants[key]
