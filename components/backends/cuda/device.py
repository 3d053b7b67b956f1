"""Every call that needs a driver. The tests put an emulator in this class's place.

All work goes to CuPy's default stream, so array code and launches are in order wherever they come from.
A second stream exists only to capture graphs on.
"""

import ctypes
import functools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from components.backends.cuda.cublas import WORKSPACE_BYTES, Cublas
from components.backends.cuda.source import COMPILER_OPTIONS, CudaSource
from components.matrix.arrays import Array

Call = Callable[[], object]

_MAX_PENDING_COPIES = 64  # bounds the pinned memory of a host that runs many steps ahead
_PLAIN_SHARED_BYTES = 32 << 10  # with a kernel's static share, more than this may need asking for


class Device:
    """The current GPU, through CuPy."""

    def __init__(self) -> None:
        import cupy

        self.xp = cupy
        attributes = cupy.cuda.Device().attributes
        self.multiprocessors: int = attributes["MultiProcessorCount"]
        self.shared_bytes: int = attributes["MaxSharedMemoryPerBlockOptin"]
        self.capability = int(cupy.cuda.Device().compute_capability)
        self._pending: deque[tuple[Any, np.ndarray]] = deque()
        self._kernels: dict[str, dict[str, Any]] = {}

    def describe(self) -> dict[str, str]:
        """Return facts about the GPU and its libraries, by label, for `descant doctor`."""
        runtime = self.xp.cuda.runtime
        name = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()
        free, total = (size / 2**30 for size in runtime.memGetInfo())
        driver = runtime.driverGetVersion()
        return {
            "device": f"{name}, sm_{self.capability}, {free:.1f} of {total:.1f} GiB free",
            "driver": f"CUDA {driver // 1000}.{driver % 1000 // 10}",
            "CuPy": self.xp.__version__,
            "NVRTC": ".".join(map(str, self.xp.cuda.nvrtc.getVersion())),
            "cuBLAS": str(self.cublas.version()),
        }

    # Memory

    def empty(self, shape: Sequence[int], dtype: Any) -> Array:
        return self.xp.empty(shape, dtype)

    def address(self, array: Array) -> int:
        return array.data.ptr

    def pinned(self, size: int) -> np.ndarray:
        """Return host bytes that the device can read by itself. Any thread may call this."""
        return np.frombuffer(self.xp.cuda.alloc_pinned_memory(size), np.uint8, size)

    def copy_in(self, target: Array, pinned: np.ndarray) -> None:
        """Start a copy. `pinned` is held until it is done, and must not be written to again."""
        cuda = self.xp.cuda
        while self._pending and (self._pending[0][0].done or len(self._pending) >= _MAX_PENDING_COPIES):
            self._pending[0][0].synchronize()
            self._pending.popleft()
        stream = cuda.get_current_stream()
        copied = cuda.Event(block=True, disable_timing=True)
        target.data.copy_from_host_async(pinned.ctypes.data, pinned.nbytes, stream)
        copied.record(stream)
        self._pending.append((copied, pinned))

    def copy_out(self, array: Array) -> np.ndarray:
        return array.get()

    def synchronize(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    def release_unused(self) -> None:
        """Give pooled memory back, for other processes on this GPU."""
        self.xp.get_default_memory_pool().free_all_blocks()

    # Work

    def bind(
        self, source: CudaSource, name: str, grid: tuple, block: tuple, values: tuple, shared: int
    ) -> Call:
        """Return a call that launches a kernel, compiling it at first use. CuPy caches that on disk."""
        if source.text not in self._kernels:
            module = self.xp.RawModule(code=source.text, options=COMPILER_OPTIONS)
            self._kernels[source.text] = {
                function: module.get_function(function) for function in source.signatures
            }
        kernel = self._kernels[source.text][name]
        if shared > _PLAIN_SHARED_BYTES and shared > kernel.max_dynamic_shared_size_bytes:
            kernel.max_dynamic_shared_size_bytes = shared
        return functools.partial(kernel, grid, block, values, shared_mem=shared)

    @functools.cached_property
    def cublas(self) -> Cublas:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        library = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
        cublas = Cublas(library, self.empty((WORKSPACE_BYTES,), np.uint8), self.address)
        cublas.use_stream(self.xp.cuda.get_current_stream().ptr)
        return cublas

    def capture(self, launches: Sequence[Call]) -> Call:
        """Capture the launches as a CUDA graph, and return the call that replays it. Nothing runs yet."""
        cuda = self.xp.cuda
        cublas = self.cublas
        # Not blocking: the default stream may still be busy, and other threads may use it meanwhile.
        stream = cuda.Stream(non_blocking=True)
        cublas.use_stream(stream.ptr)
        try:
            with stream:
                stream.begin_capture()
                try:
                    for launch in launches:
                        launch()
                finally:
                    graph = stream.end_capture()
        finally:
            cublas.use_stream(cuda.get_current_stream().ptr)
        return graph.launch
