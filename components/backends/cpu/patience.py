"""Waiting for another thread without sleeping, for as long as nobody else wants the core.

A core that sleeps between operations is slow to wake, and a hypervisor often wakes it as the twin of the
busy one. Two threads then give little more than one.
"""

import time
from typing import Any

import numba
import numpy as np

from components.backends.cpu.jit import kernel

_LONGEST = 0.02  # seconds; longer than the stretches of a step that one thread does alone
_DISPLACED = 1e-3  # a yield that takes so long has let another thread run
_RESTRAINT = 30  # it then sleeps as usual, for so many times what it lost
_CLOCK = time.CLOCK_MONOTONIC

_yield = numba.types.ExternalFunction("sched_yield", numba.int32())
_read_clock: Any = numba.types.ExternalFunction("clock_gettime", numba.int32(numba.int32, numba.uintp))


@kernel
def _now(clock: np.ndarray) -> float:
    _read_clock(_CLOCK, clock.ctypes.data)
    return clock[0] + 1e-9 * clock[1]


@kernel
def _watch(flag: np.ndarray, value: int, clock: np.ndarray) -> float:
    """Returns the seconds for which it lost the core."""
    began = before = _now(clock)
    while flag[0] == value and before - began < _LONGEST:
        _yield()
        now = _now(clock)
        if now - before > _DISPLACED:
            return now - before
        before = now
    return 0.0


class Patience:
    def __init__(self) -> None:
        self._restrained_until = 0.0

    def watch(self, flag: np.ndarray, value: int) -> None:
        """Returns when `flag` no longer holds `value`, or sooner."""
        if time.monotonic() < self._restrained_until:
            return
        if lost := _watch(flag, value, np.zeros(2, np.int64)):
            self._restrained_until = time.monotonic() + min(_RESTRAINT * lost, 1.0)
