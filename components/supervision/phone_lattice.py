"""Finding the phones in alignments and lattices.

Kaldi's decoders put a state's self-loops after the transition that leaves it. So a phone starts at a
transition out of its first state.
"""

from dataclasses import dataclass

import numba
import numpy as np

from components.backends.cpu.cache import cached
from components.fst.files import Fst
from components.fst.intersection import intersect, subsets
from components.hmm.transition_model import TransitionModel
from components.supervision.lattice import Lattice
from storage.errors import InputError, require

_kernel = cached(numba.njit(nogil=True))
# The columns of a table of transition ids. Between phones, a transition leaves and reaches the place 0.
_ROW, _IS_LOOP, _LEAVES, _REACHES = range(4)
_MAX_PHONE_STATES = 1 << 20


@dataclass(frozen=True)
class PhoneLattice:
    graph: Fst  # deterministic, with no weights
    spans: np.ndarray  # rows of phone, first frame, and the frame after its last
    frames: int


@_kernel
def _first_stray(table: np.ndarray, ids: np.ndarray, first_ids: np.ndarray) -> int:
    """The place of the first id that cannot follow the one before it in its run, or -1."""
    for run in range(len(first_ids) - 1):
        row = place = -1
        for at in range(first_ids[run], first_ids[run + 1]):
            if not 0 < ids[at] < len(table):
                return at
            own = table[ids[at]]
            if (0 <= row != own[_ROW]) if own[_IS_LOOP] else (0 <= place != own[_LEAVES]):
                return at
            row, place = own[_ROW], place if own[_IS_LOOP] else own[_REACHES]
    return -1


@_kernel
def _phone_arcs(
    opened: np.ndarray, sources: np.ndarray, targets: np.ndarray, first_ids: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """`opened` has the phone that each id starts, or 0. Returns arcs, spans, and when the first phone starts.

    Each phone gets an arc that leaves a new state. A lattice's arc leads to the first of them with label 0.
    """
    phones = np.count_nonzero(opened)
    arcs, spans = np.empty((3, phones + len(sources)), np.int32), np.empty((phones, 3), np.int32)
    next_starts = np.zeros(len(times), np.int32)  # for each state, the latest that the next phone may start
    next_starts[-1], phone = times[-1], 0
    for arc in range(len(sources) - 1, -1, -1):
        target, end = targets[arc], next_starts[targets[arc]]
        for at in range(first_ids[arc + 1] - 1, first_ids[arc] - 1, -1):
            if opened[at]:
                start = times[sources[arc]] + at - first_ids[arc]
                arcs[0, phone], arcs[1, phone], arcs[2, phone] = len(times) + phone, target, opened[at]
                spans[phone, 0], spans[phone, 1], spans[phone, 2] = opened[at], start, end
                target, end, phone = len(times) + phone, start, phone + 1
        arcs[0, phones + arc], arcs[1, phones + arc], arcs[2, phones + arc] = sources[arc], target, 0
        next_starts[sources[arc]] = max(next_starts[sources[arc]], end)
    return arcs, spans, next_starts[0]


class PhoneFinder:
    """For the transition ids of one model."""

    def __init__(self, model: TransitionModel) -> None:
        self._model, (rows, sources, targets) = model, model.ids
        phones, is_loop = model.tuples[rows, 0], sources == targets
        require(
            not ((targets == 0) & ~is_loop).any(),
            "a topology that leads back to its first state is not supported",
        )
        sizes = np.array([len(model.states_of_phone[phone]) for phone in phones.tolist()])
        places = phones.astype(np.int64) * sizes.max()
        leaves = np.where(sources == 0, 0, places + sources)
        reaches = np.where(targets == sizes - 1, 0, places + targets)
        self._opened = np.where((sources == 0) & ~is_loop, phones, 0).astype(np.int32)
        self._table = np.stack([rows, is_loop, leaves, reaches], axis=1).astype(np.int64)
        labels = np.unique(phones)
        zeros = np.zeros_like(labels)
        self._any_phones = subsets(Fst(0, np.zeros(1), zeros, zeros, labels, zeros), False, 1)

    def __reduce__(self) -> tuple:
        return PhoneFinder, (self._model,)  # arrays that come through Ray cannot be written to

    def _opened_phones(self, ids: np.ndarray, first_ids: np.ndarray) -> np.ndarray:
        if (at := _first_stray(self._table, np.array(ids, np.int32), first_ids)) < 0:
            return self._opened[ids]
        if not 0 < ids[at] < len(self._table):
            raise InputError(f"{ids[at]} is not a transition id of final.mdl, so another model made this")
        raise InputError("its transition ids do not follow the HMMs of final.mdl, so another model made this")

    def in_alignment(self, ids: np.ndarray) -> np.ndarray:
        opened = self._opened_phones(ids, np.array([0, len(ids)]))
        return opened[opened > 0]

    def in_lattice(self, lattice: Lattice) -> PhoneLattice:
        opened = self._opened_phones(lattice.ids, lattice.first_ids)
        arcs, spans, start = _phone_arcs(
            opened, lattice.sources, lattice.targets, lattice.first_ids, lattice.times
        )
        require(start == 0, "it starts in the middle of a phone, so it was not made with final.mdl")
        finals = np.full(len(lattice.times) + len(spans), np.inf)
        finals[len(lattice.times) - 1] = 0
        paths = Fst(0, finals, arcs[0], arcs[1], arcs[2], np.zeros(arcs.shape[1]))
        if not (graph := intersect(paths, self._any_phones, False, _MAX_PHONE_STATES)):
            raise InputError("the lattice has too many sequences of phones; prune it with --lattice-beam")
        return PhoneLattice(graph, spans, lattice.frames)
