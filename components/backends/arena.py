"""Memory for activations, handed out while a program is recorded, so that a step need not allocate it."""

import bisect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from components.backends.memory import host_memory
from components.backends.reference import Backend
from components.matrix.arrays import Array
from components.rounding import round_up

_ALIGNMENT = 256
_SLAB_BYTES = 1 << 24
_GROWTH = 0.25


class Arena:
    """Programs never run at the same time, so each lays its buffers over the same slabs.

    With `debug`, a buffer is filled with NaN when it is taken and when it is released, so that reading
    one that is unwritten or stale shows.
    """

    def __init__(self, ops: Backend, debug: bool = False) -> None:
        self.ops, self.debug = ops, debug
        self._slabs: list[Array] = []
        self._used: dict[int, int] = {}  # of each slab, the most that was ever taken
        self._free: list[tuple[int, int, int]] = []  # slab, start, stop; sorted
        self._taken: dict[int, tuple[Array, tuple[int, int, int]]] = {}
        self._constants: dict[tuple[str, bytes], Array] = {}

    def reset(self) -> None:
        self._free = [(index, 0, len(slab)) for index, slab in enumerate(self._slabs)]
        self._taken.clear()

    def take(self, shape: Sequence[int], dtype: Any = None) -> Array:
        """An uninitialised contiguous buffer, by default of the activations' type."""
        dtype = np.dtype(dtype or self.ops.activation_dtype)
        size = math.prod(shape) * dtype.itemsize
        rounded = round_up(max(size, 1), _ALIGNMENT)
        fits = [span for span in self._free if span[2] - span[1] >= rounded]
        if not fits:
            raw = self.ops.empty((self._slab_bytes(rounded) + _ALIGNMENT,), np.uint8)
            skip = -raw.ctypes.data % _ALIGNMENT if isinstance(raw, np.ndarray) else 0
            self._slabs.append(raw[skip : skip + len(raw) - _ALIGNMENT])
            fits = [(len(self._slabs) - 1, 0, len(self._slabs[-1]))]
            self._free += fits

        def cost(span: tuple[int, int, int]) -> tuple[int, int]:
            """Pages that no program has touched are not yet paid for, so they come last."""
            return max(0, span[1] + rounded - self._used.get(span[0], 0)), span[2] - span[1]

        slab, start, stop = min(fits, key=cost)
        self._note_use(slab, start + rounded)
        self._free.remove((slab, start, stop))
        if start + rounded < stop:
            bisect.insort(self._free, (slab, start + rounded, stop))
        buffer = self._slabs[slab][start : start + size].view(dtype).reshape(shape)
        self._taken[id(buffer)] = buffer, (slab, start, start + rounded)
        self._poison(buffer)
        return buffer

    def _slab_bytes(self, wanted: int) -> int:
        """The size of a new slab, for a buffer that fits in no other.

        A host pays only for the pages that are touched, so its slabs can be roomy. A GPU pays for all, so
        the arena grows by a share of what it has, in whole buffers of this size.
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
        return sum(self._used.values())

    def _note_use(self, slab: int, stop: int) -> None:
        if stop > self._used.get(slab, 0):
            self._used[slab] = stop
            if self.ops.xp is np and self.used_bytes > host_memory():
                raise MemoryError

    def release(self, buffer: Array) -> None:
        """No operation recorded after this may use the buffer."""
        self._poison(buffer)
        slab, start, stop = self._taken.pop(id(buffer))[1]
        for neighbour in [span for span in self._free if span[0] == slab]:
            if neighbour[2] == start or neighbour[1] == stop:
                self._free.remove(neighbour)
                start, stop = min(start, neighbour[1]), max(stop, neighbour[2])
        bisect.insort(self._free, (slab, start, stop))

    def _poison(self, buffer: Array) -> None:
        if self.debug and buffer.size and buffer.dtype in (self.ops.dtype, self.ops.activation_dtype):
            self.ops.fill(buffer.reshape(1, -1), math.nan)

    def constant(self, values: np.ndarray, dtype: Any = np.int32) -> Array:
        """A vector on the device that nothing writes to."""
        host = np.ascontiguousarray(values, dtype)
        key = host.dtype.str, host.tobytes()
        if key not in self._constants:
            self._constants[key] = self.ops.to_device(host)
        return self._constants[key]
