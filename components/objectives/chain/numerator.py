"""Numerator graphs: the pdf sequences that a chunk's transcript allows, and minibatches of them."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from components.backends.chain_arguments import FRAME, PDF, SOURCE, TARGET, Numerators
from components.formats.supervision import Supervision
from components.fst.algorithms import distances_from_start
from components.fst.fst import Fst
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
        """Lay out Kaldi's supervision, and check that all its paths have its length."""
        fst = supervision.fst
        frames = supervision.frames
        require(
            ((fst.labels > 0) & (fst.labels <= supervision.pdf_count)).all(),
            f"the supervision's labels must lie between 1 and its {supervision.pdf_count} pdfs",
        )
        if supervision.has_loops:
            if trellis := cls.unrolled(fst, frames, supervision.weight):
                return trellis
            raise InputError(f"no path of the supervision has its {frames} frames")
        sources = fst.sources()
        times = distances_from_start(fst)
        start_times = times[sources]
        end_times = times[fst.targets]
        is_reached = start_times >= 0
        require(
            (end_times == start_times + 1)[is_reached].all() and times.max() == frames,
            f"not every path of the supervision has its {frames} frames",
        )
        costs = fst.costs + np.where(end_times == frames, fst.finals[fst.targets], 0)
        kept = np.flatnonzero(is_reached & np.isfinite(costs))
        inner_states = np.flatnonzero((times >= 0) & (times < frames))
        arcs_out = np.bincount(sources[kept], minlength=fst.state_count)
        arcs_in = np.bincount(fst.targets[kept], minlength=fst.state_count)
        require(
            arcs_out[inner_states].all() and arcs_in[inner_states[inner_states != fst.start]].all(),
            "the supervision has a state that is on no path from start to end",
        )
        new_numbers = np.full(fst.state_count, len(inner_states))  # the final states all become the last
        new_numbers[inner_states[np.argsort(times[inner_states], kind="stable")]] = np.arange(
            len(inner_states)
        )
        kept = kept[np.argsort(new_numbers[sources[kept]], kind="stable")]
        arcs = np.stack([start_times, new_numbers[sources], new_numbers[fst.targets], fst.labels - 1], axis=1)
        return cls(arcs[kept].astype(np.int32), costs[kept].astype(np.float32), supervision.weight)

    @classmethod
    def unrolled(cls, fst: Fst, frames: int, weight: float) -> "Trellis | None":
        """Lay out the paths of this length through a graph with loops. Returns None if it has none."""
        from components.supervision.unrolling import unroll_trellis  # Numba is slow to import

        arcs, costs = unroll_trellis(fst, frames)
        return cls(arcs, costs, weight) if len(arcs) else None

    def chunk(self, first_frame: int, frames: int) -> Fst:
        """Cut out these frames, as an acceptor that may be entered and left at any state."""
        # np.searchsorted would copy the whole column, for each chunk of a long utterance.
        start = bisect_left(self.arcs[:, FRAME], first_frame)
        stop = bisect_left(self.arcs[:, FRAME], first_frame + frames)
        arcs = self.arcs[start:stop]
        offset = arcs[arcs[:, FRAME] == first_frame, SOURCE].max()  # all the first frame's states become 0
        final = arcs[-1, SOURCE] + 1 - offset
        sources, targets = np.clip(arcs[:, [SOURCE, TARGET]].T - offset, 0, final)
        finals = np.append(np.full(final, np.inf), 0)
        return Fst.acceptor(0, finals, sources, targets, arcs[:, PDF] + 1, self.costs[start:stop])


def merge_numerators(
    trellises: Sequence[Trellis | None], frames: int, derivative_weights: np.ndarray | None = None
) -> Numerators:
    """Join the trellises of a minibatch. A short one is padded to `frames`, and None is an empty place."""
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
        sequence_arcs = np.ascontiguousarray(trellis.arcs, np.int32) if trellis else arcs[:0]
        append_trellis(arcs, arc_count, sequence_arcs, first_arcs[index])
        arc_count += len(sequence_arcs)
    is_inside = np.arange(frames)[:, None] < lengths
    scales = np.where(is_inside, 1 if derivative_weights is None else derivative_weights, 0).astype(
        np.float32
    )
    return Numerators(arcs, costs, first_arcs, lengths, weights, scales)
