"""A CUDA driver whose kernels do nothing, under the real CuPy.

    driver = install()    # before anything imports CuPy

CuPy's modules reach CUDA through the C functions of two binding modules, and this puts its own in their
place. Memory is the host's, and copies work. No value is computed, but the product's Python meets CuPy's
argument checks, its compiler, its memory pool and its capture rules. A call that CUDA would refuse, or that
is not written here, is added to `driver.faults`.
"""

import ctypes
import importlib.util
import itertools
import mmap
import re
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

from components.backends import devices
from tests.cuda.harness.emulator import compile_library
from tests.cuda.harness.fake_cublas import FakeCublas

MEMORY_BYTES = 16 << 30
CUDA_VERSION = 13000
DRIVER_VERSION_FUNCTION = f"""
extern "C" int cuDriverGetVersion(int* version) {{ *version = {CUDA_VERSION}; return 0; }}
"""
ATTRIBUTES = {
    "MultiProcessorCount": 132,
    "MaxSharedMemoryPerBlockOptin": 227 << 10,
    "MaxSharedMemoryPerBlock": 48 << 10,
    "MaxThreadsPerBlock": 1024,
    "WarpSize": 32,
}
CAPABILITY_MAJOR, MAX_DYNAMIC_SHARED = 75, 8  # the numbers of these attributes, from cuda.h
C_TYPES = {
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "float": ctypes.c_float,
    "size_t": ctypes.c_size_t,
    "intptr_t": ctypes.c_ssize_t,
    "PyObject *": ctypes.py_object,
}
UNTOUCHED = ("check_status", "get_build_version", "_getCUDAMajorVersion")
WITHOUT_EFFECT = (
    *("setDevice", "_ensure_context", "ctxSetCurrent", "moduleUnload"),
    *("eventDestroy", "eventRecord", "streamDestroy", "graphDestroy", "graphExecDestroy"),
)


class IdleDriver:
    """Its methods have the names of CuPy's bindings."""

    def __init__(self, runtime):
        self.faults = []
        self.counts = Counter()
        self.capturing = None  # the stream
        self._attributes = {getattr(runtime, f"cudaDevAttr{name}"): n for name, n in ATTRIBUTES.items()}
        self._attributes[CAPABILITY_MAJOR] = 9
        self._memory = {}
        self._handles = itertools.count(1000)
        self._shared_limits = {}

    def _new_handle(self, *arguments):
        return next(self._handles)

    eventCreateWithFlags = streamCreateWithPriority = graphInstantiate = moduleLoadData = _new_handle
    moduleGetFunction = _new_handle

    def _wait(self, *arguments):
        assert self.capturing is None, "it waits for the device during a capture"
        self.counts["waits"] += 1

    deviceSynchronize = streamSynchronize = _wait

    def eventSynchronize(self, event):
        """An event is always done, so this is no wait."""

    def eventQuery(self, event):
        return 0

    def getDevice(self):
        return 0

    def getDeviceCount(self):
        return 1

    def ctxGetCurrent(self):
        return 1

    def driverGetVersion(self):
        return CUDA_VERSION

    runtimeGetVersion = driverGetVersion

    def getDeviceProperties(self, device):
        return {"name": b"idle"}

    def deviceGetAttribute(self, attribute, device):
        return self._attributes.get(attribute, 0)

    def memGetInfo(self):
        return MEMORY_BYTES - sum(map(len, self._memory.values())), MEMORY_BYTES

    def malloc(self, size, flags=0):
        assert self.capturing is None, "it allocates during a capture"
        self.counts["allocations"] += 1
        memory = mmap.mmap(-1, size)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        self._memory[address] = memory
        return address

    def free(self, address):
        del self._memory[address]

    hostAlloc = malloc
    freeHost = free

    def memcpyAsync(self, target, source, size, kind, stream):
        ctypes.memmove(target, source, size)

    def memcpy(self, target, source, size, kind):
        self._wait()
        ctypes.memmove(target, source, size)

    def memsetAsync(self, target, value, size, stream=0):
        ctypes.memset(target, value, size)

    memset = memsetAsync

    def streamBeginCapture(self, stream, mode=None):
        assert stream and self.capturing is None, "this stream cannot be captured"
        self.capturing = stream

    def streamIsCapturing(self, stream):
        return stream == self.capturing

    def streamEndCapture(self, stream):
        assert stream == self.capturing
        self.capturing = None
        return self._new_handle()

    def graphLaunch(self, graph, stream):
        self.counts["graphs"] += 1

    def funcGetAttribute(self, attribute, kernel):
        is_shared = attribute == MAX_DYNAMIC_SHARED
        return self._shared_limits.get(kernel, ATTRIBUTES["MaxSharedMemoryPerBlock"]) if is_shared else 1024

    def funcSetAttribute(self, kernel, attribute, value):
        assert attribute == MAX_DYNAMIC_SHARED and value <= ATTRIBUTES["MaxSharedMemoryPerBlockOptin"]
        self._shared_limits[kernel] = value

    def launchKernel(self, kernel, x, y, z, block_x, block_y, block_z, shared, stream, arguments, extra):
        assert min(x, y, z) > 0 and max(y, z) < 1 << 16, "CUDA refuses this grid"
        assert 0 < block_x * block_y * block_z <= 1024, "CUDA refuses this block"
        assert shared <= self.funcGetAttribute(MAX_DYNAMIC_SHARED, kernel), "too much shared memory"
        self.check_stream(stream)

    def check_stream(self, stream):
        assert self.capturing in (None, stream), "work on another stream is left out of the graph"
        self.counts["launches"] += 1

    def call(self, name, *arguments):
        """An exception cannot pass through C, so it is kept."""
        try:
            return None if name in WITHOUT_EFFECT else getattr(self, name)(*arguments)
        except Exception as error:
            self.faults.append(f"{name}: {error!r}")
            return 0


