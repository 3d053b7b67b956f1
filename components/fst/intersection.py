"""Intersecting two acceptors, each of which is determinised lazily, as it is explored.

A corpus has millions of small graphs to intersect with one large one. What is learnt of the large one serves
them all, which an FST library's separate steps cannot do. The kernels keep their own hash tables, in arrays
of a fixed size, and report when those are full.
"""

from typing import NamedTuple

import numpy as np

from components.fst.algorithms import sort_by_output
from components.fst.fst import EPSILON, Fst
from components.fst.jit import inner_kernel, kernel

_COST_TOLERANCE = 1e-6  # it is small because a self-loop's error adds up over its frames
_MEMBERS_PER_SUBSET = 32
_MOVES_PER_SUBSET = 4
_ARCS_PER_STATE = 4
_FIRST_CAPACITY = 256
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D

_NONE = -1  # an empty slot of a table, or no subset
_FULL = -2  # in place of a subset for which there was no room
_SUBSET_COUNT, _MOVE_COUNT, _IS_FULL = range(3)


class LazyDeterminisation(NamedTuple):
    """An acceptor, and the subsets of its states that label sequences lead to. Subset 0 is the start."""

    first_arcs: np.ndarray
    labels: np.ndarray  # rising within a state. An epsilon arc is followed at once, at no cost
    targets: np.ndarray
    costs: np.ndarray
    finals: np.ndarray
    adds_paths: bool  # whether paths with the same labels add up, or else only the best counts

    first_members: np.ndarray  # of each subset
    members: np.ndarray
    residual_costs: np.ndarray  # each member's cost, beyond that of reaching its subset
    subset_finals: np.ndarray
    subset_table: np.ndarray  # a hash table of the subsets

    move_keys: np.ndarray  # a hash table of the moves that are known, by subset and label
    move_targets: np.ndarray
    move_costs: np.ndarray

    counters: np.ndarray
    pending_costs: np.ndarray  # each state's cost in the subset that is being made, or infinity

    @property
    def is_full(self) -> bool:
        return bool(self.counters[_IS_FULL])


@inner_kernel
def _slot(keys: np.ndarray, key: int) -> int:
    """Find where a key is or belongs, in a hash table whose size is a power of two."""
    mask = len(keys) - 1
    slot = (key * _HASH_MULTIPLIER >> 32) & mask
    while keys[slot] != key and keys[slot] != _NONE:
        slot = (slot + 1) & mask
    return slot


@inner_kernel
def _combine_costs(one: float, other: float, adds_paths: bool) -> float:
    least = min(one, other)
    if adds_paths and least < np.inf:
        return least - np.log1p(np.exp(least - max(one, other)))
    return least


@inner_kernel
def _arcs_with_label(first_arcs: np.ndarray, labels: np.ndarray, state: int, label: int) -> tuple[int, int]:
    """Find the range of a state's arcs that have a label, by bisection."""
    start = first_arcs[state]
    stop = first_arcs[state + 1]
    state_stop = stop
    while start < stop:
        middle = (start + stop) // 2
        if labels[middle] < label:
            start = middle + 1
        else:
            stop = middle
    while stop < state_stop and labels[stop] == label:
        stop += 1
    return start, stop


@inner_kernel
def _finish_subset(lazy: LazyDeterminisation, stop: int) -> tuple[int, float]:
    """Look up or add the subset whose members were just written, up to `stop`. Returns it and its cost."""
    first_arcs = lazy.first_arcs
    labels = lazy.labels
    members = lazy.members
    residuals = lazy.residual_costs
    pending = lazy.pending_costs
    new_subset = lazy.counters[_SUBSET_COUNT]
    start = lazy.first_members[new_subset]

    # Add the states that epsilons lead to.
    member = start
    while member < stop:
        first_arc, stop_arc = _arcs_with_label(first_arcs, labels, members[member], EPSILON)
        for arc in range(first_arc, stop_arc):
            target = lazy.targets[arc]
            if pending[target] == np.inf:
                pending[target] = pending[members[member]]
                members[stop] = target
                stop += 1
        member += 1

    cost = np.inf
    for member in range(start, stop):
        cost = min(cost, pending[members[member]])
    residual_sum = 0.0
    member_hash = 0
    for member in range(start, stop):
        residuals[member] = pending[members[member]] - cost
        residual_sum += residuals[member]
        member_hash += (members[member] + 1) ** 3

    # Look for a known subset that has the same members at the same costs.
    mask = len(lazy.subset_table) - 1
    slot = ((member_hash + round(1e4 * residual_sum)) * _HASH_MULTIPLIER >> 32) & mask
    known = lazy.subset_table[slot]
    while known != _NONE:
        member = lazy.first_members[known]
        known_stop = lazy.first_members[known + 1]
        if known_stop - member == stop - start:
            while (
                member < known_stop
                and abs(pending[members[member]] - cost - residuals[member]) <= _COST_TOLERANCE
            ):
                member += 1
            if member == known_stop:
                break
        slot = (slot + 1) & mask
        known = lazy.subset_table[slot]
    for member in range(start, stop):
        pending[members[member]] = np.inf
    if known != _NONE:
        return known, cost

    final = np.inf
    for member in range(start, stop):
        final = _combine_costs(final, residuals[member] + lazy.finals[members[member]], lazy.adds_paths)
    lazy.subset_table[slot] = new_subset
    lazy.first_members[new_subset + 1] = stop
    lazy.subset_finals[new_subset] = final
    lazy.counters[_SUBSET_COUNT] += 1
    return new_subset, cost


