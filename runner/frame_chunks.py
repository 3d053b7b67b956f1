"""Chunks with frame-level targets. In every pass, each frame has weight in exactly one chunk."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from components.objectives.base import Objective
from components.objectives.cross_entropy import CrossEntropy, Labels
from components.objectives.quadratic import DenseTargets, Quadratic
from runner.chunks import ChunkSource, Cut, Group
from runner.sampling import scramble
from runner.targets import FrameTargets, Pairing, read_targets
from storage.errors import InputError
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
    dense: bool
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
    store: Store, source: str, folder: Folder, output_dim: int, stride: int, dense: bool, allow_commands: bool
) -> StoredTargets:
    pairing, digest = Pairing(source, stride), hashlib.sha256()
    utterances: list[int] = []
    lengths: list[int] = []
    seen, strangers = np.zeros(len(store), bool), 0

    def blobs() -> Iterator[bytes]:
        nonlocal strangers
        for key, targets in read_targets(source, output_dim, dense, allow_commands):
            if key not in store:
                strangers += 1
                continue
            if seen[utterance := store.index(key)]:
                raise InputError(f"{source}: the key {key} appears twice")
            seen[utterance] = True
            if pairing.fits(key, int(store.rows[utterance]), len(targets)):
                utterances.append(utterance)
                lengths.append(len(targets))
                kinds = _IDS * (targets.ids is not None) + _VALUES * (targets.values is not None)
                arrays = (np.array(kinds, "<i4"), targets.ids, targets.values)
                blob = b"".join(array.tobytes() for array in arrays if array is not None)
                digest.update(f"{utterance} ".encode() + blob)
                yield blob

    records = write_records(folder, blobs())
    notes = tuple(pairing.conclude(len(store), strangers))
    return StoredTargets(
        records, np.array(utterances), np.array(lengths), dense, stride, digest.hexdigest(), notes
    )


class FrameChunks(ChunkSource):
    """An utterance takes the width that wastes least. Its chunk boundaries move from pass to pass."""

    def __init__(self, targets: StoredTargets, widths: Sequence[int], seed: int) -> None:
        self.targets, self.seed = targets, seed
        self.stride, self.digest, self.notes = targets.stride, targets.digest, targets.notes
        frames = np.unique([-(-width // self.stride) for width in widths])[::-1]
        choice = (-targets.lengths[:, None] % frames).argmin(axis=1)
        self._members, self._firsts, groups = [], [], []
        for index in np.unique(choice):
            self._members.append(members := np.flatnonzero(choice == index))
            self._firsts.append(np.cumsum([0, *-(-targets.lengths[members] // frames[index])]))
            groups.append(Group(int(frames[index]), int(self._firsts[-1][-1])))
        self.groups = tuple(groups)

    def objective(self) -> Objective:
        return Quadratic() if self.targets.dense else CrossEntropy()

    def cut(self, group: int, chunks: np.ndarray, live: np.ndarray, pass_number: int) -> Cut:
        frames, firsts = self.groups[group].frames, self._firsts[group]
        members = np.searchsorted(firsts, chunks, side="right") - 1
        records = self._members[group][members]
        lengths = self.targets.lengths[records]
        luck = (scramble(records, self.seed << 32 | pass_number) >> 1).astype(np.int64)
        owned = (chunks - firsts[members]) * frames - luck % (-lengths % frames + 1)
        # A chunk at an utterance's edge slides inward, so that batch-norm sees speech and not padding.
        starts = np.clip(owned, 0, np.maximum(lengths - frames, 0))
        times = starts + np.arange(frames)[:, None]
        weights = (live & (times >= owned) & (times < np.minimum(owned + frames, lengths))).astype(np.float32)
        parts = [self.targets.read(record) for record in records.tolist()]
        supervision = self._supervision(parts, np.minimum(times, lengths - 1), weights[:, :, None])
        return Cut(self.targets.utterances[records], starts * self.stride, supervision, float(weights.sum()))

    def _supervision(self, parts: list[Any], times: np.ndarray, weights: np.ndarray) -> Labels | DenseTargets:
        if self.targets.dense:
            return DenseTargets(
                np.stack([part.values[times[:, i]] for i, part in enumerate(parts)], 1), weights
            )
        width = 1 << (max(part.ids.shape[1] for part in parts) - 1).bit_length()  # few widths, few plans
        ids, shares = np.zeros((*times.shape, width), np.int32), np.zeros((*times.shape, width), np.float32)
        for index, part in enumerate(parts):
            rows, used = times[:, index], slice(part.ids.shape[1])
            ids[:, index, used] = part.ids[rows]
            shares[:, index, used] = 1 if part.values is None else part.values[rows]
        return Labels(ids, shares * weights)

    def frame_labels(self, supervision: Any) -> Labels:
        if self.targets.dense:
            raise InputError(
                "LDA needs labels, and dense targets have none: give the fixed-affine-layer a matrix"
            )
        return supervision
