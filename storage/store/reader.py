"""Reading a feature store."""

from collections.abc import ItemsView, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from storage.codec.compressed import CompressedMatrix, decode_rows
from storage.errors import InputError
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.io.streams import is_command
from storage.kaldi.cmvn import offset_and_scale
from storage.kaldi.specifiers import is_specifier
from storage.store import arrays
from storage.store.index import (
    EXTRACTOR_ID,
    FEATURES,
    IVECTORS,
    UNFINISHED,
    Keys,
    Manifest,
    content_digest,
    read_manifest,
)
from storage.store.shards import Records


def is_store(url: str | Path) -> bool:
    """Whether `url` is a finished store, as opposed to any other kind of source."""
    text = str(url)
    return not (is_specifier(text) or is_command(text)) and read_manifest(open_folder(url)) is not None


class Matrices:
    """One compressed matrix for each utterance number: the features, or the i-vectors."""

    def __init__(self, records: Records, rows: np.ndarray, dim: int) -> None:
        self.records = records
        self.rows = rows
        self.dim = dim

    def blob(self, i: int) -> bytes:
        """The compressed bytes of utterance number `i`."""
        return self.records.blob(i)


class Store(Mapping[str, np.ndarray]):
    """A read-only mapping from key to float32 matrix, in the order of writing.

    It may be pickled, and used from threads and after a fork. Every read verifies a checksum, and raises
    an InputError on damage. It shows the store as it was when opened, whatever is appended later.
    """

    def __init__(self, url: str | Path | Folder, manifest: Manifest | None = None) -> None:
        self.folder = open_folder(url)
        self.url = self.folder.url
        if not (manifest := manifest or read_manifest(self.folder)):
            if self.folder.exists(UNFINISHED):
                raise InputError(f"{self.url} is unfinished: run the same `descant compress` command again")
            raise InputError(f"{self.url} is not a feature store")
        self.manifest = manifest
        self.dim = manifest.dim
        self.digest = manifest.digest
        self.has_cmvn = manifest.has_cmvn
        self.ivector_period = manifest.ivector_period or None
        self.rows = self.array("rows")
        self._records = Records(self.folder / FEATURES, self.array("locations"))
        self._keys = Keys(self.array("keys"), self.array("key_hashes"))

    def __reduce__(self) -> tuple:
        return Store, (self.url, self.manifest)

    def __repr__(self) -> str:
        return f"Store({self.url!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Store) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[str]:
        return map(self._keys.__getitem__, range(len(self)))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._keys.find(key) is not None

    def __getitem__(self, key: str) -> np.ndarray:
        return self.read(key)

    def items(self) -> ItemsView[str, np.ndarray]:
        return _Items(self)

    def key(self, i: int) -> str:
        """The key of utterance number `i`."""
        return self._keys[range(len(self))[i]]

    def index(self, key: str) -> int:
        """The key's utterance number. Raises KeyError if it is absent."""
        if not isinstance(key, str) or (i := self._keys.find(key)) is None:
            raise KeyError(key)
        return i

    def blob(self, i: int) -> bytes:
        """The compressed bytes of utterance number `i`."""
        try:
            return self._records.blob(i)
        except InputError as error:
            raise type(error)(f"key {self.key(i)}: {error}") from None

    def blobs(self) -> Iterator[tuple[str, bytes]]:
        """Every key and blob, in order."""
        for key, blob in zip(self, self._records.scan(), strict=True):
            if isinstance(blob, InputError):
                raise type(blob)(f"key {key}: {blob}")
            yield key, blob

    def read(self, key: str, start: int | None = None, stop: int | None = None) -> np.ndarray:
        """`self[key][start:stop]`, decoding those rows alone."""
        i = self.index(key)
        wanted = range(self.rows[i])[start:stop]
        return _decode(self.blob(i), wanted.start, len(wanted), self.dim)

    def compressed(self, key: str) -> CompressedMatrix:
        """The utterance's features as they are stored, without decoding."""
        return CompressedMatrix(self.blob(self.index(key)))

    def array(self, name: str) -> np.ndarray:
        """Read one array of the index, such as `rows` or `cmvn`."""
        return arrays.read_array(self.folder / self.manifest.index / name)

    @cached_property
    def speakers(self) -> np.ndarray | None:
        """Each utterance's speaker number, or None if the source had no utt2spk."""
        return self.array("speakers") if self.manifest.speakers else None

    def cmvn(self, mode: str) -> tuple[np.ndarray, np.ndarray]:
        """Offset and scale by speaker number, for `mean` or `mean-var`: normalised = x * scale + offset."""
        if not self.has_cmvn:
            raise InputError(f"{self.url} has no CMVN statistics: its source had no cmvn.scp")
        return offset_and_scale(self.array("cmvn"), mode)

    @cached_property
    def ivectors(self) -> Matrices | None:
        """The online i-vectors, or None if the store has none."""
        if not self.ivector_period:
            return None
        records = Records(self.folder / IVECTORS, self.array("ivector_locations"))
        return Matrices(records, self.array("ivector_rows"), self.manifest.ivector_dim)

    @cached_property
    def extractor_id(self) -> str | None:
        """The `final.ie.id` that came with the i-vectors, if any did."""
        if not self.ivector_period:
            return None
        attributes = arrays.read_attributes(self.folder / self.manifest.index) or {}
        return attributes.get(EXTRACTOR_ID)

    def summary(self) -> dict[str, Any]:
        """The facts that `descant info` prints."""
        manifest = self.manifest
        return {
            "url": self.url,
            "format": manifest.format,
            "utterances": len(self),
            "frames": manifest.frames,
            "dim": self.dim,
            "shortest": int(self.rows.min()),
            "longest": int(self.rows.max()),
            "bytes": manifest.stored_bytes,
            "speakers": manifest.speakers or None,
            "cmvn": self.has_cmvn,
            "ivector_dim": manifest.ivector_dim or None,
            "ivector_period": self.ivector_period,
            "digest": self.digest,
        }

    def damage(self) -> Iterator[tuple[str | None, str]]:
        """Check every checksum. Yields each damaged utterance's key (None for other damage), and why."""
        manifest = self.manifest
        index = {name: self.array(name) for name in manifest.array_names}
        digest_matches = content_digest(index, manifest.ivector_period) == self.digest
        if not digest_matches or (manifest.utterances, manifest.frames) != (len(self), self.rows.sum()):
            yield None, f"{self.folder.url_of(arrays.METADATA)} does not match the index"
        index_folder = self.folder / manifest.index
        if arrays.read_attributes(index_folder) is None:
            yield None, f"{index_folder.url_of(arrays.METADATA)} is missing"
        all_records = [self._records]
        if self.ivectors:
            all_records.append(self.ivectors.records)
        for records in all_records:
            for i, blob in enumerate(records.scan()):
                if isinstance(blob, InputError):
                    yield self.key(i), str(blob)
            if not records.is_described():
                yield None, f"{records.folder.url_of(arrays.METADATA)} is damaged or missing"
            for shard in records.damaged_footers():
                yield None, f"the shard {shard} has a damaged footer"


class _Items(ItemsView[str, np.ndarray]):
    """A store's items, read shard by shard, which on S3 saves a request for each utterance."""

    _mapping: Store

    def __iter__(self) -> Iterator[tuple[str, np.ndarray]]:
        store = self._mapping
        for (key, blob), rows in zip(store.blobs(), store.rows, strict=True):
            yield key, _decode(blob, 0, rows, store.dim)


def _decode(blob: bytes, first_row: int, rows: int, dim: int) -> np.ndarray:
    out = np.empty((rows, dim), np.float32)
    if rows:
        decode_rows(blob, first_row, out)
    return out
