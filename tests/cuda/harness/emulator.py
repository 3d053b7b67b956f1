"""A stand-in for the GPU, which runs the shipped CUDA C and its Python callers on the host.

    ops = CudaBackend(HostDevice(), "fp32")

Kernels are compiled by g++ under UBSan. New memory is full of NaN, and has a forbidden page beside it.
Arrays are real `cupy.ndarray` objects, so views behave as on a GPU, and any CuPy arithmetic raises.
With `numpy=True` they are NumPy's, for programs that also hold plain array code.
It cannot see a missing atomic, the order of streams, or speed.
"""

import ctypes
import functools
import hashlib
import math
import mmap
import re
import subprocess
import tempfile
import weakref
from pathlib import Path

import numpy as np

from components.backends.cuda.cublas import WORKSPACE_BYTES, Cublas
from components.rounding import round_up
from tests.cuda.harness.fake_cublas import FakeCublas

HERE = Path(__file__).parent
GUARD = 16 * mmap.PAGESIZE
FAULTS = {1: "threads of a block disagree about a barrier", 2: "lanes of a warp disagree about a shuffle"}
SANITIZE = ["-fsanitize=alignment,bounds,integer-divide-by-zero,shift,signed-integer-overflow"]

_libc = ctypes.CDLL(None)
_folder = tempfile.TemporaryDirectory(prefix="descant-emulator-")


def compile_library(text, *options):
    path = Path(_folder.name, hashlib.sha256(text.encode()).hexdigest() + ".so")
    command = ["g++", "-std=c++17", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", f"-I{HERE}", *options]
    done = subprocess.run([*command, "-xc++", "-", "-o", path], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return str(path)


@functools.cache
def scheduler():
    path = compile_library((HERE / "scheduler.cc").read_text(), "-O2", "-fcf-protection=none")
    library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    library.run_launch.argtypes = [*[ctypes.c_void_p] * 4, ctypes.c_int, ctypes.c_int]
    return library


@functools.cache
def host_library(text, kernels):
    def poisoned(match):
        names = re.findall(r"(\w+)(?:\[[^]]*\])*\s*(?:,|$)", match[1])
        fills = (f"{{ static unsigned long long b; emulator_poison(&{n}, sizeof {n}, &b); }}" for n in names)
        return f"static {match[1]}; {' '.join(fills)}"

    text = re.sub(r"extern __shared__ ([\w ]+) (\w+)\[\];", r"\1* \2 = (\1*)emulator_dynamic_shared;", text)
    text = re.sub(r"__shared__ ([^;]+);", poisoned, text)
    exports = "".join(f"\nEXPORT({name})" for name in kernels)
    options = "-O1", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-gnu-unique", "-Wl,-Bsymbolic"
    scheduler()
    path = compile_library(
        f'#include "emulator.h"\n{text}{exports}', *options, *SANITIZE, "-fno-sanitize-recover"
    )
    return ctypes.CDLL(path)


def guarded(size, at_start, alignment=16):
    """Bytes of 0xff that begin, or else end, at a page which must not be touched."""
    pages = round_up(max(size, 1), mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, pages + 2 * GUARD, mmap.MAP_PRIVATE), np.uint8)
    memory[GUARD:-GUARD] = 0xFF
    for guard in (memory[:GUARD], memory[-GUARD:]):
        assert _libc.mprotect(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(GUARD), 0) == 0
    start = GUARD if at_start else (GUARD + pages - size) // alignment * alignment
    return memory[start : start + size]


class HostDevice:
    """`reverse` runs blocks and threads in the opposite order, and guards the other end of each array."""

    capability = 90

    def __init__(
        self, numpy=False, reverse=False, memory=math.inf, multiprocessors=3, shared_bytes=227 << 10
    ):
        import cupy

        self.xp = np if numpy else cupy
        self.reverse, self.free = reverse, memory
        self.multiprocessors, self.shared_bytes = multiprocessors, shared_bytes
        self.launched = []  # the kernels' names
        self.waits = self.graphs_run = self.allocations = 0
        self.library = FakeCublas()
        self.cublas = Cublas(self.library, _workspace(), lambda array: self._address(array))
        self.cublas.use_stream(0)

    def describe(self):
        return {"device": "emulated"}

    def empty(self, shape, dtype):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > self.free:
            raise MemoryError(f"out of memory allocating {size} bytes")
        memory = guarded(size, self.reverse)
        self.free -= size
        self.allocations += 1
        weakref.finalize(memory.base, self._give_back, size)
        if self.xp is np:
            return memory.view(dtype).reshape(shape)
        cuda = self.xp.cuda
        pointer = cuda.MemoryPointer(cuda.UnownedMemory(memory.ctypes.data, size, memory, device_id=0), 0)
        return self.xp.ndarray(shape, dtype, pointer)

    def _give_back(self, size):
        self.free += size

    def address(self, array):
        assert isinstance(array, self.xp.ndarray), "a host array was passed to the device"
        return self._address(array)

    def _address(self, array):
        return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr

    def pinned(self, size):
        return np.full(size, 0xFF, np.uint8)

    def copy_in(self, target, pinned):
        assert target.flags.c_contiguous and target.nbytes == pinned.nbytes
        ctypes.memmove(self.address(target), pinned.ctypes.data, pinned.nbytes)

    def copy_out(self, array):
        assert array.flags.c_contiguous
        self.waits += 1
        host = np.empty(array.shape, array.dtype)
        ctypes.memmove(host.ctypes.data, self.address(array), array.nbytes)
        return host

    def synchronize(self):
        self.waits += 1

    def release_unused(self):
        """There is no pool."""

    def bind(self, source, name, grid, block, values, shared):
        sizes = (ctypes.c_uint * 6)(*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3])
        assert 0 < math.prod(block) <= 1024 and max(sizes[1:3]) < 1 << 16, "CUDA refuses this shape"
        assert shared <= self.shared_bytes, "CUDA refuses so much shared memory"
        entry = getattr(host_library(source.text, tuple(source.signatures)), f"call_{name}")
        held = [np.array(value) for value in values]
        room = guarded(shared, self.reverse) if shared else np.empty(0, np.uint8)

        def launch():
            self.launched.append(name)
            pointers = (ctypes.c_void_p * len(held))(*(value.ctypes.data for value in held))
            if fault := scheduler().run_launch(
                entry, pointers, sizes, room.ctypes.data, shared, self.reverse
            ):
                raise RuntimeError(f"{name}: {FAULTS[fault]}")

        return launch

    def capture(self, launches):
        """As in a real graph, only the addresses are kept, and not the arrays."""
        calls = [launch.call for launch in launches]

        def replay():
            self.graphs_run += 1
            for call in calls:
                call()

        return replay


def guard_scratch(ops):
    """Give each scratch buffer memory of its own, so that overrunning one or reading it unwritten shows."""
    ops.scratch = lambda *shapes, dtype=np.float32: [ops.empty(shape, dtype) for shape in shapes]
    return ops


@functools.cache
def _workspace():
    return np.frombuffer(mmap.mmap(-1, WORKSPACE_BYTES), np.uint8)
