"""Reading and writing objects at s3:// URLs."""

import errno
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
        size_and_tag = relay.call("stat", url)
        return size_and_tag and tuple(size_and_tag)
    with suppress(FileNotFoundError):
        if head := request(url, lambda client, key: obstore.head(client, key) if key else None):
            return head["size"], head["e_tag"] or ""
    return None


def names(url: str) -> list[str]:
    """The names of the objects and prefixes directly under `url`."""

    def children(client: Any, key: str) -> list[str]:
        listed = obstore.list_with_delimiter(client, key or None)
        paths = [*listed["common_prefixes"], *(item["path"] for item in listed["objects"])]
        return [path.rpartition("/")[2] for path in paths if path != key]

    return relay.call("names", url) if is_forked() else request(url, children)


def _change(url: str, action: Action[object]) -> None:
    """Run an action that writes or deletes, checking the leases before each attempt."""

    def guarded() -> None:
        check_leases(url)
        attempt(url, action)

    persist(guarded)


def delete(url: str) -> None:
    """Delete the object at `url`, and all those under it."""

    def remove(client: Any, key: str) -> None:
        obstore.delete(client, [key, *(item["path"] for item in obstore.list(client, key).collect())])

    with suppress(FileNotFoundError):
        _change(url, remove)


@contextmanager
def publish(url: str) -> Iterator[BinaryIO]:
    """A temporary file that is uploaded to `url` if the block ends without an error."""

    def upload(client: Any, key: str) -> None:
        stream.seek(0)
        obstore.put(client, key, stream, chunk_size=1 << 25, max_concurrency=4)

    with name_full_disk(tempfile.gettempdir()), tempfile.TemporaryFile() as stream:
        yield stream
        _change(url, upload)


class _ObjectStream(io.RawIOBase):
    """An object as a seekable stream, in which each read is a ranged request."""

    def __init__(self, url: str, size: int) -> None:
        self._url = url
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = max(min(len(buffer), self._size - self._position), 0)
        if count:
            buffer[:count] = read_range(self._url, self._position, count)
        self._position += count
        return count

    def readall(self) -> bytes:
        rest = bytearray(max(self._size - self._position, 0))
        self.readinto(rest)
        return bytes(rest)


def open_object(url: str) -> BinaryIO:
    """Open the object for buffered reading. Raises FileNotFoundError if it is absent."""
    if not (size_and_tag := stat(url)):
        raise FileNotFoundError(errno.ENOENT, "No such object", url)
    return cast(BinaryIO, io.BufferedReader(_ObjectStream(url, size_and_tag[0]), _READ_AHEAD))
