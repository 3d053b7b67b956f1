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
    """Chunks of utterances that have a target for each frame.

    An utterance takes the width that wastes least. Its chunk boundaries move from pass to pass.
    """

    def __init__(
        self, targets: StoredTargets, widths: Sequence[int], seed: int, side: Side | None = None
    ) -> None:
        self.targets = targets
        self.widths = widths
        self.seed = seed
        self.side = side
        self.stride = targets.stride
        self.digest = targets.digest
        self.notes = targets.notes
        output_widths = np.unique([ceil_div(width, self.stride) for width in widths])[::-1]
        wasted_frames = -targets.lengths[:, None] % output_widths
        choice = wasted_frames.argmin(axis=1)
        is_used = side.has(targets.utterances) if side else np.ones(len(choice), bool)
        self._members = []  # for each group, its utterances' records
        self._firsts = []  # for each group, the number of each member's first chunk, and then the total
        groups = []
        for index in np.unique(choice[is_used]):
            members = np.flatnonzero(is_used & (choice == index))
            firsts = np.cumsum([0, *ceil_div(targets.lengths[members], output_widths[index])])
            self._members.append(members)
            self._firsts.append(firsts)
            groups.append(Group(int(output_widths[index]), int(firsts[-1])))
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
        frames = self.groups[group].frames
        firsts = self._firsts[group]
        members = np.searchsorted(firsts, chunks, side="right") - 1
        records = self._members[group][members]
        lengths = self.targets.lengths[records]
        # An utterance's chunks cover a little more than it has. Each pass shifts them within that slack.
        random_bits = (scramble(records, self.seed << 32 | pass_number) >> 1).astype(np.int64)
        shifts = random_bits % (-lengths % frames + 1)
        weighted_from = (chunks - firsts[members]) * frames - shifts
        weighted_to = np.minimum(weighted_from + frames, lengths)
        # A chunk at an utterance's edge slides inward, so that batch-norm sees speech and not padding.
        starts = np.clip(weighted_from, 0, np.maximum(lengths - frames, 0))
        times = starts + np.arange(frames)[:, None]
        weights = (live & (times >= weighted_from) & (times < weighted_to)).astype(np.float32)
        parts = [
            self.targets.read(record, start, frames)
            for record, start in zip(records.tolist(), starts.tolist(), strict=True)
        ]
        supervision = self._supervision(parts, np.minimum(times, lengths - 1) - starts, weights[:, :, None])
        return Cut(self.targets.utterances[records], starts * self.stride, supervision, float(weights.sum()))

    @abstractmethod
    def _supervision(self, parts: list[Any], times: np.ndarray, weights: np.ndarray) -> Any:
        """Return the minibatch's supervision: the rows `times`, (time, batch), of each chunk's targets."""


class LabelChunks(FrameChunks):
    """Chunks with pdf ids or posteriors, for cross-entropy."""

    def objective(self) -> Objective:
        return CrossEntropy()

    def _supervision(self, parts: list[Any], times: np.ndarray, weights: np.ndarray) -> Labels:
        width = 1 << (max(part.ids.shape[1] for part in parts) - 1).bit_length()  # few widths, few plans
        ids = np.zeros((*times.shape, width), np.int32)
        shares = np.zeros((*times.shape, width), np.float32)
        for index, part in enumerate(parts):
            rows = times[:, index]
            used = slice(part.ids.shape[1])
            ids[:, index, used] = part.ids[rows]
            shares[:, index, used] = 1 if part.values is None else part.values[rows]
        return Labels(ids, shares * weights)

    def frame_labels(self, supervision: Labels) -> Labels:
        return supervision


class DenseChunks(FrameChunks):
    """Chunks with a target vector for each frame, for the quadratic objective."""

    def objective(self) -> Objective:
        return Quadratic()

    def _supervision(self, parts: list[Any], times: np.ndarray, weights: np.ndarray) -> DenseTargets:
        return DenseTargets(np.stack([part.values[times[:, i]] for i, part in enumerate(parts)], 1), weights)

    def frame_labels(self, supervision: DenseTargets) -> Labels:
        raise InputError(
            "LDA needs labels, and dense targets have none: give the fixed-affine-layer a matrix"
        )
