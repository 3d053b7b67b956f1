"""Waiting for another thread without sleeping, for as long as nobody else wants the core.

A core that sleeps between operations is slow to wake, and a hypervisor often wakes it as the twin of the
busy one. Two threads then give little more than one.
"""

import time
from typing import Any

import numba
import numpy as np

from components.backends.cpu.jit import kernel

_MAX_SPIN = 0.02  # seconds; longer than the stretches of a step that one thread does alone
_DISPLACED = 1e-3  # seconds; a yield that takes this long has let another thread run
_BACKOFF = 30  # after that it does not spin, for this many times the time that it lost
_CLOCK = time.CLOCK_MONOTONIC

_yield = numba.types.ExternalFunction("sched_yield", numba.int32())
_read_clock: Any = numba.types.ExternalFunction("clock_gettime", numba.int32(numba.int32, numba.uintp))


@kernel
def _now(clock: np.ndarray) -> float:
    _read_clock(_CLOCK, clock.ctypes.data)
    return clock[0] + 1e-9 * clock[1]


@kernel
def _watch(flag: np.ndarray, value: int, clock: np.ndarray) -> float:
    """Spin while `flag` holds `value`, up to a limit. Return the seconds lost to another thread, if any."""
    began = before = _now(clock)
    while flag[0] == value and before - began < _MAX_SPIN:
        _yield()
        now = _now(clock)
        if now - before > _DISPLACED:
            return now - before
        before = now
    return 0.0


class SpinWaiter:
    """Spins on a flag, and backs off for a while when it finds that other work wants the core."""

    def __init__(self) -> None:
        self._no_spin_until = 0.0

    def watch(self, flag: np.ndarray, value: int) -> None:
        """Spin until `flag` no longer holds `value`. It may return sooner, so the caller must still block."""
        if time.monotonic() < self._no_spin_until:
            return
        if lost := _watch(flag, value, np.zeros(2, np.int64)):
            self._no_spin_until = time.monotonic() + min(_BACKOFF * lost, 1.0)
