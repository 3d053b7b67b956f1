"""Frame-level targets as records beside the run, so that workers read them by number."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.cluster.digests import MADE, recall, remember, table_stamp
from runner.events import Meter, no_meter
from runner.features.pieces import PIECE_ROWS, piece_counts, piece_rows, pieces_holding
from runner.targets.frame_targets import FRAME_LENGTHS, FrameTargets
from runner.targets.matching import Matcher, TargetTable
from storage.errors import DamageError
from storage.io.folder import Folder
from storage.store import arrays
from storage.store.reader import Store
from storage.store.shards import Records, write_records

_IDS, _VALUES = 1, 2  # bits of a record's first word: the arrays that follow


@dataclass(frozen=True)
class StoredTargets:
    """One record for each piece of an utterance. The utterances are numbered in the targets' order."""

    records: Records
    utterances: np.ndarray  # each one's number in the feature store
    lengths: np.ndarray
    first_records: np.ndarray
    stride: int
    digest: str
    notes: tuple[str, ...]

    def read(self, number: int, first: int, count: int) -> FrameTargets:
        """Fewer frames, if the utterance ends before."""
        length, parts = int(self.lengths[number]), []
        for piece in pieces_holding(first, count, length):
            words, rows = (
                np.frombuffer(self.records.blob(self.first_records[number] + piece), "<i4"),
                piece_rows(piece, length),
            )
            own = words[1:].reshape(int(words[0]).bit_count(), rows.stop - rows.start, -1)
            parts.append(own[:, max(first - rows.start, 0) : first + count - rows.start])
        both = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return FrameTargets(
            both[0] if words[0] & _IDS else None, both[-1].view("<f4") if words[0] & _VALUES else None
        )


def _blob(targets: FrameTargets, rows: slice) -> bytes:
    kinds = _IDS * (targets.ids is not None) + _VALUES * (targets.values is not None)
    present = [array[rows] for array in (targets.ids, targets.values) if array is not None]
    return b"".join(array.tobytes() for array in (np.array(kinds, "<i4"), *present))


def _write(
    store: Store,
    table: TargetTable,
    targets: Iterable[tuple[str, FrameTargets]],
    folder: Folder,
    meter: Meter,
) -> tuple[str, list[str]]:
    """Returns the digest and the notes."""
    matcher, digest = Matcher(table, FRAME_LENGTHS), hashlib.sha256()
    kept: list[tuple[int, int]] = []

    def blobs() -> Iterator[bytes]:
        for _, utterance, own in matcher.with_store(store, targets):
            kept.append((utterance, own.frames))
            meter(len(kept))
            digest.update(f"{utterance} ".encode() + _blob(own, slice(None)))
            for piece in pieces_holding(0, own.frames, own.frames):
                yield _blob(own, piece_rows(piece, own.frames))

    write_records(folder, blobs())
    notes = matcher.conclude()
    arrays.write_array(folder / "utterances", np.array(kept, np.int64))
    return digest.hexdigest(), notes


def store_targets(
    store: Store,
    table: TargetTable,
    read: Callable[[TargetTable], Iterable[tuple[str, FrameTargets]]],
    folder: Folder,
    meter: Meter = no_meter,
) -> StoredTargets:
    """`read` reads the table, unless `folder` already holds it."""
    stamp = table_stamp(table.name, read.__name__, store.digest, table.stride, table.output_dim, PIECE_ROWS)
    with suppress(DamageError, KeyError):
        if made := recall(folder, stamp):
            return _open(folder, table, made)
    folder.delete(MADE)
    digest, notes = _write(store, table, read(table), folder, meter)
    return _open(folder, table, remember(folder, stamp, digest=digest, notes=notes))


def _open(folder: Folder, table: TargetTable, made: dict[str, Any]) -> StoredTargets:
    utterances, lengths = arrays.read_array(folder / "utterances").T
    counts = piece_counts(lengths)
    firsts = np.cumsum(counts) - counts
    return StoredTargets(
        Records.open(folder), utterances, lengths, firsts, table.stride, made["digest"], tuple(made["notes"])
    )
