"""SIGTERM as an exception, so that locks are released and workers ended."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

TERMINATED_STATUS = 128 + signal.SIGTERM
_GRACE_SECONDS = 30.0


class Terminated(SystemExit):
    def __init__(self) -> None:
        super().__init__(int(TERMINATED_STATUS))


@contextmanager
def stop_on_sigterm() -> Iterator[None]:
    """A program that has a handler of its own keeps it."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    # An exception that is raised in a finaliser or a callback is lost, and the process would go on.
    last_resort = threading.Timer(_GRACE_SECONDS, os._exit, [TERMINATED_STATUS])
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


@contextmanager
def sigterm_deferred() -> Iterator[None]:
    """For short work that cannot be undone from the middle. A SIGTERM takes effect at its end."""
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
