"""Frame-level targets as records beside the run, so that workers read them by number."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from runner.cluster.digests import table_digest
from runner.cluster.stage import RECORDS, Notes, Outputs, Stage
from runner.events import Meter, no_meter
from runner.features.pieces import PIECE_ROWS, piece_counts, piece_rows, pieces_holding
from runner.targets.frame_targets import FRAME_LENGTHS, FrameTargets
from runner.targets.matching import Matcher, TargetTable
from storage.errors import DamageError
from storage.io.folder import Folder
from storage.store import arrays
from storage.store.reader import Store
from storage.store.shards import Records, write_records

# The bits of a record's first word, which say what arrays follow.
_HAS_IDS = 1
_HAS_VALUES = 2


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
        """Read `count` frames of an utterance from frame `first`, or fewer if it ends before."""
        length = int(self.lengths[number])
        parts = []
        for piece in pieces_holding(first, count, length):
            words = np.frombuffer(self.records.blob(self.first_records[number] + piece), "<i4")
            flags = int(words[0])
            rows = piece_rows(piece, length)
            piece_arrays = words[1:].reshape(flags.bit_count(), rows.stop - rows.start, -1)
            parts.append(piece_arrays[:, max(first - rows.start, 0) : first + count - rows.start])
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return FrameTargets(
            ids=joined[0] if flags & _HAS_IDS else None,
            values=joined[-1].view("<f4") if flags & _HAS_VALUES else None,
        )


def _record(targets: FrameTargets, rows: slice) -> bytes:
    flags = 0
    data = b""
    if targets.ids is not None:
        flags |= _HAS_IDS
        data += targets.ids[rows].tobytes()
    if targets.values is not None:
        flags |= _HAS_VALUES
        data += targets.values[rows].tobytes()
    return flags.to_bytes(4, "little") + data


def _write(
    store: Store,
    table: TargetTable,
    all_targets: Iterable[tuple[str, FrameTargets]],
    folder: Folder,
    meter: Meter,
) -> Outputs:
    matcher = Matcher(table, FRAME_LENGTHS)
    digest = hashlib.sha256()
    utterances_and_lengths: list[tuple[int, int]] = []

    def records() -> Iterator[bytes]:
        for _, utterance, targets in matcher.with_store(store, all_targets):
            utterances_and_lengths.append((utterance, targets.frames))
            meter(len(utterances_and_lengths))
            digest.update(f"{utterance} ".encode() + _record(targets, slice(None)))
            for piece in pieces_holding(0, targets.frames, targets.frames):
                yield _record(targets, piece_rows(piece, targets.frames))

    write_records(folder, records())
    skipped = matcher.conclude()
    arrays.write_array(folder / "utterances", np.array(utterances_and_lengths, np.int64))
    return Outputs(notes={"digest": digest.hexdigest(), "skipped": skipped})  # all have their own checksums


def _open(folder: Folder, table: TargetTable, notes: Notes) -> StoredTargets:
    utterances, lengths = arrays.read_array(folder / "utterances").T
    counts = piece_counts(lengths)
    return StoredTargets(
        records=Records.open(folder),
        utterances=utterances,
        lengths=lengths,
        first_records=np.cumsum(counts) - counts,
        stride=table.stride,
        digest=notes["digest"],
        notes=tuple(notes["skipped"]),
    )


def store_targets(
    store: Store,
    table: TargetTable,
    read: Callable[[TargetTable], Iterable[tuple[str, FrameTargets]]],
    folder: Folder,
    meter: Meter = no_meter,
) -> StoredTargets:
    """Store the targets that `read` takes from the table, unless `folder` already holds them."""

    def make() -> Outputs:
        return _write(store, table, read(table), folder, meter)

    inputs = table_digest(table.name, read.__name__, store.digest, table.stride, table.output_dim, PIECE_ROWS)
    stage = Stage(folder, RECORDS, inputs)
    try:
        return _open(folder, table, stage.run(make))
    except (DamageError, KeyError):
        stage.forget()
        return _open(folder, table, stage.run(make))
