"""SIGTERM as an exception, so that locks are released and workers ended."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STATUS = 128 + signal.SIGTERM
_GRACE_SECONDS = 30.0


class Terminated(SystemExit):
    def __init__(self) -> None:
        super().__init__(int(_STATUS))


@contextmanager
def stop_on_sigterm() -> Iterator[None]:
    """A program that has a handler of its own keeps it."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    # An exception that is raised in a finaliser or a callback is lost, and the process would go on.
    last_resort = threading.Timer(_GRACE_SECONDS, os._exit, [_STATUS])
    last_resort.daemon, is_asked = True, False

    def stop(number: int, frame: object) -> None:
        nonlocal is_asked
        if not is_asked:
            is_asked = True
            last_resort.start()
            raise Terminated

    signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        last_resort.cancel()
        if is_asked:  # Ray turns an exit that is raised inside one of its waits into status 1
            raise Terminated
