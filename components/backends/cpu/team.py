"""Threads that share out the parts of one operation.

The caller takes any part that no helper has begun, so a busy machine costs little.
"""

import itertools
import math
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from components.backends.cpu.spin_wait import SpinWaiter
from components.rounding import ceil_div

Part = Callable[[], object]
_WAKE_COST = 4e6  # the multiplications that a thread could do while another is woken


def _drain(parts: deque[Part]) -> None:
    """Run parts from the queue until it is empty."""
    while parts:
        part = None
        with suppress(IndexError):  # another thread took the last one
            part = parts.popleft()
        if part:
            part()


def _help(parts: deque[Part], done: np.ndarray) -> None:
    try:
        _drain(parts)
    finally:
        done[0] = 1


class Team:
    """The calling thread and `threads - 1` helpers."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._helpers = ThreadPoolExecutor(max(threads - 1, 1), "descant")
        self._waiter = SpinWaiter()
        self._operation = np.zeros(1, np.int64)

    def share_out(self, count: int, unit: int, multiplications: float) -> list[slice]:
        """Cut `count` rows into as many slices as the work repays threads.

        Each slice but the last is a multiple of `unit`.
        """
        units = ceil_div(count, unit)
        parts = max(1, min(self.threads, units, int(math.sqrt(multiplications / _WAKE_COST))))
        edges = [min(count, unit * (units * part // parts)) for part in range(parts + 1)]
        return list(itertools.starmap(slice, itertools.pairwise(edges)))

    def run(self, parts: Sequence[Part]) -> None:
        """Run the parts on the team's threads, and return when all are done."""
        waiting = deque(parts)
        flags = np.zeros((min(self.threads, len(parts)) - 1, 1), np.int64)
        helpers = [self._helpers.submit(_help, waiting, done) for done in flags]
        for _ in helpers:  # each then stays awake for the next operation
            self._helpers.submit(self._waiter.watch, self._operation, int(self._operation[0]) + 1)
        self._operation[0] += 1
        try:
            _drain(waiting)
        finally:
            for helper, done in zip(helpers, flags, strict=True):
                if not helper.cancel():
                    self._waiter.watch(done, 0)
                    helper.result()
