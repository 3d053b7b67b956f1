"""A sharded, checksummed Zarr array of byte records, which is read and written directly.

Through zarr, a record costs about a millisecond, and a missing shard reads as empty bytes.
Each shard has one writer. A table of locations, one row a record, says where each record is and what
its checksum must be, so a shard that is missing, cut, damaged or someone else's is never read as data.

    tables = [write_shard(folder, number, blobs), ...]     # in any process, in any order
    commit_records(folder, tables)                         # or both at once: write_records(folder, blobs)
    Records.open(folder).blob(i)
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice, pairwise
from typing import BinaryIO

import google_crc32c
import numpy as np

from storage.errors import DamageError, InputError
from storage.io.folder import Folder
from storage.io.json_files import read_json, write_json
from storage.io.streams import open_input
from storage.store import arrays

SHARD_SLOTS = 4096
SHARD_NAMES = r"c\.\d+"
SLOT, OFFSET, SIZE, CHECKSUM = range(4)  # the columns of a table of locations
FOOTER_BYTES = 16 * SHARD_SLOTS + 4

_PREFIX = struct.Struct("<II")  # Zarr's vlen-bytes codec: one item, and its length


def shard_name(number: int) -> str:
    return f"c.{number}"


def _is_intact(data: bytes) -> bool:
    """Whether `data` ends with the crc32c of the rest. The crc32c of all such data is one constant."""
    return google_crc32c.value(data) == 0x48674BC7


def _footer(locations: np.ndarray) -> bytes:
    """A shard's table of contents, as Zarr's sharding codec lays it out."""
    table = np.full((SHARD_SLOTS, 2), 2**64 - 1, "<u8")
    table[: len(locations)] = locations[:, [OFFSET, SIZE]]
    return table.tobytes() + arrays.crc32c_suffix(table.tobytes())


class ShardWriter:
    """Fills a shard's slots in order. With no stream, it only works out the locations."""

    def __init__(self, stream: BinaryIO | None, number: int) -> None:
        self._stream = stream
        self._first_slot = number * SHARD_SLOTS
        self._locations: list[tuple[int, int, int, int]] = []
        self._offset = 0

    def add(self, blob: bytes) -> tuple[int, int, int, int]:
        """Write a record, and return its location: slot, offset, size and checksum."""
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
    """A writer for a shard, which appears if the block ends without an error.

    With no folder, nothing is written.
    """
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
    write_json(folder, arrays.METADATA, arrays.byte_records_metadata(shards * SHARD_SLOTS, SHARD_SLOTS))


def commit_records(folder: Folder, tables: Sequence[np.ndarray]) -> None:
    """Finish a folder of shards for `Records.open`. Records are numbered in the order of `tables`."""
    locations = np.concatenate([np.zeros((0, 4), np.int64), *tables])
    describe_shards(folder, int(locations[:, SLOT].max(initial=0)) // SHARD_SLOTS + 1)
    arrays.write_array(folder / "locations", locations)


def write_records(folder: Folder, blobs: Iterable[bytes]) -> "Records":
    """Write the blobs to as many shards as they need, commit them, and open the result."""
    remaining = iter(blobs)
    tables: list[np.ndarray] = []
    for first in remaining:
        shard_blobs = chain([first], islice(remaining, SHARD_SLOTS - 1))
        tables.append(write_shard(folder, len(tables), shard_blobs))
    commit_records(folder, tables)
    return Records.open(folder)


class Records:
    """Reads records by number. It may be pickled, and used from threads and after a fork."""

    def __init__(self, folder: Folder, locations: np.ndarray) -> None:
        self.folder = folder
        self.locations = locations
        self._ranges = folder.range_reader()

    @classmethod
    def open(cls, folder: Folder) -> "Records":
        """Open a folder that `commit_records` finished."""
        return cls(folder, arrays.read_array(folder / "locations"))

    def __reduce__(self) -> tuple:
        return Records, (self.folder, self.locations)

    def __len__(self) -> int:
        return len(self.locations)

    def blob(self, i: int) -> bytes:
        """Read record number `i`, and verify its checksum."""
        slot, offset, size, checksum = self.locations[i].tolist()
        shard = slot // SHARD_SLOTS
        try:
            record = self._ranges.read(shard_name(shard), offset, size)
        except OSError as error:
            raise self._unreadable(shard, error) from None
        return self._unwrap(record, shard, size, checksum)

    def scan(self) -> Iterator[bytes | InputError]:
        """Every record in order, or why it cannot be read. From S3, it takes one request a shard."""
        for shard, first, end in self._runs():
            unread = end - first
            try:
                read = self._ranges.reader_of_all(shard_name(shard))
                for _, offset, size, checksum in self.locations[first:end].tolist():
                    try:
                        yield self._unwrap(read(offset, size), shard, size, checksum)
                    except InputError as error:
                        yield error
                    unread -= 1
            except OSError as error:
                yield from (self._unreadable(shard, error) for _ in range(unread))

    def damaged_shards(self) -> set[str]:
        """The names of the shards that are missing or hold a damaged record. Every record is read."""
        slots = zip(self.locations[:, SLOT].tolist(), self.scan(), strict=True)
        return {shard_name(slot // SHARD_SLOTS) for slot, blob in slots if isinstance(blob, DamageError)}

    def damaged_footers(self) -> Iterator[str]:
        """The shards whose own table of contents, which only stock Zarr reads, is damaged."""
        for shard, _, _ in self._runs():
            if (size := self.folder.size(shard_name(shard))) is not None:
                with open_input(self._url(shard)) as stream:
                    stream.seek(max(size - FOOTER_BYTES, 0))
                    if not _is_intact(stream.read()):
                        yield self._url(shard)

    def is_described(self) -> bool:
        """Whether the metadata, which only stock Zarr reads, is whole and covers every record."""
        with suppress(FileNotFoundError, DamageError, KeyError, TypeError, ValueError):
            metadata = read_json(self.folder, arrays.METADATA)
            (slots,) = metadata["shape"]
            expected = arrays.byte_records_metadata(slots, SHARD_SLOTS)
            is_same = all(metadata[name] == value for name, value in expected.items())
            return is_same and slots > self.locations[:, SLOT].max(initial=-1)
        return False

    def _runs(self) -> Iterator[tuple[int, int, int]]:
        """For each run of records in one shard: the shard, the first record, and one past the last."""
        shards = self.locations[:, SLOT] // SHARD_SLOTS
        edges = [*np.flatnonzero(np.diff(shards, prepend=-1)).tolist(), len(shards)]
        return ((int(shards[first]), first, end) for first, end in pairwise(edges))

    def _url(self, shard: int) -> str:
        return self.folder.url_of(shard_name(shard))

    def _unreadable(self, shard: int, error: OSError) -> InputError:
        if isinstance(error, FileNotFoundError):
            return DamageError(f"the shard {self._url(shard)} is missing")
        return InputError(f"the shard {self._url(shard)} cannot be read: {error}")

    def _unwrap(self, record: bytes, shard: int, size: int, checksum: int) -> bytes:
        """Check a record's size and checksum, and return the blob inside it."""
        if len(record) != size:
            raise DamageError(f"the shard {self._url(shard)} is cut short")
        if not _is_intact(record) or int.from_bytes(record[-4:], "little") != checksum:
            raise DamageError(f"the shard {self._url(shard)} is damaged: a checksum does not match")
        return record[_PREFIX.size : -4]
