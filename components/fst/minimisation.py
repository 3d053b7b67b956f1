"""Merging the states of an FST from which the same paths lead on."""

import numpy as np

from components.fst.fst import Fst
from components.fst.jit import inner_kernel, kernel

_EMPTY = -1
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # the golden ratio's bits, which spread a hash well
_STEPS_PER_NAT = 1024  # as in OpenFst, costs that differ by less are rounding errors


@inner_kernel
def _hash_of_arcs(fst: Fst, stand_ins: np.ndarray, state: int) -> np.uint64:
    value = np.uint64(0)
    for arc in range(fst.first_arcs[state], fst.first_arcs[state + 1]):
        value = (value + np.uint64(stand_ins[fst.targets[arc]])) * _MULTIPLIER
        value = (value + np.uint64(fst.inputs[arc])) * _MULTIPLIER
        value = (value + np.uint64(fst.outputs[arc])) * _MULTIPLIER
        value = (value + np.uint64(np.int64(np.rint(fst.costs[arc] * _STEPS_PER_NAT)))) * _MULTIPLIER
    return value >> np.uint64(32)


@inner_kernel
def _have_same_arcs(fst: Fst, stand_ins: np.ndarray, state: int, other: int) -> bool:
    count = fst.first_arcs[state + 1] - fst.first_arcs[state]
    if count != fst.first_arcs[other + 1] - fst.first_arcs[other]:
        return False
    for place in range(count):
        arc = fst.first_arcs[state] + place
        other_arc = fst.first_arcs[other] + place
        if (
            fst.inputs[arc] != fst.inputs[other_arc]
            or fst.outputs[arc] != fst.outputs[other_arc]
            or stand_ins[fst.targets[arc]] != stand_ins[fst.targets[other_arc]]
            or abs(fst.costs[arc] - fst.costs[other_arc]) * _STEPS_PER_NAT > 1
        ):
            return False
    return True


@kernel
def _find_stand_ins(fst: Fst, candidates: np.ndarray) -> np.ndarray:
    """Return, for each state, the first candidate that is equal to it, or else the state itself."""
    stand_ins = np.arange(len(fst.finals), dtype=np.int32)
    slots = np.full(2 * len(candidates) + 1, _EMPTY, np.int32)
    for state in candidates:
        slot = np.int64(_hash_of_arcs(fst, stand_ins, state) % np.uint64(len(slots)))
        while slots[slot] != _EMPTY and not _have_same_arcs(fst, stand_ins, state, slots[slot]):
            slot = (slot + 1) % len(slots)
        if slots[slot] == _EMPTY:
            slots[slot] = state
        stand_ins[state] = slots[slot]
    return stand_ins


def merge_equal_states(fst: Fst, candidates: np.ndarray) -> Fst:
    """Minimise an acyclic part of an FST. The states that are left keep their order.

    The `candidates` are not final, and each comes after any other that it has an arc to.
    """
    stand_ins = _find_stand_ins(fst, candidates)
    is_kept = stand_ins == np.arange(fst.state_count)
    new_numbers = (np.cumsum(is_kept, dtype=np.int32) - 1)[stand_ins]
    arc_counts = np.diff(fst.first_arcs)
    is_kept_arc = np.repeat(is_kept, arc_counts)
    return Fst(
        start=int(new_numbers[fst.start]),
        finals=fst.finals[is_kept],
        first_arcs=np.append(0, np.cumsum(arc_counts[is_kept])),
        targets=new_numbers[fst.targets[is_kept_arc]],
        inputs=fst.inputs[is_kept_arc],
        outputs=fst.outputs[is_kept_arc],
        costs=fst.costs[is_kept_arc],
    )
