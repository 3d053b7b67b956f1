"""Frame-level targets as records beside the run, so that workers read them by number."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from runner.jobs.frame_targets import FRAME_LENGTHS, FrameTargets
from runner.jobs.matching import Matcher, TargetTable
from storage.io.folder import Folder
from storage.store.reader import Store
from storage.store.shards import Records, write_records

_IDS, _VALUES = 1, 2  # bits of a record's first word: the arrays that follow


@dataclass(frozen=True)
class StoredTargets:
    """One record an utterance, beside the run. They are written again whenever the run starts."""

    records: Records
    utterances: np.ndarray  # each record's number in the feature store
    lengths: np.ndarray
    stride: int
    digest: str
    notes: tuple[str, ...]

    def read(self, record: int) -> FrameTargets:
        words = np.frombuffer(self.records.blob(record), "<i4")
        arrays = words[1:].reshape(int(words[0]).bit_count(), self.lengths[record], -1)
        return FrameTargets(
            arrays[0] if words[0] & _IDS else None, arrays[-1].view("<f4") if words[0] & _VALUES else None
        )


def store_targets(
    store: Store, table: TargetTable, targets: Iterable[tuple[str, FrameTargets]], folder: Folder
) -> StoredTargets:
    """`targets` is what `table` holds."""
    matcher, digest = Matcher(table, FRAME_LENGTHS), hashlib.sha256()
    utterances: list[int] = []
    lengths: list[int] = []

    def blobs() -> Iterator[bytes]:
        for _, utterance, own in matcher.with_store(store, targets):
            utterances.append(utterance)
            lengths.append(own.frames)
            kinds = _IDS * (own.ids is not None) + _VALUES * (own.values is not None)
            arrays = (np.array(kinds, "<i4"), own.ids, own.values)
            blob = b"".join(array.tobytes() for array in arrays if array is not None)
            digest.update(f"{utterance} ".encode() + blob)
            yield blob

    records = write_records(folder, blobs())
    notes = tuple(matcher.conclude())
    return StoredTargets(
        records, np.array(utterances), np.array(lengths), table.stride, digest.hexdigest(), notes
    )
