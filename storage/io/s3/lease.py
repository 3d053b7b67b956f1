"""A lock at s3://: an object that its holder keeps rewriting, on condition that nobody else has."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import obstore

from storage.errors import InputError
from storage.io.environment import number_from_environment
from storage.io.retries import TransientError, persist
from storage.io.s3.client import attempt

_SHORTEST_TIMEOUT = 5.0
_TRIES = 4
_LOOKS_PER_LEASE = 20  # how often a newcomer reads the object while it waits for a lease to run out
_held: dict[str, "_Lease"] = {}  # by folder


class _LockObject(NamedTuple):
    tag: str  # the entity tag, which changes with each rewrite
    is_ours: bool


class _Lease:
    """One job's claim on a lock object.

    The object begins with its holder's name, so a write whose reply was lost can be recognised.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        self._name = uuid.uuid4().bytes
        self.seconds = number_from_environment("DESCANT_LEASE_SECONDS", 60, least=0.1)
        self._timeout = max(_SHORTEST_TIMEOUT, self.seconds / 4)
        self._tag: str | None = None
        self._renewed = 0.0
        self._is_lost = False

    def _read(self) -> _LockObject | None:
        """The object as the server has it now, or None if it is absent."""

        def get(client: Any, key: str) -> _LockObject:
            reply = obstore.get(client, key)
            return _LockObject(reply.meta["e_tag"] or "", bytes(reply.bytes()).startswith(self._name))

        with suppress(FileNotFoundError):
            return attempt(self.url, get, self._timeout)
        return None

    def _claim(self) -> bool:
        """Write the object, unless another job has written it since it was last read."""
        content = self._name + uuid.uuid4().bytes
        for _ in range(_TRIES):
            began = time.monotonic()
            mode = "create" if self._tag is None else {"e_tag": self._tag}

            def put(client: Any, key: str, mode: Any = mode) -> str:
                return obstore.put(client, key, content, mode=mode)["e_tag"] or ""

            try:
                self._tag = attempt(self.url, put, self._timeout)
                self._renewed = began
                return True
            except (FileExistsError, FileNotFoundError) as error:
                if isinstance(error, FileNotFoundError) and self._tag is None:
                    raise  # there is no such bucket
            current = self._read()
            if not current or not current.is_ours:
                return False
            self._tag = current.tag
        raise TransientError(f"{self.url}: the server keeps refusing a conditional write")

    def acquire(self) -> bool:
        """Take the lease if it is free or nobody rewrites it for its whole length, and return True.

        Watching for a live holder's rewrites needs no agreement between clocks.
        """
        first = persist(self._read)
        current = first
        for _ in range(_LOOKS_PER_LEASE):
            if not current or current != first:
                break
            time.sleep(self.seconds / _LOOKS_PER_LEASE)
            current = persist(self._read)
        if current and current != first:
            return False
        self._tag = current.tag if current else None
        return persist(self._claim)

    def renew(self) -> None:
        self._is_lost = self._is_lost or not self._claim()

    def is_held(self) -> bool:
        """Whether this job still has the lease, which is renewed first if it may have run out.

        An outage loses nothing, unless another job took the lease meanwhile.
        """
        if time.monotonic() - self._renewed > self.seconds / 2:
            self.renew()
        return not self._is_lost

    def release(self) -> None:
        current = self._read()
        if current and current.is_ours:
            attempt(self.url, obstore.delete, self._timeout)


def check_leases(url: str) -> None:
    """Raise an InputError if `url` is in a folder whose lease this process has lost.

    Call it before each attempt to write.
    """
    for folder, held in tuple(_held.items()):
        if url.startswith(folder + "/") and not held.is_held():
            raise InputError(f"{folder}: this job lost its lock, so another may be writing there")


@contextmanager
def lease(folder: str, name: str) -> Iterator[None]:
    """Hold `folder`. If the lease is lost, this process's later writes into the folder are refused."""
    held = _Lease(f"{folder}/{name}")
    done = threading.Event()
    if not held.acquire():
        raise InputError(f"{folder} is locked: another job is writing to it")
    _held[folder] = held

    def keep_renewing() -> None:
        while not done.wait(held.seconds / 6):
            with suppress(OSError):
                held.renew()

    keeper = threading.Thread(target=keep_renewing, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        done.set()
        keeper.join()
        del _held[folder]
        with suppress(OSError):  # A lease that is left behind runs out.
            held.release()
