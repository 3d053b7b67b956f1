"""Writing a store. New shards never replace live ones, and writing the manifest is the commit."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from storage.codec.compressed import CompressedMatrix, as_float32, parse_method
from storage.errors import DamageError, InputError, error_context
from storage.ingest.batches import SHARD_VALUES, Batch, Encoding, Receipt, compress_matrix, encode_batch
from storage.ingest.catalogue import Catalogue
from storage.ingest.entries import Entry
from storage.ingest.sources import Companions
from storage.io.folder import SCRATCH_MARK, Folder
from storage.io.json_files import read_json, write_json
from storage.io.locations import open_folder
from storage.io.streams import is_partial
from storage.kaldi.tables import check_key
from storage.store import arrays
from storage.store.index import (
    FEATURES,
    FORMAT_VERSION,
    IVECTORS,
    UNFINISHED,
    Manifest,
    content_digest,
    read_manifest,
)
from storage.store.reader import Store
from storage.store.shards import (
    FOOTER_BYTES,
    OFFSET,
    SHARD_NAMES,
    SHARD_SLOTS,
    SIZE,
    SLOT,
    describe_shards,
    shard_name,
)

_JOB = "job.json"
_WORK_NAMES = r"(job|\d+)\.json"
_INDEX_NAMES = r"index-\d+"


class Transaction:
    """One job's change to a store, under its lock. Until `commit`, readers see what was there before."""

    def __init__(self, folder: Folder, job: dict[str, Any], append: bool, overwrite: bool) -> None:
        self.folder = folder
        self._work = folder / UNFINISHED
        self._old = _old_manifest(folder, append, overwrite)
        self.base = Store(folder, self._old) if self._old and append else None
        self.first_shard = self._old.shards if self._old else 0
        self._generation = self._old.generation + 1 if self._old else 1
        job = {**job, "append": self.base is not None, "generation": self._generation}
        self._receipts = {name for name in self._work.names() if name.removesuffix(".json").isdecimal()}
        earlier: dict[str, Any] = {}
        with suppress(FileNotFoundError, DamageError):
            earlier = read_json(self._work, _JOB)
        if earlier != job:
            if self._receipts and earlier.get("generation") == self._generation and not overwrite:
                raise InputError(
                    f"{folder} holds unfinished work on {' '.join(earlier.get('sources', []))}. Run that "
                    f"command again to finish it, or delete {self._work} to discard it"
                )
            self._work.delete_matching(_WORK_NAMES, keep=[_JOB])
            self._receipts.clear()
        self._job = job

    @classmethod
    @contextmanager
    def begin(cls, folder: Folder, job: dict[str, Any], append: bool, overwrite: bool) -> Iterator[Self]:
        """Lock the store's folder for the block, and give a transaction on it."""
        if append and overwrite:
            raise InputError("--append and --overwrite exclude each other")
        _check_store_or_empty(folder)
        with folder.lock():
            yield cls(folder, job, append, overwrite)

    def start(self) -> None:
        """Record which job this is, so that a later run can tell whether the receipts are its own."""
        write_json(self._work, _JOB, self._job)

    def finished(self, batch: Batch, fingerprint: str, skip_bad: bool) -> Receipt | None:
        """The receipt of an earlier run for this batch, if its shards are still good."""
        if (name := f"{batch.number}.json") not in self._receipts:
            return None
        with suppress(InputError, TypeError):
            receipt = Receipt(**read_json(self._work, name))
            same = receipt.fingerprint == fingerprint and (skip_bad or not receipt.skipped)
            if same and self._has_shards(batch.number, receipt):
                return receipt
        self._work.delete(name)  # It must not outlive the shard that is about to be replaced.
        return None

    def _has_shards(self, number: int, receipt: Receipt) -> bool:
        """Whether the receipt's shards exist, with the sizes that it implies."""
        for name, table in ((FEATURES, receipt.features), (IVECTORS, receipt.ivectors)):
            if table:
                last_location = table[-1][2:]  # after its rows and columns
                expected_size = last_location[OFFSET] + last_location[SIZE] + FOOTER_BYTES
                if self.folder.size(f"{name}/{shard_name(number)}") != expected_size:
                    return False
        return True

    def commit(self, catalogue: Catalogue, shards: int, provenance: dict[str, Any]) -> Manifest:
        """Write the index and then the manifest, and delete what is no longer used."""
        index = catalogue.finish()
        period = catalogue.companions.ivector_period
        locations = {FEATURES: index["locations"]}
        if period:
            locations[IVECTORS] = index["ivector_locations"]
        used_shards = {
            name: np.unique(table[:, SLOT] // SHARD_SLOTS).tolist() for name, table in locations.items()
        }
        shard_bytes = sum(
            int(locations[name][:, SIZE].sum()) + FOOTER_BYTES * len(used_shards[name]) for name in locations
        )
        manifest = Manifest(
            format=FORMAT_VERSION,
            generation=self._generation,
            shards=shards,
            utterances=len(index["rows"]),
            frames=int(index["rows"].sum()),
            dim=catalogue.dim,
            stored_bytes=shard_bytes + sum(array.nbytes for array in index.values()),
            speakers=int(np.count_nonzero(index.get("speaker_names", 0) == ord("\n"))),
            has_cmvn=catalogue.companions.cmvn,
            ivector_dim=catalogue.ivector_dim,
            ivector_period=period,
            digest=content_digest(index, period),
        )
        self.folder.delete(manifest.index)
        for name, array in index.items():
            arrays.write_array(self.folder / manifest.index / name, array)
        arrays.write_group(self.folder / manifest.index, provenance)
        for name in locations:
            describe_shards(self.folder / name, shards)
        arrays.write_group(self.folder, {"descant": asdict(manifest)})
        self._sweep(manifest, used_shards)
        return manifest

    def _sweep(self, manifest: Manifest, used: dict[str, list[int]]) -> None:
        """Delete what the store no longer needs. After an append, readers may still use the last index."""
        kept_indexes = [manifest.index]
        if self.base:
            kept_indexes.append(self.base.manifest.index)
        self.folder.delete_matching(_INDEX_NAMES, keep=kept_indexes)
        for name in (FEATURES, IVECTORS):
            live = {arrays.METADATA, *map(shard_name, used[name])} if name in used else set()
            (self.folder / name).delete_matching(f"{SHARD_NAMES}|{re.escape(arrays.METADATA)}", live)
            (self.folder / name).remove_if_empty()
        self._work.delete_matching(_WORK_NAMES)
        self._work.remove_if_empty()


def keep_receipt(store: Folder, number: int, receipt: Receipt) -> None:
    """Save a finished shard's receipt, so that a later run need not make the shard again."""
    store.write(f"{UNFINISHED}/{number}.json", json.dumps(vars(receipt)).encode())


def _check_store_or_empty(folder: Folder) -> None:
    """Refuse a folder that holds files, unless it is a store, finished or not, or a run's scratch."""
    if folder.is_obstructed():
        raise InputError(f"{folder} is a file, and a store is a folder")
    names = set(folder.names()) - {"lost+found"}
    indexes = (folder / name for name in names if re.fullmatch(_INDEX_NAMES, name))
    has_index = any({"key_hashes", "locations"} & set(index.names()) for index in indexes)
    if not names or has_index or folder.exists(SCRATCH_MARK):
        return
    work = folder / UNFINISHED
    is_work = work.is_folder() and all(re.fullmatch(_WORK_NAMES, n) or is_partial(n) for n in work.names())
    was_killed_at_once = names == {UNFINISHED} and all(map(is_partial, work.names()))
    if not (is_work and (work.exists(_JOB) or was_killed_at_once)):
        raise InputError(f"{folder} holds other files and is not a store: name a new or empty folder")


def _old_manifest(folder: Folder, append: bool, overwrite: bool) -> Manifest | None:
    """The manifest of the store that is already there, if any. Refuses what the flags do not allow."""
    try:
        old = read_manifest(folder)
    except InputError:
        if not overwrite:
            raise
        folder.write(f"{UNFINISHED}/{_JOB}", b"{}")
        folder.delete(arrays.METADATA)
        return None
    if old and not (append or overwrite):
        raise InputError(f"{folder} is already a store: pass --append to add to it, or --overwrite")
    if not old and not overwrite and folder.exists(FEATURES) and not folder.exists(UNFINISHED):
        raise InputError(f"{folder} is a store that has lost its {arrays.METADATA}: pass --overwrite")
    return old


class StoreWriter:
    """Writes matrices to a store, which changes only if the `with` block ends without an error."""

    def __init__(
        self, url: str | Path, *, method: str | int = "auto", append: bool = False, overwrite: bool = False
    ) -> None:
        self._folder = open_folder(url)
        self._encoding = Encoding(
            self._folder, parse_method(method), skip_bad=False, ivector_period=0, base="."
        )
        self._append = append
        self._overwrite = overwrite
        self._entries: list[Entry] = []
        self._bytes = 0

    def __enter__(self) -> Self:
        with ExitStack() as lock:
            self._transaction = lock.enter_context(
                Transaction.begin(self._folder, job={}, append=self._append, overwrite=self._overwrite)
            )
            self._catalogue = Catalogue(self._transaction.base, Companions(), skip_bad=False)
            self._transaction.start()
            self._number = self._transaction.first_shard
            self._failure: InputError | None = None
            self._lock = lock.pop_all()
        return self

    def write(self, key: str, matrix: ArrayLike | CompressedMatrix) -> None:
        """Add a matrix. A CompressedMatrix is stored as it is."""
        with error_context(f"key {key}"):
            check_key(key)
            matrix = matrix if isinstance(matrix, CompressedMatrix) else as_float32(matrix)
            blob = compress_matrix(matrix, self._encoding.method)
        self._entries.append(Entry(key, self._folder.url, 0, CompressedMatrix(blob)))
        self._bytes += len(blob)
        if len(self._entries) == SHARD_SLOTS or self._bytes >= SHARD_VALUES:
            self._flush()

    def _flush(self) -> None:
        """Write the matrices that are waiting as one shard."""
        if self._failure:  # A caller who caught it must not commit a store that lacks a shard.
            raise self._failure
        batch = Batch(self._number, self._entries, {})
        self._entries = []
        self._bytes = 0
        self._number += 1
        try:
            self._catalogue.add(batch.entries, encode_batch(batch, self._encoding))
        except InputError as error:
            self._failure = error
            raise

    def __exit__(self, error_type: type | None, *_: object) -> None:
        with self._lock:
            if error_type is None:
                self._flush()
                self._transaction.commit(self._catalogue, self._number, {})
