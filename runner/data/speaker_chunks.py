"""Chunks with one label each. Speakers take turns, whatever their share of the speech."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from components.network.embedding import Lengths
from components.objectives.base import Objective
from components.objectives.cross_entropy import CrossEntropy, Labels
from components.rounding import ceil_div, round_up
from runner.data.chunks import ChunkSet, Cut, Group, Side
from runner.data.sampling import scramble


class _Choices(NamedTuple):
    """The utterances that are long enough for one length, speaker by speaker."""

    utterances: np.ndarray
    firsts: np.ndarray
    counts: np.ndarray


class SpeakerChunks(ChunkSet):
    """A pass draws about as many frames as the corpus has. Each pass draws other utterances and places."""

    def __init__(
        self,
        rows: np.ndarray,
        labels: np.ndarray,
        lengths: Sequence[int],
        limits: Lengths,
        seed: int,
        side: Side | None = None,
    ) -> None:
        """`rows` and `labels` have an entry for each utterance of the store."""
        self.rows, self.labels, self.lengths, self.limits = rows.astype(np.int64), labels, lengths, limits
        self.seed, self.side, self.digest = seed, side, hashlib.sha256(labels.tobytes()).hexdigest()

    def __reduce__(self) -> tuple:
        return SpeakerChunks, (self.rows, self.labels, self.lengths, self.limits, self.seed, self.side)

    def objective(self) -> Objective:
        return CrossEntropy()

    def utterances(self) -> np.ndarray:
        return np.flatnonzero(self.rows)

    def only(self, side: Side) -> "SpeakerChunks":
        return SpeakerChunks(self.rows, self.labels, self.lengths, self.limits, self.seed, side)

    @cached_property
    def _used(self) -> np.ndarray:
        used = self.utterances()[self.side.has(self.utterances())] if self.side else self.utterances()
        return used[np.argsort(self.labels[used], kind="stable")]

    @cached_property
    def _choices(self) -> list[_Choices]:
        """If no utterance is long enough, the longest are padded."""
        rows, choices = self.rows[self._used], []
        for length in self.lengths:
            enough = self._used[rows >= min(length, rows.max())]
            choices.append(_Choices(enough, *np.unique(self.labels[enough], True, False, True)[1:]))
        return choices

    @cached_property
    def groups(self) -> tuple[Group, ...]:  # type: ignore[override]
        count = ceil_div(int(self.rows[self._used].sum()), sum(self.lengths))
        return tuple(
            Group(length, round_up(count, len(own.firsts)))
            for length, own in zip(self.lengths, self._choices, strict=True)
        )

    def ends(self, group: int) -> tuple[np.ndarray, np.ndarray]:
        return (inside := np.zeros(self.groups[group].count, bool)), inside

    def shape(self, group: int, extra: tuple[int, int]) -> tuple[int, tuple[int, int]]:
        return 1, self.limits.extra_context(self.lengths[group])

    def cut(self, group: int, chunks: np.ndarray, live: np.ndarray, pass_number: int) -> Cut:
        own, speakers = self._choices[group], chunks % len(self._choices[group].firsts)
        luck = scramble(chunks * len(self.lengths) + group, self.seed << 32 | pass_number)
        which, where = (luck >> 32).astype(np.int64), (luck & 0xFFFFFFFF).astype(np.int64)
        utterances = own.utterances[own.firsts[speakers] + which % own.counts[speakers]]
        starts = where % np.maximum(self.rows[utterances] - self.lengths[group] + 1, 1)
        labels = Labels(self.labels[utterances].reshape(1, -1, 1), live.astype(np.float32).reshape(1, -1, 1))
        return Cut(utterances, starts + self.limits.context[0], labels, float(live.sum()))

    def frame_labels(self, supervision: Labels) -> Labels:
        return supervision
