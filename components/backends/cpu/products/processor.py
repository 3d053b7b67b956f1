"""What the processor that Numba compiles for can do."""

import ctypes
import functools
import sys
from enum import IntEnum
from pathlib import Path

from numba.core.registry import cpu_target

_TRIPLE, _, _LISTED = cpu_target.target_context.codegen().magic_tuple()
FEATURES = {name[1:] for name in _LISTED.split(",") if name.startswith("+")}
IS_X86 = _TRIPLE.startswith("x86_64")
HAS_VECTORS = {"avx2", "fma"} <= FEATURES  # without them, float32 products go to BLAS
# LLVM does not list this feature of an Arm processor.
_CPU_INFO = Path("/proc/cpuinfo")
_HAS_ARM_PAIRS = (
    _TRIPLE.startswith("aarch64") and _CPU_INFO.exists() and "bf16" in _CPU_INFO.read_text().split()
)
HAS_PAIRS = "avx512bf16" in FEATURES or _HAS_ARM_PAIRS
WIDTH = 16 if "avx512f" in FEATURES else 8  # floats in a vector
MAX_VECTORS = 4 if "avx512f" in FEATURES else 2  # across a tile

# From Linux's headers.
_ARCH_PRCTL = 158
_REQUEST_PERMISSION = 0x1023
_TILE_DATA = 18


class Unit(IntEnum):
    """The instructions that multiply. The last two take pairs of bf16 values, and sum in float32."""

    FLOATS = 0
    PAIRS = 1  # AVX512-BF16 or Arm's BF16; any other processor can imitate it, slowly
    AMX = 2


@functools.cache
def bf16_units() -> list[Unit]:
    """Return the bf16 instructions that this process can use, fastest first."""
    units = []
    has_amx = {"amx-tile", "amx-bf16"} <= FEATURES and sys.platform == "linux"
    # Linux lets a process use AMX only once it has asked.
    if has_amx and ctypes.CDLL(None).syscall(_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA) == 0:
        units.append(Unit.AMX)
    if HAS_PAIRS:
        units.append(Unit.PAIRS)
    return units
