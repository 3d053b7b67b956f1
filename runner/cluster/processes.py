"""Helper processes on this machine. Each takes seconds to import and load its kernels, so they are reused."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from runner.cluster.cores import local_cores

_WATCH_SECONDS = 0.5
_IDLE_SECONDS = 30  # after which a kept process gives its memory back. Another starts when one is needed
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # there is a process for each core

mailbox: Any = None  # in a helper process, the queue that its executor was given


def _begin(parent: int, queue: Any) -> None:
    """A parent that is killed cannot end its processes, and they would wait for work for ever."""
    global mailbox
    mailbox = queue

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def new_executor(processes: int, queue: Any = None, idle_seconds: float | None = None) -> Any:
    import loky

    return loky.ProcessPoolExecutor(
        processes, timeout=idle_seconds, initializer=_begin, initargs=(os.getpid(), queue), env=_ONE_THREAD
    )


class ProcessPool:
    """It starts its processes when it is first used, and again after `close`."""

    def __init__(self, processes: int, idle_seconds: float | None = None) -> None:
        self.processes = processes
        self._idle_seconds = idle_seconds
        self._executor: Any = None  # making one already starts a helper process

    @property
    def has_started(self) -> bool:
        return self._executor is not None

    def submit(self, function: Any, *arguments: Any) -> Any:
        self._executor = self._executor or new_executor(self.processes, idle_seconds=self._idle_seconds)
        return self._executor.submit(function, *arguments)

    def close(self) -> None:
        """Any task that is still running is killed."""
        if self._executor:
            self._executor.shutdown(kill_workers=True)
        self._executor = None


kept_pool: ContextVar[ProcessPool | None] = ContextVar("kept_pool", default=None)


@contextmanager
def keeping_processes() -> Iterator[None]:
    """Inside the block, one stage after another runs its tasks in the same processes."""
    if kept_pool.get():
        yield
        return
    pool = ProcessPool(local_cores(), _IDLE_SECONDS)
    token = kept_pool.set(pool)
    try:
        yield
    finally:
        kept_pool.reset(token)
        pool.close()
