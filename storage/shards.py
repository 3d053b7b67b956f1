"""A sharded, checksummed Zarr array of byte records, which is read and written directly.

Each shard has one writer. A table of locations, one row a record, says where each record is and what
its checksum must be, so a shard that is missing, cut, damaged or someone else's is never read as data.

    tables = [write_shard(folder, number, blobs), ...]     # in any process, in any order
    commit_records(folder, tables)                         # or both at once: write_records(folder, blobs)
    Records.open(folder).blob(i)
"""

import os
import struct
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, islice, pairwise
from typing import Any, BinaryIO

import google_crc32c
import numpy as np

from storage import arrays
from storage.errors import InputError
from storage.location import Folder
from storage.streams import open_input

SHARD_SLOTS = 4096
SLOT, OFFSET, SIZE, CHECKSUM = range(4)  # the columns of a table of locations
FOOTER_BYTES = 16 * SHARD_SLOTS + 4

_PREFIX = struct.Struct("<II")  # Zarr's vlen-bytes codec: one item, and its length
_MAX_OPEN_SHARDS = 128
_READS_BEFORE_DOWNLOAD = 4


def shard_name(number: int) -> str:
    return f"c.{number}"


def _footer(locations: np.ndarray) -> bytes:
    table = np.full((SHARD_SLOTS, 2), 2**64 - 1, "<u8")
    table[: len(locations)] = locations[:, [OFFSET, SIZE]]
    return table.tobytes() + arrays.checksum_bytes(table.tobytes())


class ShardWriter:
    """Fills a shard's slots in order. With no stream, it only works out the locations."""

    def __init__(self, stream: BinaryIO | None, number: int) -> None:
        self._stream = stream
        self._first_slot = number * SHARD_SLOTS
        self._locations: list[tuple[int, int, int, int]] = []
        self._offset = 0

    def add(self, blob: bytes) -> tuple[int, int, int, int]:
        if len(self._locations) == SHARD_SLOTS:
            raise ValueError(f"a shard holds at most {SHARD_SLOTS} records")
        prefix = _PREFIX.pack(1, len(blob))
        checksum = google_crc32c.extend(google_crc32c.value(prefix), blob)
        size = _PREFIX.size + len(blob) + 4
        if self._stream:
            self._stream.write(b"".join((prefix, blob, checksum.to_bytes(4, "little"))))
        self._locations.append((self._first_slot + len(self._locations), self._offset, size, checksum))
        self._offset += size
        return self._locations[-1]

    @property
    def locations(self) -> np.ndarray:
        return np.array(self._locations, np.int64).reshape(-1, 4)


@contextmanager
def open_shard(folder: Folder | None, number: int) -> Iterator[ShardWriter]:
    """The shard appears when the block ends without an error."""
    with ExitStack() as files:
        stream = files.enter_context(folder.create(shard_name(number))) if folder else None
        writer = ShardWriter(stream, number)
        yield writer
        if stream:
            stream.write(_footer(writer.locations))


def write_shard(folder: Folder, number: int, blobs: Iterable[bytes]) -> np.ndarray:
    """Write up to SHARD_SLOTS records, and return their locations."""
    with open_shard(folder, number) as writer:
        for blob in blobs:
            writer.add(bytes(blob))
    return writer.locations


def describe_shards(folder: Folder, shards: int) -> None:
    """Write the metadata by which stock Zarr reads the shards."""
    sharding = {
        "chunk_shape": [1],
        "codecs": [{"name": "vlen-bytes", "configuration": {}}, arrays.CRC32C],
        "index_codecs": [arrays.LITTLE_ENDIAN, arrays.CRC32C],
        "index_location": "end",
    }
    codecs = [{"name": "sharding_indexed", "configuration": sharding}]
    shape = (shards * SHARD_SLOTS,)
    arrays.write_array_metadata(folder, shape, [SHARD_SLOTS], "variable_length_bytes", "", codecs)