@inner_kernel
def _follow(lazy: LazyDeterminisation, subset: int, label: int) -> tuple[int, float]:
    """Return the subset that a label leads to, or _NONE or _FULL, and the cost."""
    key = np.int64(subset) << 32 | label
    slot = _slot(lazy.move_keys, key)
    if lazy.move_keys[slot] == key:
        return lazy.move_targets[slot], lazy.move_costs[slot]
    first_arcs = lazy.first_arcs
    labels = lazy.labels
    members = lazy.members
    pending = lazy.pending_costs
    start = lazy.first_members[lazy.counters[_SUBSET_COUNT]]
    if (
        lazy.counters[_SUBSET_COUNT] == len(lazy.subset_finals)
        or start + len(pending) > len(members)
        or 2 * lazy.counters[_MOVE_COUNT] == len(lazy.move_keys)
    ):
        lazy.counters[_IS_FULL] = 1
        return _FULL, 0.0
    stop = start
    for member in range(lazy.first_members[subset], lazy.first_members[subset + 1]):
        first_arc, stop_arc = _arcs_with_label(first_arcs, labels, members[member], label)
        for arc in range(first_arc, stop_arc):
            target = lazy.targets[arc]
            cost = lazy.residual_costs[member] + lazy.costs[arc]
            if pending[target] == np.inf and cost < np.inf:
                members[stop] = target
                stop += 1
            pending[target] = _combine_costs(pending[target], cost, lazy.adds_paths)
    next_subset, cost = _finish_subset(lazy, stop) if stop > start else (_NONE, 0.0)
    lazy.move_keys[slot] = key
    lazy.move_targets[slot] = next_subset
    lazy.move_costs[slot] = cost
    lazy.counters[_MOVE_COUNT] += 1
    return next_subset, cost


@kernel
def _start_determinising(acceptor: Fst, adds_paths: bool, capacity: int) -> LazyDeterminisation:
    state_count = len(acceptor.finals)
    member_capacity = _MEMBERS_PER_SUBSET * capacity + state_count
    move_capacity = 2 * _MOVES_PER_SUBSET * capacity
    lazy = LazyDeterminisation(
        first_arcs=acceptor.first_arcs,
        labels=np.empty_like(acceptor.inputs),
        targets=np.empty_like(acceptor.targets),
        costs=np.empty_like(acceptor.costs),
        finals=acceptor.finals,
        adds_paths=adds_paths,
        first_members=np.zeros(capacity + 1, np.int64),
        members=np.empty(member_capacity, np.int32),
        residual_costs=np.empty(member_capacity),
        subset_finals=np.empty(capacity),
        subset_table=np.full(2 * capacity, _NONE),
        move_keys=np.full(move_capacity, _NONE),
        move_targets=np.empty(move_capacity, np.int64),
        move_costs=np.empty(move_capacity),
        counters=np.zeros(3, np.int64),
        pending_costs=np.full(state_count, np.inf),
    )
    # An insertion sort by label, which is quick for a few arcs a state, or for arcs that are already sorted.
    for state in range(state_count):
        first = acceptor.first_arcs[state]
        for arc in range(first, acceptor.first_arcs[state + 1]):
            place = arc
            while place > first and lazy.labels[place - 1] > acceptor.inputs[arc]:
                lazy.labels[place] = lazy.labels[place - 1]
                lazy.targets[place] = lazy.targets[place - 1]
                lazy.costs[place] = lazy.costs[place - 1]
                place -= 1
            lazy.labels[place] = acceptor.inputs[arc]
            lazy.targets[place] = acceptor.targets[arc]
            lazy.costs[place] = acceptor.costs[arc]
    lazy.members[0] = acceptor.start
    lazy.pending_costs[acceptor.start] = 0.0
    _finish_subset(lazy, 1)
    return lazy


