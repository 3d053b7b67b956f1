"""Reading and writing objects at s3:// URLs."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, cast

import obstore

from storage.errors import name_full_disk
from storage.io.retries import persist
from storage.io.s3 import relay
from storage.io.s3.client import Action, attempt, is_forked, request
from storage.io.s3.lease import check_leases

_READ_AHEAD = 1 << 18


def read(url: str) -> bytes:
    if is_forked():
        return relay.call("read", url)
    return request(url, lambda client, key: bytes(obstore.get(client, key).bytes()))


def read_range(url: str, start: int, size: int) -> bytes:
    if is_forked():
        return relay.call("read_range", url, start, size)
    return request(url, lambda client, key: bytes(obstore.get_range(client, key, start=start, length=size)))


def stat(url: str) -> tuple[int, str] | None:
    """The object's size and entity tag, or None if it is absent."""
    if is_forked():
        return (pair := relay.call("stat", url)) and tuple(pair)
    with suppress(FileNotFoundError):
        if found := request(url, lambda client, key: obstore.head(client, key) if key else None):
            return found["size"], found["e_tag"] or ""
    return None


def names(url: str) -> list[str]:
    def children(client: Any, key: str) -> list[str]:
        listed = obstore.list_with_delimiter(client, key or None)
        paths = [*listed["common_prefixes"], *(found["path"] for found in listed["objects"])]
        return [path.rpartition("/")[2] for path in paths if path != key]

    return relay.call("names", url) if is_forked() else request(url, children)


def _change(url: str, action: Action[object]) -> None:
    def guarded() -> None:
        check_leases(url)
        attempt(url, action)

    persist(guarded)


def delete(url: str) -> None:
    def remove(client: Any, key: str) -> None:
        obstore.delete(client, [key, *(found["path"] for found in obstore.list(client, key).collect())])

    with suppress(FileNotFoundError):
        _change(url, remove)


@contextmanager
def publish(url: str) -> Iterator[BinaryIO]:
    def upload(client: Any, key: str) -> None:
        stream.seek(0)
        obstore.put(client, key, stream, chunk_size=1 << 25, max_concurrency=4)

    with name_full_disk(tempfile.gettempdir()), tempfile.TemporaryFile() as stream:
        yield stream
        _change(url, upload)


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
