"""SIGTERM as an exception, so that locks are released and workers ended."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

TERMINATED_STATUS = 128 + signal.SIGTERM
_GRACE_SECONDS = 30.0


class Terminated(SystemExit):
    """Raised in the main thread by SIGTERM. Uncaught, it exits with the usual status, 143."""

    def __init__(self) -> None:
        super().__init__(int(TERMINATED_STATUS))


@contextmanager
def stop_on_sigterm() -> Iterator[None]:
    """Raise Terminated if SIGTERM arrives during the block.

    It does nothing outside the main thread, or in a program that has a handler of its own.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    # An exception that is raised in a finaliser or a callback is lost, and the process would go on.
    last_resort = threading.Timer(_GRACE_SECONDS, os._exit, [TERMINATED_STATUS])
    last_resort.daemon = True
    was_signalled = False

    def stop(number: int, frame: object) -> None:
        nonlocal was_signalled
        if not was_signalled:
            was_signalled = True
            last_resort.start()
            raise Terminated

    signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        last_resort.cancel()
        if was_signalled:  # Ray turns an exit that is raised inside one of its waits into status 1
            raise Terminated


@contextmanager
def sigterm_deferred() -> Iterator[None]:
    """Put off a SIGTERM until the block ends, for short work that cannot be undone from the middle."""
    handler = signal.getsignal(signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    received = []
    signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)
        if received:
            handler(signal.SIGTERM, None)
