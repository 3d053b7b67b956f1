"""A lock at s3://: an object that its holder keeps rewriting, on condition that nobody else has."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import obstore

from storage.errors import InputError
from storage.io.environment import number_from_environment
from storage.io.retries import PassingError, persist
from storage.io.s3.client import attempt

_SHORTEST_TIMEOUT = 5.0
_TRIES = 4
_held: dict[str, "_Lease"] = {}


class _Lease:
    """The object begins with its holder's name, so a write whose reply was lost can be recognised."""

    def __init__(self, url: str) -> None:
        self.url, self._name = url, uuid.uuid4().bytes
        self.seconds = number_from_environment("DESCANT_LEASE_SECONDS", 60, least=0.1)
        self._timeout = max(_SHORTEST_TIMEOUT, self.seconds / 4)
        self._tag: str | None = None
        self._renewed = 0.0
        self._is_lost = False

    def _look(self) -> tuple[str, bool] | None:
        """The object's entity tag and whether it is ours, or None if it is absent."""

        def get(client: Any, key: str) -> tuple[str, bool]:
            found = obstore.get(client, key)
            return found.meta["e_tag"] or "", bytes(found.bytes()).startswith(self._name)

        with suppress(FileNotFoundError):
            return attempt(self.url, get, self._timeout)
        return None

    def _claim(self) -> bool:
        """Write the object, unless another job has since it was last seen."""
        content = self._name + uuid.uuid4().bytes
        for _ in range(_TRIES):
            began, mode = time.monotonic(), "create" if self._tag is None else {"e_tag": self._tag}

            def put(client: Any, key: str, mode: Any = mode) -> str:
                return obstore.put(client, key, content, mode=mode)["e_tag"] or ""

            try:
                self._tag, self._renewed = attempt(self.url, put, self._timeout), began
                return True
            except (FileExistsError, FileNotFoundError) as error:
                if isinstance(error, FileNotFoundError) and self._tag is None:
                    raise  # there is no such bucket
            if not (found := self._look()) or not found[1]:
                return False
            self._tag = found[0]
        raise PassingError(f"{self.url}: the server keeps refusing a conditional write")

    def acquire(self) -> bool:
        """Watching for a live holder's rewrites needs no agreement between clocks."""
        first = found = persist(self._look)
        for _ in range(20):
            if found and found == first:
                time.sleep(self.seconds / 20)
                found = persist(self._look)
        self._tag = found[0] if found else None
        return (not found or found == first) and persist(self._claim)

    def renew(self) -> None:
        self._is_lost = self._is_lost or not self._claim()

    def is_held(self) -> bool:
        """An outage loses nothing, unless another job took the lease meanwhile."""
        if time.monotonic() - self._renewed > self.seconds / 2:
            self.renew()
        return not self._is_lost

    def release(self) -> None:
        if (found := self._look()) and found[1]:
            attempt(self.url, obstore.delete, self._timeout)


def check_leases(url: str) -> None:
    """Call it before each attempt to write."""
    for folder, held in tuple(_held.items()):
        if url.startswith(folder + "/") and not held.is_held():
            raise InputError(f"{folder}: this job lost its lock, so another may be writing there")


@contextmanager
def lease(folder: str, name: str) -> Iterator[None]:
    """Hold `folder`. If the lease is lost, this process's later writes into the folder are refused."""
    held, done = _Lease(f"{folder}/{name}"), threading.Event()
    if not held.acquire():
        raise InputError(f"{folder} is locked: another job is writing to it")
    _held[folder] = held

    def keep() -> None:
        while not done.wait(held.seconds / 6):
            with suppress(OSError):
                held.renew()

    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        done.set()
        keeper.join()
        del _held[folder]
        with suppress(OSError):  # A lease that is left behind runs out.
            held.release()
