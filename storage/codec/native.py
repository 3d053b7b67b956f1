"""Compiles Numba kernels once, and from then on loads their machine code with llvmlite alone.

Numba's own cache still needs Numba imported and its compiler set up. That takes longer than compressing
a gigabyte does, and it would be paid by every command and every data-loader worker.
"""

import ctypes
import hashlib
import importlib
import importlib.util
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from storage.io.streams import publish

_CHECKSUM_BYTES = 32
_engines: list[llvm.ExecutionEngine] = []  # The code lives only as long as its engine.


def _target_machine() -> llvm.TargetMachine:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    features = llvm.get_host_cpu_features().flatten()
    return target.create_target_machine(llvm.get_host_cpu_name(), features, opt=3, jit=True)


def _cache_file(module: str, name: str) -> Path:
    """Where the kernel's machine code is kept. The name changes with the source, the CPU and llvmlite."""
    spec = importlib.util.find_spec(module)
    assert spec and spec.origin
    host = (llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    recipe = Path(spec.origin).read_bytes() + Path(__file__).read_bytes()
    key = hashlib.sha256(recipe + repr((host, llvmlite.__version__)).encode()).hexdigest()[:24]
    folder = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(folder), "descant", f"{name}-{key}.bin")  # noqa: PTH111


def _compile(module: str, name: str, arguments: int) -> bytes:
    """Compile a kernel of so many 64-bit arguments to an object file that needs no runtime."""
    import numba

    function = getattr(importlib.import_module(module), name)
    signature = numba.int64(*[numba.int64] * arguments)
    options: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
    compiled = numba.cfunc(signature, **options)(function)
    code = llvm.parse_assembly(compiled.inspect_llvm())
    entry = code.get_function(compiled.native_name)
    entry.name = f"descant_{name}"
    for other in code.functions:
        if not other.is_declaration and other.name != entry.name:
            other.linkage = "internal"
    # Seeing the whole program, LLVM drops the paths that would report an exception through Numba's runtime.
    machine = _target_machine()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    passes.getModulePassManager().run(code, passes)
    outside = [f.name for f in code.functions if f.is_declaration and not f.name.startswith("llvm.")]
    if outside:
        raise RuntimeError(f"{module}.{name} must be self-contained, but it calls {outside}")
    return machine.emit_object(code)


def _machine_code(module: str, name: str, arguments: int) -> bytes:
    """The kernel's object file, from the cache, or else compiled and cached."""
    path = _cache_file(module, name)
    with suppress(OSError):
        cached = path.read_bytes()
        if hashlib.sha256(cached[_CHECKSUM_BYTES:]).digest() == cached[:_CHECKSUM_BYTES]:
            return cached[_CHECKSUM_BYTES:]
    code = _compile(module, name, arguments)
    with suppress(OSError):  # Without a writable cache, each process compiles for itself.
        path.parent.mkdir(parents=True, exist_ok=True)
        with publish(path) as stream:
            stream.write(hashlib.sha256(code).digest() + code)
    return code


def load(module: str, name: str, *arguments: type) -> Callable[..., int]:
    """Load the kernel `module.name`, whose arguments are all 64 bits wide. Calling it releases the GIL."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    code = _machine_code(module, name, len(arguments))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return ctypes.CFUNCTYPE(ctypes.c_int64, *arguments)(engine.get_function_address(f"descant_{name}"))
