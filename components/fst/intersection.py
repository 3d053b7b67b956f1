"""The label sequences that two acceptors share, one path each. Each is made deterministic as it is explored.

A corpus has millions of small graphs to intersect with one large one. What is learnt of the large one serves
them all, which an FST library's separate steps cannot do.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from components.backends.cpu.cache import cached
from components.fst.files import Fst

_kernel = cached(numba.njit(nogil=True))
# These allocate nothing, so they need not count references to arrays.
_inner = cached(numba.njit(_nrt=False))  # type: ignore[call-overload]

_SAME = 1e-6  # costs this close are equal. A self-loop's error adds up over its frames.
_MEMBERS_A_SET, _MOVES_A_SET, _ARCS_A_STATE = 32, 4, 4
_FIRST_ROOM = 256
_NOTHING, _FULL = -1, -2
_SETS, _MOVES, _IS_FULL = range(3)


class Subsets(NamedTuple):
    """An acceptor, and the sets of its states that label sequences lead to. Set 0 is the start."""

    first_arcs: np.ndarray
    labels: np.ndarray  # rising within a state. An arc with label 0 is followed at once, at no cost
    targets: np.ndarray
    costs: np.ndarray
    finals: np.ndarray
    sums: bool  # whether paths with the same labels add up, or else the best counts
    first_members: np.ndarray  # of each set
    members: np.ndarray
    residues: np.ndarray  # each member's cost, beyond that of reaching its set
    ends: np.ndarray  # each set's final cost
    set_table: np.ndarray
    move_keys: np.ndarray  # a table of the moves that are known
    move_sets: np.ndarray
    move_costs: np.ndarray
    counts: np.ndarray
    pending: np.ndarray  # each state's cost in the set being made, or infinity


@_inner
def _slot(keys: np.ndarray, key: int) -> int:
    """Where the key is, or belongs. A table's size is a power of two."""
    mask = len(keys) - 1
    slot = (key * 0x2545F4914F6CDD1D >> 32) & mask
    while keys[slot] != key and keys[slot] != _NOTHING:
        slot = (slot + 1) & mask
    return slot


@_inner
def _combine(one: float, other: float, sums: bool) -> float:
    least = min(one, other)
    return least - np.log1p(np.exp(least - max(one, other))) if sums and least < np.inf else least


@_inner
def _arcs_with(first_arcs: np.ndarray, labels: np.ndarray, state: int, label: int) -> tuple[int, int]:
    start, stop = first_arcs[state], first_arcs[state + 1]
    end = stop
    while start < stop:
        middle = (start + stop) // 2
        start, stop = (middle + 1, stop) if labels[middle] < label else (start, middle)
    while stop < end and labels[stop] == label:
        stop += 1
    return start, stop


@_inner
def _settle(own: Subsets, stop: int) -> tuple[int, float]:
    """Find or add the set whose members were just written, up to `stop`. Returns it and its cost."""
    first_arcs, labels, members, residues, pending = (
        own.first_arcs,
        own.labels,
        own.members,
        own.residues,
        own.pending,
    )
    number = own.counts[_SETS]
    start = own.first_members[number]
    at = start
    while at < stop:
        low, high = _arcs_with(first_arcs, labels, members[at], 0)
        for arc in range(low, high):
            target = own.targets[arc]
            if pending[target] == np.inf:
                pending[target], members[stop] = pending[members[at]], target
                stop += 1
        at += 1
    cost, end, spread, code = np.inf, np.inf, 0.0, 0
    for at in range(start, stop):
        cost = min(cost, pending[members[at]])
    for at in range(start, stop):
        residues[at] = pending[members[at]] - cost
        spread, code = spread + residues[at], code + (members[at] + 1) ** 3
    mask = len(own.set_table) - 1
    slot = ((code + round(1e4 * spread)) * 0x2545F4914F6CDD1D >> 32) & mask
    known = own.set_table[slot]
    while known != _NOTHING:
        at, last = own.first_members[known], own.first_members[known + 1]
        if last - at == stop - start:
            while at < last and abs(pending[members[at]] - cost - residues[at]) <= _SAME:
                at += 1
            if at == last:
                break
        slot = (slot + 1) & mask
        known = own.set_table[slot]
    for at in range(start, stop):
        pending[members[at]] = np.inf
    if known != _NOTHING:
        return known, cost
    for at in range(start, stop):
        end = _combine(end, residues[at] + own.finals[members[at]], own.sums)
    own.set_table[slot], own.first_members[number + 1], own.ends[number] = number, stop, end
    own.counts[_SETS] += 1
    return number, cost


@_inner
def _follow(own: Subsets, number: int, label: int) -> tuple[int, float]:
    """The set that a label leads to, and the cost."""
    key = np.int64(number) << 32 | label
    slot = _slot(own.move_keys, key)
    if own.move_keys[slot] == key:
        return own.move_sets[slot], own.move_costs[slot]
    first_arcs, labels, members, pending = own.first_arcs, own.labels, own.members, own.pending
    start = own.first_members[own.counts[_SETS]]
    stop = start
    if (
        own.counts[_SETS] == len(own.ends)
        or start + len(pending) > len(members)
        or 2 * own.counts[_MOVES] == len(own.move_keys)
    ):
        own.counts[_IS_FULL] = 1
        return _FULL, 0.0
    for at in range(own.first_members[number], own.first_members[number + 1]):
        low, high = _arcs_with(first_arcs, labels, members[at], label)
        for arc in range(low, high):
            target, cost = own.targets[arc], own.residues[at] + own.costs[arc]
            if pending[target] == np.inf and cost < np.inf:
                members[stop] = target
                stop += 1
            pending[target] = _combine(pending[target], cost, own.sums)
    found, cost = _settle(own, stop) if stop > start else (_NOTHING, 0.0)
    own.move_keys[slot], own.move_sets[slot], own.move_costs[slot] = key, found, cost
    own.counts[_MOVES] += 1
    return found, cost


