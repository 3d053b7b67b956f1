"""Objects at s3:// URLs. Credentials, region and endpoint come from the usual AWS_* variables."""

import io
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Any, BinaryIO, cast

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import S3Store

from storage.errors import InputError
from storage.io import s3_relay

_READ_AHEAD = 1 << 18
_lost_leases: set[str] = set()
_users: set[int] = set()  # the process that started obstore's threads


def _is_forked() -> bool:
    return bool(_users) and os.getpid() not in _users


@cache
def _client(bucket: str, settings: tuple[tuple[str, str], ...]) -> S3Store:
    plain_http = any("ENDPOINT" in name and value.startswith("http://") for name, value in settings)
    retries: Any = {"max_retries": 6, "retry_timeout": timedelta(seconds=120)}
    return S3Store(bucket, client_options={"allow_http": plain_http, "timeout": "300s"}, retry_config=retries)


@contextmanager
def _object(url: str) -> Iterator[tuple[S3Store, str]]:
    """The client and the key. Errors leave as OSErrors, like those of a disk."""
    if _is_forked():
        raise OSError(f"{url}: a forked process can only read from S3; start it with `spawn` to write")
    _users.add(os.getpid())
    bucket, _, key = url.removeprefix("s3://").partition("/")
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    try:
        yield _client(bucket, settings), key
    except FileNotFoundError as error:
        reason = "No such bucket" if "NoSuchBucket" in str(error) else "No such object"
        raise FileNotFoundError(2, reason, url) from None
    except (AlreadyExistsError, PreconditionError):
        raise FileExistsError(17, "Another writer changed the object", url) from None
    except (BaseError, ValueError) as error:
        raise OSError(f"{url}: {str(error).split('Debug source')[0].strip()[:400]}") from None


def read(url: str) -> bytes:
    if _is_forked():
        return s3_relay.call("read", url)
    with _object(url) as (client, key):
        return bytes(obstore.get(client, key).bytes())


def read_range(url: str, start: int, size: int) -> bytes:
    if _is_forked():
        return s3_relay.call("read_range", url, start, size)
    with _object(url) as (client, key):
        return bytes(obstore.get_range(client, key, start=start, length=size))


def stat(url: str) -> tuple[int, str] | None:
    """The object's size and entity tag, or None if it is absent."""
    if _is_forked():
        return (pair := s3_relay.call("stat", url)) and tuple(pair)
    with suppress(FileNotFoundError), _object(url) as (client, key):
        if key:
            found = obstore.head(client, key)
            return found["size"], found["e_tag"] or ""
    return None


def names(url: str) -> list[str]:
    if _is_forked():
        return s3_relay.call("names", url)
    with _object(url) as (client, key):
        listed = obstore.list_with_delimiter(client, key or None)
    paths = [*listed["common_prefixes"], *(found["path"] for found in listed["objects"])]
    return [path.rpartition("/")[2] for path in paths if path != key]


def delete(url: str) -> None:
    _check_leases(url)
    with suppress(FileNotFoundError), _object(url) as (client, key):
        obstore.delete(client, [key, *(found["path"] for found in obstore.list(client, key).collect())])


@contextmanager
def publish(url: str) -> Iterator[BinaryIO]:
    with tempfile.TemporaryFile() as stream:
        yield stream
        stream.seek(0)
        _check_leases(url)
        with _object(url) as (client, key):
            obstore.put(client, key, stream, chunk_size=1 << 25, max_concurrency=4)


class _Ranges(io.RawIOBase):
    def __init__(self, url: str, size: int) -> None:
        self._url, self._size, self._at = url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        count = max(min(len(buffer), self._size - self._at), 0)
        if count:
            buffer[:count] = read_range(self._url, self._at, count)
        self._at += count
        return count

    def readall(self) -> bytes:
        rest = bytearray(max(self._size - self._at, 0))
        self.readinto(rest)
        return bytes(rest)


def open_object(url: str) -> BinaryIO:
    if not (found := stat(url)):
        raise FileNotFoundError(2, "No such object", url)
    return cast(BinaryIO, io.BufferedReader(_Ranges(url, found[0]), _READ_AHEAD))


def _check_leases(url: str) -> None:
    for folder in tuple(_lost_leases):
        if url.startswith(folder + "/"):
            raise InputError(f"{folder}: this job lost its lock, so another may be writing there")


def _claim(url: str, tag: str | None) -> str:
    """Write the lease, but only if it is still as `tag` says: absent, or unchanged."""
    mode: Any = "create" if tag is None else {"e_tag": tag}
    with _object(url) as (client, key):
        return obstore.put(client, key, uuid.uuid4().bytes, mode=mode)["e_tag"] or ""


def _acquire(folder: str, url: str, seconds: float) -> str:
    """A live holder keeps rewriting its lease. Watching for that needs no agreement between clocks."""
    first = found = stat(url)
    deadline = time.monotonic() + seconds
    while found and found == first and time.monotonic() < deadline:
        time.sleep(seconds / 20)
        found = stat(url)
    if not found or found == first:
        with suppress(FileExistsError):
            return _claim(url, found[1] if found else None)
    raise InputError(f"{folder} is locked: another job is writing to it")


@contextmanager
def lease(folder: str, name: str) -> Iterator[None]:
    """Hold `folder`. If the lease is lost, this process's later writes into the folder are refused."""
    url, seconds = f"{folder}/{name}", float(os.environ.get("DESCANT_LEASE_SECONDS", 60))
    tag, done = _acquire(folder, url, seconds), threading.Event()
    _lost_leases.discard(folder)

    def renew() -> None:
        nonlocal tag
        renewed = time.monotonic()
        while not done.wait(seconds / 6):
            try:
                tag, renewed = _claim(url, tag), time.monotonic()
            except OSError as error:
                if isinstance(error, FileExistsError) or time.monotonic() > renewed + seconds:
                    _lost_leases.add(folder)
                    return

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        with suppress(OSError):  # A lease that is left behind runs out.
            if (found := stat(url)) and found[1] == tag:
                delete(url)
        _lost_leases.discard(folder)
