"""The pdf sequences that a lattice allows: its phones, each within a tolerance of the times it has there."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from components.hmm.expansion import Expansion, Hmms
from components.hmm.fst import Fst
from components.hmm.phones import PhoneLattice
from components.hmm.unrolling import Unrolled, unroll_within
from components.rounding import ceil_div
from storage.errors import require


@dataclass(frozen=True)
class Tolerance:
    """In the lattice's frames."""

    left: int = 5
    right: int = 5
    subsampling: int = 3  # the lattice's frames for each output frame

    def __post_init__(self) -> None:
        require(
            self.left + self.right + 1 >= self.subsampling,
            f"tolerances of {self.left} and {self.right} frames are too small for a subsampling factor of"
            f" {self.subsampling}: a short phone could get no frame",
        )


@dataclass(frozen=True)
class TimedPaths:
    expansion: Expansion
    unrolled: Unrolled

    @classmethod
    def of(cls, lattice: PhoneLattice, hmms: Hmms, tolerance: Tolerance) -> "TimedPaths | None":
        """None if the utterance has more phones than its frames can hold."""
        expansion, factor = hmms.expand(lattice.graph), tolerance.subsampling
        phones, starts, ends = lattice.spans.T
        present, columns = np.unique(phones, return_inverse=True)
        changes = np.zeros((ceil_div(lattice.frames, factor) + 1, len(present)), np.int32)
        for edges, step in ((starts - tolerance.left, 1), (ends + tolerance.right, -1)):
            np.add.at(changes, (-(-np.clip(edges, 0, lattice.frames) // factor), columns), step)
        kinds = np.searchsorted(present, expansion.phones).astype(np.int32)
        unrolled = unroll_within(expansion.graph, kinds, np.cumsum(changes[:-1], axis=0) > 0)
        return cls(expansion, unrolled) if unrolled else None

    def excerpt(self, first: int, frames: int, constrained: bool) -> Fst:
        """These frames alone, entered and left at any state. It has no weights, and is not deterministic.

        Unconstrained, it keeps the sequences of HMM states and forgets how long each lasts.
        """
        start, stop = (bisect_left(self.unrolled.times, time) for time in (first, first + frames))
        times, sources, targets, origins = (column[start:stop] for column in self.unrolled)
        graph, opening = self.expansion.graph, sources[times == first][-1]
        sources, targets, labels = np.maximum(sources - opening, 0), targets - opening, graph.labels[origins]
        finals = np.where(np.arange(targets.max() + 1) > sources[-1], 0, np.inf)
        if not constrained:
            originals = graph.targets[origins]
            labels = np.where((graph.sources[origins] == originals) & (times > first), 0, labels)
            loop_labels = np.zeros(len(finals), np.int32)
            loop_labels[targets] = self.expansion.loop_labels[originals]
            looping = np.flatnonzero(loop_labels)
            order = np.argsort(sources := np.append(sources, looping), kind="stable")
            sources, targets = sources[order], np.append(targets, looping)[order]
            labels = np.append(labels, loop_labels[looping])[order]
        return Fst(0, finals, sources, targets, labels, np.zeros(len(labels), np.float32))
