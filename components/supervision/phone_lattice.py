"""Finding the phones, and their times, in alignments and lattices of transition ids."""

from dataclasses import dataclass

import numpy as np

from components.fst.fst import EPSILON, Fst
from components.fst.intersection import determinise_lazily, intersect
from components.fst.jit import kernel
from components.hmm.transition_model import TransitionModel
from components.supervision.lattice import Lattice
from storage.errors import InputError, require

# The columns of a table of transition ids. The last two number the HMM states of all the phones, with 0 for
# between phones.
_ROW, _IS_LOOP, _FROM_STATE, _TO_STATE = range(4)
_UNKNOWN = -1
_MAX_STATES = 1 << 20


@dataclass(frozen=True)
class PhoneLattice:
    graph: Fst  # a deterministic acceptor of phones, with no weights
    spans: np.ndarray  # rows of a phone, its first frame, and the frame after its last
    frames: int


@kernel
def _first_bad_id(table: np.ndarray, ids: np.ndarray, run_starts: np.ndarray) -> int:
    """Find the first transition id that cannot follow the one before it in its run, or return -1."""
    for run in range(len(run_starts) - 1):
        row = _UNKNOWN
        state = _UNKNOWN
        for place in range(run_starts[run], run_starts[run + 1]):
            if not 0 < ids[place] < len(table):
                return place
            transition = table[ids[place]]
            if transition[_IS_LOOP]:
                if row != _UNKNOWN and row != transition[_ROW]:
                    return place
            else:
                if state != _UNKNOWN and state != transition[_FROM_STATE]:
                    return place
                state = transition[_TO_STATE]
            row = transition[_ROW]
    return -1


@kernel
def _phone_arcs(
    started_phones: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    first_ids: np.ndarray,
    times: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Turn each arc of a lattice into an epsilon and then a chain of phones, each from a new state.

    `started_phones` has the phone that each of the lattice's ids starts, or 0. Returns rows of source, target
    and phone; the phones' spans; and the frame on which the first phone starts.
    """
    phone_count = np.count_nonzero(started_phones)
    arcs = np.empty((phone_count + len(sources), 3), np.int32)
    spans = np.empty((phone_count, 3), np.int32)
    next_starts = np.zeros(len(times), np.int32)  # for each state, the latest that the next phone may start
    next_starts[-1] = times[-1]
    count = 0
    for arc in range(len(sources) - 1, -1, -1):
        source = sources[arc]
        target = targets[arc]
        end = next_starts[target]
        for place in range(first_ids[arc + 1] - 1, first_ids[arc] - 1, -1):
            phone = started_phones[place]
            if phone:
                new_state = len(times) + count
                start = times[source] + place - first_ids[arc]
                arcs[count, 0] = new_state
                arcs[count, 1] = target
                arcs[count, 2] = phone
                spans[count, 0] = phone
                spans[count, 1] = start
                spans[count, 2] = end
                target = new_state
                end = start
                count += 1
        arcs[phone_count + arc, 0] = source
        arcs[phone_count + arc, 1] = target
        arcs[phone_count + arc, 2] = EPSILON
        next_starts[source] = max(next_starts[source], end)
    return arcs, spans, next_starts[0]


class PhoneFinder:
    """Finds the phones in the transition ids of one model, and checks that they follow its HMMs."""

    def __init__(self, model: TransitionModel) -> None:
        rows, sources, targets = model.ids
        require(
            not ((targets == 0) & ~model.is_self_loop).any(),
            "a topology that leads back to its first state is not supported",
        )
        self._model = model
        first_states = model.phone_of_id.astype(np.int64) * (targets.max() + 1)
        from_states = np.where(sources == 0, 0, first_states + sources)
        to_states = np.where(model.ends_phone, 0, first_states + targets)
        self._table = np.stack([rows, model.is_self_loop, from_states, to_states], axis=1).astype(np.int64)
        phones = np.unique(model.phone_of_id[1:])
        zeros = np.zeros_like(phones)
        phone_loop = Fst.acceptor(0, np.zeros(1), zeros, zeros, phones, zeros)
        self._any_phones = determinise_lazily(phone_loop, adds_paths=False, capacity=1)

    def __reduce__(self) -> tuple:
        return PhoneFinder, (self._model,)  # arrays that come through Ray cannot be written to

    def _started_phones(self, ids: np.ndarray, run_starts: np.ndarray) -> np.ndarray:
        place = _first_bad_id(self._table, np.array(ids, np.int32), run_starts)
        if place < 0:
            return self._model.phone_started_by_id[ids]
        if not 0 < ids[place] < len(self._table):
            raise InputError(f"{ids[place]} is not a transition id of final.mdl, so another model made this")
        raise InputError("its transition ids do not follow the HMMs of final.mdl, so another model made this")

    def in_alignment(self, ids: np.ndarray) -> np.ndarray:
        started_phones = self._started_phones(ids, np.array([0, len(ids)]))
        return started_phones[started_phones > 0]

    def in_lattice(self, lattice: Lattice) -> PhoneLattice:
        started_phones = self._started_phones(lattice.ids, lattice.first_ids)
        arcs, spans, first_start = _phone_arcs(
            started_phones, lattice.sources, lattice.targets, lattice.first_ids, lattice.times
        )
        require(first_start == 0, "it starts in the middle of a phone, so it was not made with final.mdl")
        finals = np.full(len(lattice.times) + len(spans), np.inf)
        finals[len(lattice.times) - 1] = 0
        sources, targets, phones = arcs.T
        paths = Fst.acceptor(0, finals, sources, targets, phones, np.zeros(len(arcs)))
        # Intersecting with a loop of all the phones determinises the paths.
        graph = intersect(paths, self._any_phones, determinise_large=False, max_states=_MAX_STATES)
        if not graph:
            raise InputError("the lattice has too many sequences of phones; prune it with --lattice-beam")
        return PhoneLattice(graph, spans, lattice.frames)
