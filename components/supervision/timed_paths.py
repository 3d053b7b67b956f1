"""The pdf sequences that a lattice allows: its phones, each within a tolerance of the times it has there."""

from dataclasses import dataclass

import numba
import numpy as np

from components.backends.cpu.cache import cached
from components.fst.files import Fst
from components.hmm.expansion import Hmms
from components.supervision.lattice_options import Tolerance
from components.supervision.phone_lattice import PhoneLattice
from components.supervision.unrolling import Unrolled, unroll_within

_kernel = cached(numba.njit(nogil=True))


@_kernel
def _allowed(spans: np.ndarray, frames: int, left: int, right: int, subsampling: int) -> np.ndarray:
    """For each output frame and phone."""
    allowed = np.zeros(((frames - 1) // subsampling + 1, spans[:, 0].max() + 1), np.bool_)
    for phone, start, end in spans:
        start, end = max(start - left, 0), min(end + right, frames)
        for time in range((start - 1) // subsampling + 1, (end - 1) // subsampling + 1):
            allowed[time, phone] = True
    return allowed


@_kernel
def _excerpt(
    paths: Unrolled, graph: np.ndarray, loop_labels: np.ndarray, first: int, frames: int, constrained: bool
) -> tuple[np.ndarray, np.ndarray]:
    """`graph` has rows of sources, targets and labels, and so has the result. Returns the final costs too."""
    times, sources, targets, origins = paths
    start, stop = np.searchsorted(times, first), np.searchsorted(times, first + frames)
    opening, states = sources[np.searchsorted(times, first + 1) - 1], 0
    arcs, count = np.empty((3, 2 * (stop - start)), np.int32), 0
    is_entered = np.zeros(stop - start + 1, np.bool_)
    for arc in range(start, stop):
        source, target, origin = max(sources[arc] - opening, 0), targets[arc] - opening, origins[arc]
        only_lasts = not constrained and source > 0 and graph[0, origin] == graph[1, origin]
        arcs[0, count], arcs[1, count], arcs[2, count] = source, target, 0 if only_lasts else graph[2, origin]
        count, states, loop = count + 1, max(states, target + 1), loop_labels[graph[1, origin]]
        if not constrained and loop and not is_entered[target]:
            arcs[0, count], arcs[1, count], arcs[2, count] = target, target, loop
            count, is_entered[target] = count + 1, True
    finals = np.zeros(states, np.float32)
    finals[: sources[stop - 1] - opening + 1] = np.inf
    return arcs[:, :count], finals


@dataclass(frozen=True)
class TimedPaths:
    unrolled: Unrolled
    graph: np.ndarray
    loop_labels: np.ndarray

    @classmethod
    def of(cls, lattice: PhoneLattice, hmms: Hmms, tolerance: Tolerance) -> "TimedPaths | None":
        """None if the utterance has more phones than its frames can hold."""
        graph, phones, loop_labels, _ = hmms.expand(lattice.graph)
        allowed = _allowed(
            lattice.spans, lattice.frames, tolerance.left, tolerance.right, tolerance.subsampling
        )
        unrolled = unroll_within(graph, phones, allowed)
        return (
            cls(unrolled, np.array([graph.sources, graph.targets, graph.labels]), loop_labels)
            if unrolled
            else None
        )

    def excerpt(self, first: int, frames: int, constrained: bool) -> Fst:
        """These frames alone, entered and left at any state. Its arcs have no weights and no order.

        Unconstrained, it keeps the sequences of HMM states and forgets how long each lasts.
        """
        arcs, finals = _excerpt(self.unrolled, self.graph, self.loop_labels, first, frames, constrained)
        return Fst(0, finals, arcs[0], arcs[1], arcs[2], np.zeros(arcs.shape[1], np.float32))
