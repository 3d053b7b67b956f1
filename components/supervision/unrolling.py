"""The paths of a given length through a graph with cycles, laid out frame by frame."""

from typing import NamedTuple

import numba
import numpy as np

from components.backends.cpu.cache import cached
from components.fst.files import MAX_ARCS, Fst
from storage.errors import require

_kernel = cached(numba.njit(nogil=True))
_FRAME, _SOURCE, _TARGET, _ORIGIN = range(4)
_USUAL_ROOM = 1 << 17  # arcs


class Unrolled(NamedTuple):
    """An element for each arc. States are numbered in time order from 0, and each is on a whole path.

    Arcs are in the order of their sources. The states after the last source are the final ones.
    """

    times: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    origins: np.ndarray  # the graph's arc that it repeats


@_kernel
def _spread(
    start: int, first_arcs: np.ndarray, targets: np.ndarray, kinds: np.ndarray, allowed: np.ndarray, room: int
) -> np.ndarray:
    """Every arc that the start reaches. It stops when `room` is full."""
    arcs, originals = np.empty((room, 4), np.int32), np.empty(room + 1, np.int32)
    copies = np.zeros(len(kinds), np.int32)  # each state's latest
    originals[0], count, states, layer = start, 0, 1, 0
    for time in range(len(allowed)):
        next_layer = states
        for source in range(layer, next_layer):
            for arc in range(first_arcs[originals[source]], first_arcs[originals[source] + 1]):
                target = targets[arc]
                if not allowed[time, kinds[target]]:
                    continue
                if count == room:
                    return arcs
                if copies[target] < next_layer:
                    copies[target], originals[states] = states, target
                    states += 1
                arcs[count, _FRAME], arcs[count, _SOURCE] = time, source
                arcs[count, _TARGET], arcs[count, _ORIGIN] = copies[target], arc
                count += 1
        layer = next_layer
    return arcs[:count]


@_kernel
def _trim(arcs: np.ndarray, frames: int, is_ending: np.ndarray) -> np.ndarray:
    """Keep the arcs that lead to an ending on the last frame."""
    numbers = np.full(len(arcs) + 1, -1, np.int32)
    for arc in range(len(arcs) - 1, -1, -1):
        if arcs[arc, _FRAME] == frames - 1 and is_ending[arcs[arc, _ORIGIN]]:
            numbers[arcs[arc, _TARGET]] = 0
        if numbers[arcs[arc, _TARGET]] == 0:
            numbers[arcs[arc, _SOURCE]] = 0
    states = count = 0
    for state in range(len(numbers)):
        if numbers[state] == 0:
            numbers[state] = states
            states += 1
    for arc in range(len(arcs)):
        time, origin = arcs[arc, _FRAME], arcs[arc, _ORIGIN]
        source, target = arcs[arc, _SOURCE], arcs[arc, _TARGET]
        if numbers[target] >= 0:
            arcs[count, _FRAME], arcs[count, _SOURCE] = time, numbers[source]
            arcs[count, _TARGET], arcs[count, _ORIGIN] = numbers[target], origin
            count += 1
    return arcs[:count]


@_kernel
def _reached(start: int, sources: np.ndarray, targets: np.ndarray, states: int, frames: int) -> np.ndarray:
    here, ahead = np.zeros(states, np.bool_), np.zeros(states, np.bool_)
    here[start] = True
    for _ in range(frames):
        ahead[:] = False
        for arc in range(len(sources)):
            ahead[targets[arc]] |= here[sources[arc]]
        here, ahead = ahead, here
    return here


def has_path(fst: Fst, frames: int) -> bool:
    ends = _reached(int(fst.start), fst.sources, fst.targets, len(fst.finals), frames)
    return bool(fst.finals.min(where=ends, initial=np.inf) < np.inf)


def _unrolled_arcs(fst: Fst, kinds: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    first_arcs, targets = fst.first_arcs(), np.array(fst.targets, np.int32)
    room = min(len(allowed) * len(targets) + 1, _USUAL_ROOM)
    while len(arcs := _spread(int(fst.start), first_arcs, targets, kinds, allowed, room)) == room:
        require(room < MAX_ARCS, f"the supervision has more than {MAX_ARCS} arcs once it is laid out in time")
        room = min(4 * room, MAX_ARCS)
    return _trim(arcs, len(allowed), np.isfinite(fst.finals)[targets])


def unroll_within(fst: Fst, kinds: np.ndarray, allowed: np.ndarray) -> Unrolled | None:
    """State s can be entered at a frame only if allowed[frame, kinds[s]]. None if no path is left."""
    arcs = _unrolled_arcs(fst, kinds, allowed)
    return Unrolled(*arcs.T.copy()) if len(arcs) else None


@_kernel
def _label(arcs: np.ndarray, labels: np.ndarray, costs: np.ndarray, final_costs: np.ndarray) -> np.ndarray:
    """Put each arc's pdf in the place of its origin, join the final states, and return the arcs' costs."""
    own_costs = np.empty(len(arcs), np.float32)
    for arc in range(len(arcs)):
        origin = arcs[arc, _ORIGIN]
        arcs[arc, _ORIGIN] = labels[origin] - 1
        own_costs[arc] = costs[origin]
        if arcs[arc, _FRAME] == arcs[-1, _FRAME]:
            arcs[arc, _TARGET] = arcs[-1, _SOURCE] + 1
            own_costs[arc] = costs[origin] + final_costs[origin]
    return own_costs


def unroll_trellis(fst: Fst, frames: int) -> tuple[np.ndarray, np.ndarray]:
    """The arcs of the paths of this length, as rows of frame, source, target and pdf; and their costs."""
    arcs = _unrolled_arcs(fst, np.zeros(len(fst.finals), np.int32), np.ones((frames, 1), bool))
    labels, costs = np.array(fst.labels, np.int32), np.array(fst.costs, np.float64)
    return arcs, _label(arcs, labels, costs, fst.finals[fst.targets].astype(np.float64))


@_kernel
def append_trellis(merged: np.ndarray, start: int, arcs: np.ndarray, first_arcs: np.ndarray) -> None:
    """Copy `arcs` to `merged` from row `start`, renumbering their states, and note each frame's start."""
    first_state = merged[start - 1, _TARGET] + 1 if start else 0
    frame = 0
    for arc in range(len(arcs)):
        while frame <= arcs[arc, _FRAME]:
            first_arcs[frame] = start + arc
            frame += 1
        row = np.uint64(start + arc)
        merged[row, _FRAME], merged[row, _ORIGIN] = arcs[arc, _FRAME], arcs[arc, _ORIGIN]
        merged[row, _SOURCE] = first_state + arcs[arc, _SOURCE]
        merged[row, _TARGET] = first_state + arcs[arc, _TARGET]
    first_arcs[frame:] = start + len(arcs)