@inner_kernel
def _list_labels(lazy: LazyDeterminisation, subset: int, labels: np.ndarray) -> int:
    """Write into `labels` those that leave a subset, each once, and return how many there are."""
    count = 0
    for member in range(lazy.first_members[subset], lazy.first_members[subset + 1]):
        state = lazy.members[member]
        for arc in range(lazy.first_arcs[state], lazy.first_arcs[state + 1]):
            labels[count] = lazy.labels[arc]
            first_place = 0
            while labels[first_place] != labels[count]:
                first_place += 1
            if first_place == count and labels[count] != EPSILON:
                count += 1
    return count


@kernel
def _explore(
    small_acceptor: Fst, large: LazyDeterminisation, determinise_large: bool, capacity: int
) -> tuple[Fst, bool]:
    """Return the intersection, and whether it had room. Its states are pairs, one half from each side."""
    small = _start_determinising(small_acceptor, False, capacity)
    finals = np.empty(capacity, np.float32)
    first_arcs = np.zeros(capacity + 1, np.int64)
    targets = np.empty(_ARCS_PER_STATE * capacity, np.int32)
    labels = np.empty(_ARCS_PER_STATE * capacity, np.int32)
    costs = np.empty(_ARCS_PER_STATE * capacity, np.float32)
    pairs = np.empty(capacity, np.int64)
    pair_table = np.full(2 * capacity, _NONE)
    state_of_slot = np.empty(2 * capacity, np.int32)
    leaving_labels = np.empty(len(small.labels) + 1, np.int32)

    pairs[0] = 0 if determinise_large else large.members[0]
    slot = _slot(pair_table, pairs[0])
    pair_table[slot] = pairs[0]
    state_of_slot[slot] = 0
    state_count = 1
    arc_count = 0
    source = 0
    while source < state_count:
        small_half = pairs[source] >> 32
        large_half = pairs[source] & 0xFFFFFFFF
        large_final = large.subset_finals[large_half] if determinise_large else large.finals[large_half]
        finals[source] = small.subset_finals[small_half] + large_final
        for label_number in range(_list_labels(small, small_half, leaving_labels)):
            label = leaving_labels[label_number]
            small_next, small_cost = _follow(small, small_half, label)
            if determinise_large:  # a label then has one move at most
                first_arc = 0
                stop_arc = 1
            else:
                first_arc, stop_arc = _arcs_with_label(large.first_arcs, large.labels, large_half, label)
            for arc in range(first_arc, stop_arc):
                if determinise_large:
                    large_next, large_cost = _follow(large, large_half, label)
                else:
                    large_next = large.targets[arc]
                    large_cost = large.costs[arc]
                if _FULL in (small_next, large_next) or state_count == capacity or arc_count == len(costs):
                    return Fst(0, finals, first_arcs, targets, labels, labels, costs), False
                if _NONE in (small_next, large_next):
                    continue
                pair = np.int64(small_next) << 32 | large_next
                slot = _slot(pair_table, pair)
                if pair_table[slot] != pair:
                    pair_table[slot] = pair
                    state_of_slot[slot] = state_count
                    pairs[state_count] = pair
                    state_count += 1
                targets[arc_count] = state_of_slot[slot]
                labels[arc_count] = label
                costs[arc_count] = small_cost + large_cost
                arc_count += 1
        source += 1
        first_arcs[source] = arc_count
    labels = labels[:arc_count]
    intersection = Fst(
        0,
        finals[:state_count],
        first_arcs[: state_count + 1],
        targets[:arc_count],
        labels,
        labels,
        costs[:arc_count],
    )
    return intersection, True


def determinise_lazily(acceptor: Fst, *, adds_paths: bool, capacity: int) -> LazyDeterminisation:
    """Prepare the large side of intersections. `capacity` counts subsets, and is a power of two."""
    # A copy, since an array that came through Ray is read-only, for which the kernels would compile again.
    return _start_determinising(sort_by_output(acceptor), adds_paths, capacity)


def intersect(
    small: Fst, large: LazyDeterminisation, *, determinise_large: bool, max_states: int
) -> Fst | None:
    """Return an acceptor of the label sequences that both have. Some of its states may lead nowhere.

    Only the best path of `small` counts for each sequence. Without `determinise_large`, the paths of `large`
    stay apart, which always ends, even where its loops differ in cost.
    Returns None if that takes far more than `max_states`, or if `large` is full.
    """
    capacity = _FIRST_CAPACITY
    while True:
        intersection, had_room = _explore(small, large, determinise_large, capacity)
        if had_room:
            return intersection
        if capacity >= max_states or large.is_full:
            return None
        capacity *= 4