class IdleCublas(FakeCublas):
    def __init__(self, driver):
        super().__init__()
        self._driver = driver

    def multiply(self, *arguments):
        self._driver.call("check_stream", self.stream)


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_kept_alive = []


def _replace(module, name, function):
    """For callers in Python, and for those in Cython, which find a function by its capsule."""
    signature = _capsule_name(module.__pyx_capi__[name])
    parts = re.fullmatch(r"(.+?) ?\((.*)\)", signature.decode())
    if not parts or parts[1] not in C_TYPES:  # a variable, or a maker of structs
        return
    listed = [] if parts[2] == "void" else parts[2].split(", ")
    count = len(list(itertools.takewhile(lambda kind: "__pyx_skip_dispatch" not in kind, listed)))
    kinds = [C_TYPES.get(kind, ctypes.c_void_p) for kind in listed[:count]]
    callback = ctypes.CFUNCTYPE(C_TYPES[parts[1]], *kinds)(function)
    _kept_alive.extend([callback, signature])
    module.__pyx_capi__[name] = _new_capsule(ctypes.cast(callback, ctypes.c_void_p), signature, None)
    setattr(module, name, function)


def _load_library(soname, text):
    """Whoever asks for a library of this name, or for one of its functions, now gets this one."""
    ctypes.CDLL(compile_library(text, f"-Wl,-soname,{soname}", "-Wl,--default-symver"), ctypes.RTLD_GLOBAL)


def _load_empty_cublas(bindings):
    """For CuPy's own products: a cuBLAS whose every function does nothing."""
    # CuPy 14.2 links cuBLAS itself. Later ones call it through nvmath, which first asks the driver's version.
    modules = list(Path(bindings.__file__).parents[1].glob("libs/cublas.*.so"))
    if nvmath := importlib.util.find_spec("nvmath"):
        modules += Path(nvmath.origin).parent.glob("bindings/_internal/cublas.*.so")
    names = set()
    for module in modules:
        names.update(re.findall(rb"\0(cublas[A-Z]\w+)(?=\0)", module.read_bytes()))
    text = "".join(f'extern "C" int {name.decode()}() {{ return 0; }}\n' for name in sorted(names))
    _load_library("libcublas.so.13", text)
    _load_library("libcuda.so.1", DRIVER_VERSION_FUNCTION)


def install():
    assert "cupy" not in sys.modules
    from cuda import pathfinder
    from cupy_backends.cuda.api import driver as driver_bindings
    from cupy_backends.cuda.api import runtime

    driver = IdleDriver(runtime)
    for module in (runtime, driver_bindings):
        for name in set(module.__pyx_capi__).difference(UNTOUCHED):
            _replace(module, name, lambda *arguments, name=name: driver.call(name, *arguments))

    _load_empty_cublas(runtime)

    # The product opens these two libraries by itself.
    devices.ask_driver = lambda: devices.Driver(gpus=1, cuda=13, capability=90)
    find_library = pathfinder.load_nvidia_dynamic_lib
    open_library = ctypes.CDLL
    cublas = SimpleNamespace(abs_path="idle cuBLAS")
    pathfinder.load_nvidia_dynamic_lib = lambda name: cublas if name == "cublas" else find_library(name)
    ctypes.CDLL = lambda path, *rest, **options: (
        IdleCublas(driver) if path == cublas.abs_path else open_library(path, *rest, **options)
    )
    return driver