@_kernel
def _new(
    start: int,
    finals: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
    sums: bool,
    room: int,
) -> Subsets:
    members, moves = _MEMBERS_A_SET * room + len(finals), 2 * _MOVES_A_SET * room
    own = Subsets(
        np.zeros(len(finals) + 1, np.int64),
        np.empty_like(labels),
        np.empty_like(targets),
        np.empty_like(costs),
        finals,
        sums,
        np.zeros(room + 1, np.int64),
        np.empty(members, np.int32),
        np.empty(members),
        np.empty(room),
        np.full(2 * room, _NOTHING),
        np.full(moves, _NOTHING),
        np.empty(moves, np.int64),
        np.empty(moves),
        np.zeros(3, np.int64),
        np.full(len(finals), np.inf),
    )
    for source in sources:
        own.first_arcs[source + 1] += 1
    for state in range(len(finals)):
        own.first_arcs[state + 1] += own.first_arcs[state]
    filled = own.first_arcs.copy()
    for arc in range(len(sources)):
        at = filled[sources[arc]]
        filled[sources[arc]] += 1
        while at > own.first_arcs[sources[arc]] and own.labels[at - 1] > labels[arc]:
            own.labels[at], own.targets[at], own.costs[at] = (
                own.labels[at - 1],
                own.targets[at - 1],
                own.costs[at - 1],
            )
            at -= 1
        own.labels[at], own.targets[at], own.costs[at] = labels[arc], targets[arc], costs[arc]
    own.members[0], own.pending[start] = start, 0.0
    _settle(own, 1)
    return own


def _arrays(fst: Fst) -> tuple[Any, ...]:
    """In one form, so that each kernel is compiled once."""
    integers = (np.array(column, np.int32) for column in (fst.sources, fst.targets, fst.labels))
    return int(fst.start), np.array(fst.finals, np.float32), *integers, np.array(fst.costs, np.float32)


def subsets(fst: Fst, sums: bool, room: int) -> Subsets:
    """`room` is for so many sets, and is a power of two."""
    order = np.argsort(fst.labels, kind="stable")  # the kernel's own sorting suits only a few arcs a state
    start, finals, *columns = _arrays(fst)
    return _new(start, finals, *(column[order] for column in columns), sums, room)


def is_full(own: Subsets) -> bool:
    return bool(own.counts[_IS_FULL])


@_inner
def _leaving(own: Subsets, number: int, labels: np.ndarray) -> int:
    """Writes the labels that leave a set, each once, and returns how many."""
    count = 0
    for at in range(own.first_members[number], own.first_members[number + 1]):
        state = own.members[at]
        for arc in range(own.first_arcs[state], own.first_arcs[state + 1]):
            labels[count], place = own.labels[arc], 0
            while labels[place] != labels[count]:
                place += 1
            count += place == count and labels[count] != 0
    return count


@_kernel
def _explore(
    graph: tuple[Any, ...], right: Subsets, merges: bool, room: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Arcs, their costs, and the final costs. With no room left, all are empty."""
    left = _new(graph[0], graph[1], graph[2], graph[3], graph[4], graph[5], False, room)
    arcs, costs = np.empty((3, _ARCS_A_STATE * room), np.int32), np.empty(_ARCS_A_STATE * room, np.float32)
    pairs, finals = np.empty(room, np.int64), np.empty(room, np.float32)
    keys, numbers = np.full(2 * room, _NOTHING), np.empty(2 * room, np.int32)
    labels, failure = np.empty(len(left.labels) + 1, np.int32), (arcs[:, :0], costs[:0], finals[:0])
    pairs[0], source, states, count = 0 if merges else right.members[0], 0, 1, 0
    slot = _slot(keys, pairs[0])
    keys[slot], numbers[slot] = pairs[0], 0
    while source < states:
        ours, theirs = pairs[source] >> 32, pairs[source] & 0xFFFFFFFF
        finals[source] = left.ends[ours] + (right.ends[theirs] if merges else right.finals[theirs])
        for place in range(_leaving(left, ours, labels)):
            label = labels[place]
            after, cost = _follow(left, ours, label)
            low, high = (0, 1) if merges else _arcs_with(right.first_arcs, right.labels, theirs, label)
            for arc in range(low, high):
                other, more = (
                    _follow(right, theirs, label) if merges else (right.targets[arc], right.costs[arc])
                )
                if _FULL in (after, other) or states == room or count == len(costs):
                    return failure
                if after == _NOTHING or other == _NOTHING:
                    continue
                key = np.int64(after) << 32 | other
                slot = _slot(keys, key)
                if keys[slot] != key:
                    keys[slot], numbers[slot], pairs[states] = key, states, key
                    states += 1
                arcs[0, count], arcs[1, count], arcs[2, count] = source, numbers[slot], label
                costs[count] = cost + more
                count += 1
        source += 1
    return arcs[:, :count], costs[:count], finals[:states]


def intersect(small: Fst, large: Subsets, merges: bool, most_states: int) -> Fst | None:
    """None if it takes far more states, or if `large` is full. Some of its states may lead nowhere.

    The arcs of `small` may come in any order, and only its best path for each sequence counts.
    Unless it `merges`, the paths of `large` stay apart. That always ends, even where loops differ in cost.
    """
    graph, room = _arrays(small), _FIRST_ROOM
    while True:
        arcs, costs, finals = _explore(graph, large, merges, room)
        if len(finals):
            return Fst(0, finals, arcs[0], arcs[1], arcs[2], costs)
        if room >= most_states or is_full(large):
            return None
        room *= 4
