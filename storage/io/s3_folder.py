"""A prefix at s3://, as a folder."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO

from storage.io.environment import number_from_environment
from storage.io.folder import LOCK_NAME, Folder, Log, OpenFile, RangeReader
from storage.io.s3 import objects
from storage.io.s3.lease import lease

_MAX_COPIES = 256
_READS_BEFORE_DOWNLOAD = 4


class S3Folder(Folder):
    def __init__(self, url: str) -> None:
        super().__init__(url.rstrip("/"))

    def is_folder(self) -> bool:
        return not objects.stat(self.url) and bool(self.names())

    def is_obstructed(self) -> bool:
        return False  # an object and a prefix may share a name

    def read(self, name: str) -> bytes:
        return objects.read(self.url_of(name))

    def range_reader(self) -> RangeReader:
        return _Ranges(self)

    def _publish(self, name: str) -> AbstractContextManager[BinaryIO]:
        return objects.publish(self.url_of(name))

    def start_log(self, name: str, lines: Sequence[bytes]) -> Log:
        self.write(name, lines)
        return _Log(self, name, list(lines))

    def size(self, name: str) -> int | None:
        size_and_tag = objects.stat(self.url_of(name))
        return size_and_tag and size_and_tag[0]

    def exists(self, name: str) -> bool:
        return self.size(name) is not None or bool((self / name).names())

    def _list(self) -> list[str]:
        return objects.names(self.url)

    def delete(self, name: str) -> None:
        objects.delete(self.url_of(name))

    def remove_if_empty(self) -> None:
        """Do nothing, since a prefix goes with its last object."""

    def lock(self) -> AbstractContextManager[None]:
        return lease(self.url, LOCK_NAME)


class _Ranges(RangeReader):
    """Reads by ranged requests, and from local copies of the objects that are read often.

    No copy is evicted, because under shuffled reads that gains nothing.
    """

    def __init__(self, folder: S3Folder) -> None:
        self._folder = folder
        self._copies: dict[str, OpenFile] = {}
        self._remote_reads: Counter[str] = Counter()
        self._bytes_left = int(number_from_environment("DESCANT_S3_CACHE_MB", 2048) * 2**20)

    def read(self, name: str, offset: int, size: int) -> bytes:
        if copy := self._copies.get(name) or self._download(name):
            return os.pread(copy.handle, size, offset)
        return objects.read_range(self._folder.url_of(name), offset, size)

    def reader_of_all(self, name: str) -> Callable[[int, int], bytes]:
        data = self._folder.read(name)
        return lambda offset, size: data[offset : offset + size]

    def _download(self, name: str) -> OpenFile | None:
        """Count a read of the object, and copy it to a temporary file if that is now due."""
        self._remote_reads[name] += 1
        has_room = self._bytes_left > 0 and len(self._copies) < _MAX_COPIES
        if self._remote_reads[name] != _READS_BEFORE_DOWNLOAD or not has_room:
            return None
        data = self._folder.read(name)
        self._bytes_left -= len(data)
        try:
            with tempfile.TemporaryFile() as stream:
                stream.write(data)
                stream.flush()
                copy = OpenFile(os.dup(stream.fileno()))
                self._copies[name] = copy
        except OSError:  # With no room on the disk, ranged reads still work.
            self._bytes_left = 0
            return None
        return copy


class _Log(Log):
    """A log whose whole object is written at each sync, since S3 cannot append."""

    def __init__(self, folder: S3Folder, name: str, lines: list[bytes]) -> None:
        self._folder = folder
        self._name = name
        self._lines = lines

    def append(self, line: bytes) -> None:
        self._lines.append(line)

    def sync(self) -> None:
        self._folder.write(self._name, self._lines)