def commit_records(folder: Folder, tables: Sequence[np.ndarray]) -> None:
    """Finish a folder of shards for `Records.open`. Records are numbered in the order of `tables`."""
    locations = np.concatenate([np.zeros((0, 4), np.int64), *tables])
    describe_shards(folder, int(locations[:, SLOT].max(initial=0)) // SHARD_SLOTS + 1)
    arrays.write_array(folder / "locations", locations)


def write_records(folder: Folder, blobs: Iterable[bytes]) -> "Records":
    remaining = iter(blobs)
    tables = [
        write_shard(folder, number, chain([first], islice(remaining, SHARD_SLOTS - 1)))
        for number, first in enumerate(remaining)
    ]
    commit_records(folder, tables)
    return Records.open(folder)


class _OpenFile:
    """Closes with its last reference, so one thread may drop it while another still reads."""

    def __init__(self, handle: int) -> None:
        self.handle = handle

    def __del__(self, close: Any = os.close) -> None:
        close(self.handle)


class Records:
    """Reads records by number. It may be pickled, and used from threads and after a fork."""

    def __init__(self, folder: Folder, locations: np.ndarray) -> None:
        self.folder = folder
        self.locations = locations
        self._files: dict[int, _OpenFile] = {}
        self._remote_reads: Counter[int] = Counter()
        self._cache_left = int(float(os.environ.get("DESCANT_S3_CACHE_MB", 2048)) * 2**20)

    @classmethod
    def open(cls, folder: Folder) -> "Records":
        return cls(folder, arrays.read_array(folder / "locations"))

    def __reduce__(self) -> tuple:
        return Records, (self.folder, self.locations)

    def __len__(self) -> int:
        return len(self.locations)

    def blob(self, i: int) -> bytes:
        slot, offset, size, checksum = self.locations[i].tolist()
        shard = slot // SHARD_SLOTS
        try:
            if file := self._files.get(shard) or self._open(shard):
                record = os.pread(file.handle, size, offset)
            else:
                from storage.s3 import read_range

                record = read_range(self._url(shard), offset, size)
        except OSError as error:
            raise self._unreadable(shard, error) from None
        return self._unwrap(record, shard, size, checksum)

    def scan(self) -> Iterator[bytes | InputError]:
        """Every record in order, or why it cannot be read. From S3, it takes one request a shard."""
        for shard, first, end in self._runs():
            try:
                data = b"" if self.folder.local else self._read_shard(shard)
            except InputError as error:
                yield from (InputError(*error.args) for _ in range(first, end))
                continue
            for i, (_, offset, size, checksum) in enumerate(self.locations[first:end].tolist(), first):
                try:
                    if self.folder.local:
                        yield self.blob(i)
                    else:
                        yield self._unwrap(data[offset : offset + size], shard, size, checksum)
                except InputError as error:
                    yield error

    def damaged_footers(self) -> Iterator[str]:
        """The shards whose own table of contents, which only stock Zarr reads, is damaged."""
        for shard, _, _ in self._runs():
            if (size := self.folder.size(shard_name(shard))) is not None:
                with open_input(self._url(shard)) as stream:
                    stream.seek(max(size - FOOTER_BYTES, 0))
                    if not arrays.is_intact(stream.read()):
                        yield self._url(shard)

    def _runs(self) -> Iterator[tuple[int, int, int]]:
        shards = self.locations[:, SLOT] // SHARD_SLOTS
        edges = [*np.flatnonzero(np.diff(shards, prepend=-1)).tolist(), len(shards)]
        return ((int(shards[first]), first, end) for first, end in pairwise(edges))

    def _url(self, shard: int) -> str:
        return self.folder.url_of(shard_name(shard))

    def _unreadable(self, shard: int, error: OSError) -> InputError:
        why = "is missing" if isinstance(error, FileNotFoundError) else f"cannot be read: {error}"
        return InputError(f"the shard {self._url(shard)} {why}")

    def _read_shard(self, shard: int) -> bytes:
        try:
            return self.folder.read(shard_name(shard))
        except OSError as error:
            raise self._unreadable(shard, error) from None

    def _unwrap(self, record: bytes, shard: int, size: int, checksum: int) -> bytes:
        if len(record) != size:
            raise InputError(f"the shard {self._url(shard)} is cut short")
        if not arrays.is_intact(record) or int.from_bytes(record[-4:], "little") != checksum:
            raise InputError(f"the shard {self._url(shard)} is damaged: a checksum does not match")
        return record[_PREFIX.size : -4]

    def _open(self, shard: int) -> _OpenFile | None:
        if not self.folder.local:
            return self._download(shard)
        if len(self._files) >= _MAX_OPEN_SHARDS:
            self._files = {}
        file = self._files[shard] = _OpenFile(os.open(self._url(shard), os.O_RDONLY))
        return file

    def _download(self, shard: int) -> _OpenFile | None:
        """Keep a local copy of a shard in use. None is evicted: under shuffled reads that gains nothing."""
        self._remote_reads[shard] += 1
        has_room = self._cache_left > 0 and len(self._files) < 2 * _MAX_OPEN_SHARDS
        if self._remote_reads[shard] != _READS_BEFORE_DOWNLOAD or not has_room:
            return None
        data = self._read_shard(shard)
        self._cache_left -= len(data)
        try:
            with tempfile.TemporaryFile() as copy:
                copy.write(data)
                copy.flush()
                file = self._files[shard] = _OpenFile(os.dup(copy.fileno()))
        except OSError:  # With no room on the disk, ranged reads still work.
            self._cache_left = 0
            return None
        return file
