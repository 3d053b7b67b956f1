"""What a CUDA backend has apart from its operations: memory, launches of kernels, and graphs.

To add kernels, write a header-free .cu file in kernels/, and record launches as any operation would:

    kernels = ops.kernels(KERNELS / "mine.cu")
    kernels.launch("scale", (blocks,), (256,), array, array.size, 0.5)

for `extern "C" __global__ void scale(act_t* array, int size, float factor)`. kernels/prelude.cuh comes first
in every source. Arguments are checked against the signature and converted; None is a null pointer. An array
is passed as its address alone, so a kernel must be told any strides.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from components.backends.arguments import BFLOAT16
from components.backends.cuda.device import Call, Device
from components.backends.cuda.source import CudaSource
from components.backends.recording import Program
from components.backends.reference import Backend
from components.matrix.arrays import Array
from components.rounding import round_up
from storage.errors import InputError


class ArrayTier(Backend):
    """The reference operations on CuPy: the lowest tier."""

    name = "cuda-reference"

    def __init__(self, device: Device) -> None:
        super().__init__(device.xp)
        self.device = device

    @contextmanager
    def active(self) -> Iterator[None]:
        try:
            yield
        except MemoryError as error:  # the executor reports those that a smaller minibatch would cure
            raise InputError(
                f"the GPU has too little free memory for this network at any --minibatch-size ({error})"
            ) from error


@dataclass(frozen=True)
class Launch:
    """A call that only queues work on the device, so that a graph can capture it."""

    name: str
    call: Call
    arrays: Sequence[Any]  # the call holds addresses, so this keeps the memory alive

    def __call__(self) -> None:
        self.call()


@dataclass(frozen=True)
class Kernels:
    """The kernels of one compiled source, for one backend."""

    ops: "Launcher"
    source: CudaSource

    def launch(
        self,
        name: str,
        grid: tuple,
        block: tuple,
        *arguments: Any,
        shared_bytes: int = 0,
        keep: object = None,
    ) -> None:
        """Record a launch. `shared_bytes` sizes the kernel's `extern __shared__` array.

        `keep` holds any arrays that the kernel reaches through a table of addresses.
        """
        device = self.ops.device
        values = self.source.convert(name, arguments, device.address)
        if math.prod(grid):
            call = device.bind(self.source, name, grid, block, values, shared_bytes)
            self.ops.emit(Launch(name, call, (arguments, keep)))


class GraphProgram(Program):
    """A program that runs call by call once, and after that replays each stretch of launches as a graph."""

    def __init__(self, ops: "Launcher") -> None:
        super().__init__()
        self._ops = ops
        self._has_run = False
        self._replay: list[Call] | None = None

    def run(self) -> None:
        if self._has_run and self._replay is None and self._ops.graphs:
            try:
                self._replay = self._capture()
            except RuntimeError as error:  # as all of CuPy's errors from CUDA are
                if self._ops.must_capture:
                    raise
                self._ops.graphs = False
                self._ops.warn(f"a CUDA graph could not be captured ({error}); going on without graphs")
        self._has_run = True
        for call in self._replay or self.calls:
            call()

    def _capture(self) -> list[Call]:
        replay: list[Call] = []
        for are_launches, calls in itertools.groupby(self.calls, lambda call: isinstance(call, Launch)):
            stretch = list(calls)
            if are_launches and len(stretch) > 1:
                replay.append(self._ops.device.capture(stretch))
            else:
                replay += stretch
        return replay


class Launcher(ArrayTier):
    """The base of the tuned backend, which manages its kernels, its scratch and its graphs."""

    must_capture = False  # whether a failed capture is an error, or only the end of graphs

    def __init__(self, device: Device, precision: str = "tf32", graphs: bool = True) -> None:
        super().__init__(device)
        self.precision = precision
        self.graphs = graphs
        self.activation_dtype = BFLOAT16 if precision == "bf16" else self.dtype
        self._sources: dict[tuple, CudaSource] = {}
        self._scratch = self.empty((1 << 20,), np.uint8)
        self.arrivals = self.zeros((1,), np.uint32)  # counts a launch's blocks as they finish

    @property
    def name(self) -> str:  # type: ignore[override]
        return "cuda-graphs" if self.graphs else "cuda-tuned"

    def emit(self, function: Callable[..., object], *arguments: Any) -> None:
        if isinstance(function, Launch) and self._recording is not None:
            self._recording.calls.append(function)  # unwrapped, for the program to recognise
        else:
            super().emit(function, *arguments)

    def new_program(self) -> Program:
        return GraphProgram(self)

    def kernels(self, path: Path, activations: Any = None, pack: int = 1) -> Kernels:
        """Return a .cu file's kernels, with `act_t` as `activations` (by default the backend's) and PACK."""
        key = path, np.dtype(self.activation_dtype if activations is None else activations), pack
        if key not in self._sources:
            self._sources[key] = CudaSource(*key)
        return Kernels(self, self._sources[key])

    def empty(self, shape: Sequence[int], dtype: Any = None) -> Array:
        return self.device.empty(tuple(shape), self.dtype if dtype is None else dtype)

    def scratch(self, *shapes: Sequence[int], dtype: Any = np.float32) -> list[Array]:
        """Return buffers that last for one operation: the next call hands out the same memory."""
        sizes = [math.prod(shape) * np.dtype(dtype).itemsize for shape in shapes]
        starts = [0, *itertools.accumulate(round_up(size, 256) for size in sizes)]
        if starts[-1] > len(self._scratch):
            self._scratch = self.empty((max(starts[-1], 2 * len(self._scratch)),), np.uint8)
        spans = zip(starts, sizes, shapes, strict=False)
        return [
            self._scratch[start : start + size].view(dtype).reshape(shape) for start, size, shape in spans
        ]

    def table(self, layout: np.dtype, rows: Sequence[tuple]) -> Array:
        """Copy an array of structs to the device. Whatever they point to must be in a launch's `keep`."""
        return self.to_device(np.array(rows, layout).view(np.uint8))

    def upload(self, target: Array, host: np.ndarray) -> None:
        if not target.flags.c_contiguous:
            raise ValueError("only a contiguous array can be uploaded to")
        if target.size:
            pinned = self.device.pinned(target.nbytes)
            pinned.view(target.dtype).reshape(target.shape)[...] = host
            self.device.copy_in(target, pinned)

    def to_host(self, array: Array) -> np.ndarray:
        return self.device.copy_out(array)
