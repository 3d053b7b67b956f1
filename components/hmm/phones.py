"""Finding the phones in alignments and lattices.

Kaldi's decoders put a state's self-loops after the transition that leaves it. So a phone starts at a
transition out of its first state.
"""

from dataclasses import dataclass

import numpy as np

from components.hmm.fst import Arc, Fst
from components.hmm.lattice import Lattice
from components.hmm.transition_model import TransitionModel
from storage.errors import InputError, require

_END = -1


@dataclass(frozen=True)
class PhoneLattice:
    graph: Fst  # deterministic, with no weights
    spans: np.ndarray  # rows of phone, first frame, and the frame after its last
    frames: int


class PhoneFinder:
    """For the transition ids of one model."""

    def __init__(self, model: TransitionModel) -> None:
        self._rows, sources, targets = model.ids
        self._phones = model.tuples[self._rows, 0]
        self._is_loop = sources == targets
        self._opens = (sources == 0) & ~self._is_loop
        require(
            not ((targets == 0) & ~self._is_loop).any(),
            "a topology that leads back to its first state is not supported",
        )
        sizes = np.array([len(model.states_of_phone[phone]) for phone in self._phones.tolist()])
        # Where a transition leads, and where the next one must come from. Between phones, both are 0.
        places = self._phones.astype(np.int64) * sizes.max()
        self._leaves = np.where(sources == 0, 0, places + sources)
        self._reaches = np.where(targets == sizes - 1, 0, places + targets)

    def _check(self, ids: np.ndarray, runs: np.ndarray) -> None:
        """`runs` says which ids follow each other directly: they have the same number."""
        wrong = ids[(ids < 1) | (ids >= len(self._rows))]
        if len(wrong):
            raise InputError(f"{wrong[0]} is not a transition id of final.mdl, so another model made this")
        loops = self._is_loop[ids]
        stray_loops = loops[1:] & (self._rows[ids[1:]] != self._rows[ids[:-1]]) & (runs[1:] == runs[:-1])
        moves, runs = ids[~loops], runs[~loops]
        jumps = (self._reaches[moves[:-1]] != self._leaves[moves[1:]]) & (runs[1:] == runs[:-1])
        require(
            not stray_loops.any() and not jumps.any(),
            "its transition ids do not follow the HMMs of final.mdl, so another model made this",
        )

    def in_alignment(self, ids: np.ndarray) -> np.ndarray:
        self._check(ids, np.zeros(len(ids), np.int8))
        return self._phones[ids[self._opens[ids]]]

    def check_lattice(self, lattice: Lattice) -> None:
        self._check(lattice.ids, np.repeat(np.arange(len(lattice.sources)), np.diff(lattice.first_ids)))

    def in_lattice(self, lattice: Lattice) -> PhoneLattice:
        self.check_lattice(lattice)
        places = np.flatnonzero(self._opens[lattice.ids])
        arcs = np.searchsorted(lattice.first_ids, places, side="right") - 1
        phones = self._phones[lattice.ids[places]]
        starts = lattice.times[lattice.sources[arcs]] + places - lattice.first_ids[arcs]
        first, following = _successors(lattice, np.searchsorted(places, lattice.first_ids).tolist())
        times = [*starts.tolist(), lattice.frames]  # the last is that of _END
        require(
            all(times[opening] == 0 for opening in first),
            "it starts in the middle of a phone, so it was not made with final.mdl",
        )
        ends = [max(times[opening] for opening in own) for own in following]
        graph = _merge_openings(first, following, phones.tolist())
        return PhoneLattice(graph, np.stack([phones, starts, ends], axis=1), lattice.frames)


def _successors(lattice: Lattice, first_openings: list[int]) -> tuple[set[int], list[set[int]]]:
    """Openings are the places where a phone starts. Which can come first, and which after each?"""
    ahead: list[set[int]] = [set() for _ in range(len(lattice.times) - 1)] + [{_END}]
    following = [{opening + 1} for opening in range(first_openings[-1])]
    sources, targets = lattice.sources.tolist(), lattice.targets.tolist()
    for arc in reversed(range(len(sources))):
        start, stop = first_openings[arc], first_openings[arc + 1]
        if start == stop:
            ahead[sources[arc]] |= ahead[targets[arc]]
        else:
            ahead[sources[arc]].add(start)
            following[stop - 1] = ahead[targets[arc]]
    return ahead[0], following


def _merge_openings(first: set[int], following: list[set[int]], phones: list[int]) -> Fst:
    """One path for each sequence of phones, whatever their times. A state is a set of next openings."""
    queue = [frozenset(first)]
    numbers, ends = {queue[0]: 0}, {}
    arcs: list[Arc] = []
    for source, openings in enumerate(queue):
        by_phone: dict[int, set[int]] = {}
        for opening in openings:
            if opening == _END:
                ends[source] = 0.0
            else:
                by_phone.setdefault(phones[opening], set()).update(following[opening])
        for phone in sorted(by_phone):
            if (target := frozenset(by_phone[phone])) not in numbers:
                numbers[target] = len(queue)
                queue.append(target)
            arcs.append((source, numbers[target], phone, 0.0))
    return Fst.from_arcs(0, arcs, ends)
