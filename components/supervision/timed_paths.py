"""The pdf sequences that a lattice allows: its phones, each within a tolerance of the times it has there."""

from typing import NamedTuple

import numpy as np

from components.fst.fst import EPSILON, Fst
from components.fst.jit import kernel
from components.hmm.expansion import expand_acceptor
from components.hmm.hmms import Hmms
from components.supervision.lattice_options import Tolerance
from components.supervision.phone_lattice import PhoneLattice
from components.supervision.unrolling import Unrolled, unroll_within


@kernel
def _allowed_phones(spans: np.ndarray, frames: int, left: int, right: int, subsampling: int) -> np.ndarray:
    """Tabulate whether each phone may lie on each output frame."""
    allowed = np.zeros(((frames - 1) // subsampling + 1, spans[:, 0].max() + 1), np.bool_)
    for phone, start, end in spans:
        earliest = max(start - left, 0)
        latest_end = min(end + right, frames)
        for time in range((earliest - 1) // subsampling + 1, (latest_end - 1) // subsampling + 1):
            allowed[time, phone] = True
    return allowed


class TimedPaths(NamedTuple):
    """An utterance's paths, laid out frame by frame. All but the first have an element for each HMM arc."""

    unrolled: Unrolled
    labels: np.ndarray  # pdf + 1
    is_self_loop: np.ndarray
    next_loop_labels: np.ndarray  # that of the self-loop where the arc leads, or 0 if there is none

    @classmethod
    def of(cls, lattice: PhoneLattice, hmms: Hmms, tolerance: Tolerance) -> "TimedPaths | None":
        """Returns None if the utterance has more phones than its frames can hold."""
        model = hmms.model
        graph, entering_ids = expand_acceptor(lattice.graph, hmms)
        allowed = _allowed_phones(
            lattice.spans, lattice.frames, tolerance.left, tolerance.right, tolerance.subsampling
        )
        unrolled = unroll_within(graph, model.phone_of_id[entering_ids], allowed)
        if not unrolled:
            return None
        return cls(
            unrolled=unrolled,
            labels=model.pdf_of_id[graph.labels] + 1,
            is_self_loop=model.is_self_loop[graph.labels],
            next_loop_labels=model.pdf_of_id[model.loop_of_id[graph.labels]] + 1,
        )

    def chunk(self, first_frame: int, frames: int, constrained: bool) -> Fst:
        """Cut out these frames, as an acceptor with no weights that may be entered and left at any state.

        Unless `constrained`, it keeps the sequences of HMM states, and forgets how long each lasts.
        """
        arcs, finals = _chunk_arcs(self, first_frame, frames, constrained)
        sources, targets, labels = arcs
        return Fst.acceptor(0, finals, sources, targets, labels, np.zeros(len(labels), np.float32))


@kernel
def _chunk_arcs(paths: TimedPaths, first_frame: int, frames: int, constrained: bool) -> tuple:
    """Return a chunk's sources, targets and labels as three rows, and its final costs."""
    times, sources, targets, hmm_arcs = paths.unrolled
    first_arc = np.searchsorted(times, first_frame)
    stop_arc = np.searchsorted(times, first_frame + frames)
    offset = sources[np.searchsorted(times, first_frame + 1) - 1]  # all the first frame's states become 0
    arcs = np.empty((3, 2 * (stop_arc - first_arc)), np.int32)
    has_loop = np.zeros(stop_arc - first_arc + 1, np.bool_)
    arc_count = 0
    state_count = 0
    for arc in range(first_arc, stop_arc):
        hmm_arc = hmm_arcs[arc]
        source = max(sources[arc] - offset, 0)
        target = targets[arc] - offset
        state_count = max(state_count, target + 1)
        # Unconstrained, an arc that only passes time becomes an epsilon, and each state gets a real loop.
        only_passes_time = not constrained and source > 0 and paths.is_self_loop[hmm_arc]
        arcs[0, arc_count] = source
        arcs[1, arc_count] = target
        arcs[2, arc_count] = EPSILON if only_passes_time else paths.labels[hmm_arc]
        arc_count += 1
        if not constrained and paths.next_loop_labels[hmm_arc] and not has_loop[target]:
            arcs[0, arc_count] = target
            arcs[1, arc_count] = target
            arcs[2, arc_count] = paths.next_loop_labels[hmm_arc]
            arc_count += 1
            has_loop[target] = True
    finals = np.zeros(state_count, np.float32)
    finals[: sources[stop_arc - 1] - offset + 1] = np.inf
    return arcs[:, :arc_count], finals
