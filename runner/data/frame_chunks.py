"""Chunks with frame-level targets. In every pass, each frame has weight in exactly one chunk."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from components.objectives.base import Objective
from components.objectives.cross_entropy import CrossEntropy, Labels
from components.objectives.quadratic import DenseTargets, Quadratic
from components.rounding import ceil_div
from runner.data.chunks import ChunkSet, Cut, Group, Side
from runner.data.sampling import scramble
from runner.targets.frame_store import StoredTargets
from storage.errors import InputError


class FrameChunks(ChunkSet):
    """An utterance takes the width that wastes least. Its chunk boundaries move from pass to pass."""

    def __init__(
        self, targets: StoredTargets, widths: Sequence[int], seed: int, side: Side | None = None
    ) -> None:
        self.targets, self.widths, self.seed, self.side = targets, widths, seed, side
        self.stride, self.digest, self.notes = targets.stride, targets.digest, targets.notes
        frames = np.unique([ceil_div(width, self.stride) for width in widths])[::-1]
        choice = (-targets.lengths[:, None] % frames).argmin(axis=1)
        is_used = side.has(targets.utterances) if side else np.ones(len(choice), bool)
        self._members, self._firsts, groups = [], [], []
        for index in np.unique(choice[is_used]):
            self._members.append(members := np.flatnonzero(is_used & (choice == index)))
            self._firsts.append(np.cumsum([0, *ceil_div(targets.lengths[members], frames[index])]))
            groups.append(Group(int(frames[index]), int(self._firsts[-1][-1])))
        self.groups = tuple(groups)

    def utterances(self) -> np.ndarray:
        return self.targets.utterances

    def only(self, side: Side) -> "FrameChunks":
        return type(self)(self.targets, self.widths, self.seed, side)

    def ends(self, group: int) -> tuple[np.ndarray, np.ndarray]:
        is_edge = np.zeros(self.groups[group].count + 1, bool)
        is_edge[self._firsts[group]] = True
        return is_edge[:-1], is_edge[1:]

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
        parts = [self.targets.read(*at, frames) for at in zip(records.tolist(), starts.tolist(), strict=True)]
        supervision = self._supervision(parts, np.minimum(times, lengths - 1) - starts, weights[:, :, None])
        return Cut(self.targets.utterances[records], starts * self.stride, supervision, float(weights.sum()))

    @abstractmethod
    def _supervision(self, parts: list[Any], times: np.ndarray, weights: np.ndarray) -> Any:
        """From each chunk's targets, the rows `times`, which is (time, batch)."""


class LabelChunks(FrameChunks):
    def objective(self) -> Objective:
        return CrossEntropy()

    def _supervision(self, parts: list[Any], times: np.ndarray, weights: np.ndarray) -> Labels:
        width = 1 << (max(part.ids.shape[1] for part in parts) - 1).bit_length()  # few widths, few plans
        ids, shares = np.zeros((*times.shape, width), np.int32), np.zeros((*times.shape, width), np.float32)
        for index, part in enumerate(parts):
            rows, used = times[:, index], slice(part.ids.shape[1])
            ids[:, index, used] = part.ids[rows]
            shares[:, index, used] = 1 if part.values is None else part.values[rows]
        return Labels(ids, shares * weights)

    def frame_labels(self, supervision: Labels) -> Labels:
        return supervision


class DenseChunks(FrameChunks):
    def objective(self) -> Objective:
        return Quadratic()

    def _supervision(self, parts: list[Any], times: np.ndarray, weights: np.ndarray) -> DenseTargets:
        return DenseTargets(np.stack([part.values[times[:, i]] for i, part in enumerate(parts)], 1), weights)

    def frame_labels(self, supervision: DenseTargets) -> Labels:
        raise InputError(
            "LDA needs labels, and dense targets have none: give the fixed-affine-layer a matrix"
        )
