"""The paths of a given length through a graph with cycles, laid out frame by frame."""

from typing import NamedTuple

import numpy as np

from components.fst.fst import MAX_UTTERANCE_ARCS, Fst
from components.fst.jit import kernel
from storage.errors import require

# The columns of a table of unrolled arcs. In a trellis, the last holds the pdf.
_FRAME, _SOURCE, _TARGET, _GRAPH_ARC = range(4)
_USUAL_CAPACITY = 1 << 17  # arcs
_DEAD = -1


class Unrolled(NamedTuple):
    """An element for each arc. States are numbered in time order from 0, and each is on a whole path.

    Arcs are in the order of their sources. The states after the last source are the final ones.
    """

    times: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    graph_arcs: np.ndarray  # the arc of the graph that each is a copy of


@kernel
def _reachable_arcs(graph: Fst, classes: np.ndarray, allowed: np.ndarray, capacity: int) -> np.ndarray:
    """Copy the arcs that the start reaches, frame by frame. It stops when `capacity` is used up."""
    first_arcs = graph.first_arcs
    targets = graph.targets
    arcs = np.empty((capacity, 4), np.int32)
    graph_states = np.empty(capacity + 1, np.int32)  # that each new state is a copy of
    latest_copies = np.zeros(len(classes), np.int32)
    graph_states[0] = graph.start
    arc_count = 0
    state_count = 1
    frame_start = 0
    for time in range(len(allowed)):
        next_frame_start = state_count
        for source in range(frame_start, next_frame_start):
            for arc in range(first_arcs[graph_states[source]], first_arcs[graph_states[source] + 1]):
                target = targets[arc]
                if not allowed[time, classes[target]]:
                    continue
                if arc_count == capacity:
                    return arcs
                if latest_copies[target] < next_frame_start:
                    latest_copies[target] = state_count
                    graph_states[state_count] = target
                    state_count += 1
                arcs[arc_count, _FRAME] = time
                arcs[arc_count, _SOURCE] = source
                arcs[arc_count, _TARGET] = latest_copies[target]
                arcs[arc_count, _GRAPH_ARC] = arc
                arc_count += 1
        frame_start = next_frame_start
    return arcs[:arc_count]


@kernel
def _without_dead_ends(arcs: np.ndarray, frames: int, leads_to_final: np.ndarray) -> np.ndarray:
    """Keep the arcs from which a final state is reached on the last frame, and renumber their states."""
    new_numbers = np.full(len(arcs) + 1, _DEAD, np.int32)
    for arc in range(len(arcs) - 1, -1, -1):
        if arcs[arc, _FRAME] == frames - 1 and leads_to_final[arcs[arc, _GRAPH_ARC]]:
            new_numbers[arcs[arc, _TARGET]] = 0
        if new_numbers[arcs[arc, _TARGET]] != _DEAD:
            new_numbers[arcs[arc, _SOURCE]] = 0
    state_count = 0
    for state in range(len(new_numbers)):
        if new_numbers[state] != _DEAD:
            new_numbers[state] = state_count
            state_count += 1
    kept = 0
    for arc in range(len(arcs)):
        target = new_numbers[arcs[arc, _TARGET]]
        if target != _DEAD:
            arcs[kept, _FRAME] = arcs[arc, _FRAME]
            arcs[kept, _SOURCE] = new_numbers[arcs[arc, _SOURCE]]
            arcs[kept, _TARGET] = target
            arcs[kept, _GRAPH_ARC] = arcs[arc, _GRAPH_ARC]
            kept += 1
    return arcs[:kept]


@kernel
def _states_after(
    start: int, sources: np.ndarray, targets: np.ndarray, states: int, frames: int
) -> np.ndarray:
    """Find which states a path of so many arcs can end in."""
    is_reached = np.zeros(states, np.bool_)
    is_reached_next = np.zeros(states, np.bool_)
    is_reached[start] = True
    for _ in range(frames):
        is_reached_next[:] = False
        for arc in range(len(sources)):
            is_reached_next[targets[arc]] |= is_reached[sources[arc]]
        is_reached, is_reached_next = is_reached_next, is_reached
    return is_reached


def has_path(graph: Fst, frames: int) -> bool:
    is_reached = _states_after(graph.start, graph.sources(), graph.targets, graph.state_count, frames)
    return bool(np.isfinite(graph.finals[is_reached]).any())


def _unrolled_arcs(graph: Fst, classes: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    capacity = min(len(allowed) * len(graph.targets) + 1, _USUAL_CAPACITY)
    arcs = _reachable_arcs(graph, classes, allowed, capacity)
    while len(arcs) == capacity:
        require(
            capacity < MAX_UTTERANCE_ARCS,
            f"the supervision has more than {MAX_UTTERANCE_ARCS} arcs once it is laid out in time",
        )
        capacity = min(4 * capacity, MAX_UTTERANCE_ARCS)
        arcs = _reachable_arcs(graph, classes, allowed, capacity)
    return _without_dead_ends(arcs, len(allowed), np.isfinite(graph.finals)[graph.targets])


def unroll_within(graph: Fst, classes: np.ndarray, allowed: np.ndarray) -> Unrolled | None:
    """Unroll the paths that enter state s only where allowed[frame, classes[s]], if there are any."""
    arcs = _unrolled_arcs(graph, classes, allowed)
    return Unrolled(*arcs.T.copy()) if len(arcs) else None


@kernel
def _make_trellis(arcs: np.ndarray, graph: Fst) -> np.ndarray:
    """Put each arc's pdf in its last column, join the final states into one, and return the arcs' costs."""
    costs = np.empty(len(arcs), np.float32)
    for arc in range(len(arcs)):
        graph_arc = arcs[arc, _GRAPH_ARC]
        arcs[arc, _GRAPH_ARC] = graph.inputs[graph_arc] - 1
        costs[arc] = graph.costs[graph_arc]
        if arcs[arc, _FRAME] == arcs[-1, _FRAME]:
            arcs[arc, _TARGET] = arcs[-1, _SOURCE] + 1
            costs[arc] += graph.finals[graph.targets[graph_arc]]
    return costs


def unroll_trellis(graph: Fst, frames: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the paths of this length, as rows of frame, source, target and pdf; and the arcs' costs."""
    arcs = _unrolled_arcs(graph, np.zeros(graph.state_count, np.int32), np.ones((frames, 1), bool))
    return arcs, _make_trellis(arcs, graph)


@kernel
def append_trellis(merged: np.ndarray, start: int, arcs: np.ndarray, first_arcs: np.ndarray) -> None:
    """Copy `arcs` to `merged` from row `start`, renumbering their states, and note each frame's first arc."""
    first_state = merged[start - 1, _TARGET] + 1 if start else 0
    frame = 0
    for arc in range(len(arcs)):
        while frame <= arcs[arc, _FRAME]:
            first_arcs[frame] = start + arc
            frame += 1
        row = np.uint64(start + arc)
        merged[row, _FRAME] = arcs[arc, _FRAME]
        merged[row, _SOURCE] = first_state + arcs[arc, _SOURCE]
        merged[row, _TARGET] = first_state + arcs[arc, _TARGET]
        merged[row, _GRAPH_ARC] = arcs[arc, _GRAPH_ARC]
    first_arcs[frame:] = start + len(arcs)
