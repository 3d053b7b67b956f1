"""Numerator graphs: the pdf sequences that a chunk's transcript allows, and minibatches of them."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from components.backends.chain_arguments import FRAME, PDF, SOURCE, TARGET, Numerators
from components.formats.supervision import Supervision
from components.fst.files import Fst
from storage.errors import InputError, require


@dataclass(frozen=True)
class Trellis:
    """A graph in which every arc takes one frame.

    States are numbered in time order, from the start to the one final state. Arcs are sorted by source.
    """

    arcs: np.ndarray  # int32 (arcs, 4)
    costs: np.ndarray  # float32
    weight: float = 1.0

    @property
    def frames(self) -> int:
        return int(self.arcs[-1, FRAME]) + 1

    @classmethod
    def from_supervision(cls, supervision: Supervision) -> "Trellis":
        fst, frames = supervision.fst, supervision.frames
        require(
            ((fst.labels > 0) & (fst.labels <= supervision.pdf_count)).all(),
            f"the supervision's labels must lie between 1 and its {supervision.pdf_count} pdfs",
        )
        if supervision.has_loops:
            if trellis := cls.unrolled(fst, frames, supervision.weight):
                return trellis
            raise InputError(f"no path of the supervision has its {frames} frames")
        times = fst.distances()
        starts, ends = times[fst.sources], times[fst.targets]
        require(
            (ends == starts + 1)[starts >= 0].all() and times.max() == frames,
            f"not every path of the supervision has its {frames} frames",
        )
        costs = fst.costs + np.where(ends == frames, fst.finals[fst.targets], 0)
        kept = np.flatnonzero((starts >= 0) & np.isfinite(costs))
        inner = np.flatnonzero((times >= 0) & (times < frames))
        leaving, entering = (np.bincount(a[kept], minlength=len(times)) for a in (fst.sources, fst.targets))
        require(
            leaving[inner].all() and entering[inner[inner != fst.start]].all(),
            "the supervision has a state that is on no path from start to end",
        )
        numbers = np.full(len(times), len(inner))
        numbers[inner[np.argsort(times[inner], kind="stable")]] = np.arange(len(inner))
        kept = kept[np.argsort(numbers[fst.sources[kept]], kind="stable")]
        arcs = np.stack([starts, numbers[fst.sources], numbers[fst.targets], fst.labels - 1], axis=1)
        return cls(arcs[kept].astype(np.int32), costs[kept].astype(np.float32), supervision.weight)

    @classmethod
    def unrolled(cls, fst: Fst, frames: int, weight: float) -> "Trellis | None":
        """The paths of this length through a graph with loops. None if it has none."""
        from components.supervision.unrolling import unroll_trellis  # Numba is slow to import

        arcs, costs = unroll_trellis(fst, frames)
        return cls(arcs, costs, weight) if len(arcs) else None

    def excerpt(self, first: int, frames: int) -> Fst:
        """These frames alone, entered and left at any state. It is not deterministic."""
        # np.searchsorted would copy the whole column, for each chunk of a long utterance.
        start, stop = (bisect_left(self.arcs[:, FRAME], time) for time in (first, first + frames))
        arcs = self.arcs[start:stop]
        opening = arcs[arcs[:, FRAME] == first, SOURCE].max()
        final = arcs[-1, SOURCE] + 1 - opening
        sources, targets = np.clip(arcs[:, [SOURCE, TARGET]].T - opening, 0, final)
        finals = np.append(np.full(final, np.inf), 0)
        return Fst(0, finals, sources, targets, arcs[:, PDF] + 1, self.costs[start:stop])


def merge_numerators(
    trellises: Sequence[Trellis | None], frames: int, derivative_weights: np.ndarray | None = None
) -> Numerators:
    from components.supervision.unrolling import append_trellis

    lengths = np.array([trellis.frames if trellis else 0 for trellis in trellises], np.int32)
    weights = np.array([trellis.weight if trellis else 0 for trellis in trellises], np.float32)
    if lengths.max() > frames:
        raise ValueError(f"a sequence of {lengths.max()} frames does not fit in {frames}")
    costs = np.concatenate([np.zeros(0, np.float32), *(trellis.costs for trellis in trellises if trellis)])
    arcs = np.empty((len(costs), 4), np.int32)
    first_arcs = np.empty((len(trellises), frames + 1), np.int32)
    arc_count = 0
    for index, trellis in enumerate(trellises):
        own = np.ascontiguousarray(trellis.arcs, np.int32) if trellis else arcs[:0]
        append_trellis(arcs, arc_count, own, first_arcs[index])
        arc_count += len(own)
    live = np.arange(frames)[:, None] < lengths
    scales = np.where(live, 1 if derivative_weights is None else derivative_weights, 0).astype(np.float32)
    return Numerators(arcs, costs, first_arcs, lengths, weights, scales)
