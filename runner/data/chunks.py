"""What the trainer needs to know of supervision, whatever the objective: chunks that can be cut by number."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from components.objectives.base import Objective
from components.objectives.cross_entropy import Labels
from components.rounding import ceil_div


@dataclass(frozen=True)
class Group:
    """The chunks of one width, numbered from 0. A minibatch is drawn from one group."""

    frames: int  # of output
    count: int
    counted_frames: int | None = None  # if given, a minibatch has the frames of so many chunks of this width

    def minibatch_size(self, size: int) -> int:
        if not self.counted_frames:
            return size
        wanted = max(1, round(size * self.counted_frames / self.frames))
        return ceil_div(self.count, ceil_div(self.count, wanted))  # so that the last one is nearly full


@dataclass(frozen=True)
class Cut:
    """One minibatch of chunks."""

    utterances: np.ndarray  # their numbers in the feature store
    starts: np.ndarray  # the input row of each chunk's first output; it may lie outside the utterance
    supervision: Any  # as the objective takes it
    l2_count: float


@dataclass(frozen=True)
class Side:
    """The utterances that are held out, or all the others."""

    held_out: np.ndarray  # their numbers in the feature store
    is_held_out: bool

    def has(self, utterances: np.ndarray) -> np.ndarray:
        return np.isin(utterances, self.held_out) == self.is_held_out


class ChunkSet(ABC):
    """It travels to the workers, so it pickles small, and opens the files beside the run when first used."""

    groups: tuple[Group, ...]
    stride: int = 1  # input frames for each output frame
    passes_per_epoch: int = 1
    side: Side | None = None  # None for all the utterances
    digest: str  # of the supervision, for refusing to resume on other data
    notes: tuple[str, ...] = ()  # for the user: what was skipped or dropped, and why

    @abstractmethod
    def objective(self) -> Objective: ...

    @abstractmethod
    def utterances(self) -> np.ndarray:
        """The numbers of those that have supervision, on either side."""

    @abstractmethod
    def only(self, side: Side) -> "ChunkSet": ...

    @abstractmethod
    def ends(self, group: int) -> tuple[np.ndarray, np.ndarray]:
        """For each chunk, whether it is the first of its utterance, and whether it is the last."""

    def shape(self, group: int, extra: tuple[int, int]) -> tuple[int, tuple[int, int]]:
        """A minibatch's output frames and extra context."""
        return self.groups[group].frames, extra

    @abstractmethod
    def cut(self, group: int, chunks: np.ndarray, live: np.ndarray, pass_number: int) -> Cut:
        """Chunks that are not `live` only fill the minibatch up, and must get no weight.

        It runs on the thread that prepares batches, and depends on its arguments alone.
        """

    @abstractmethod
    def frame_labels(self, supervision: Any) -> Labels:
        """A minibatch's supervision as frame posteriors, for estimating LDA."""
