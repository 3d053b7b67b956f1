"""A beam search for the best path through a decoding graph."""

import numpy as np

from components.fst.fst import EPSILON, Fst
from components.fst.jit import inner_kernel, kernel

_BEAM = 14.0
_MAX_ACTIVE = 1500
_MAX_TOKENS = 1 << 16  # in one frame, before pruning


@inner_kernel
def _offer(
    state: int,
    cost: float,
    origin: int,
    arc: int,
    count: int,
    slots: np.ndarray,
    tokens: np.ndarray,
    costs: np.ndarray,
) -> int:
    """Keep the cheapest token of a state. Returns its slot if this one is that, or else -1."""
    slot = slots[state]
    if slot >= count or tokens[slot, 0] != state:
        if count == len(costs):
            return -1
        slot = count
        slots[state] = slot
    elif costs[slot] <= cost:
        return -1
    tokens[slot, 0] = state
    tokens[slot, 1] = origin
    tokens[slot, 2] = arc
    costs[slot] = cost
    return slot


@kernel
def _with_room(links: np.ndarray, size: int) -> np.ndarray:
    return links if size <= len(links) else np.concatenate((links, np.empty((size, 2), np.int32)))


@kernel
def _best_arcs(graph: Fst, pdf_of_id: np.ndarray, scores: np.ndarray) -> np.ndarray:
    slots = np.zeros(len(graph.finals), np.int32)
    tokens = np.empty((_MAX_TOKENS, 3), np.int32)  # each has its state, the link before it, and its arc
    costs = np.empty(_MAX_TOKENS, np.float32)
    links = np.empty((_MAX_TOKENS, 2), np.int32)  # each has the link before it, and an arc
    link_count = 0
    active = np.empty((_MAX_TOKENS, 2), np.int32)  # each has a state and its link
    active_costs = np.empty(_MAX_TOKENS, np.float32)
    count = _offer(graph.start, 0.0, -1, -1, 0, slots, tokens, costs) + 1
    for time in range(len(scores) + 1):
        # Prune the frame's tokens, and follow their epsilons.
        best = costs[:count].min()
        cutoff = best + _BEAM
        if count > _MAX_ACTIVE:
            cutoff = min(cutoff, np.partition(costs[:count], _MAX_ACTIVE)[_MAX_ACTIVE])
        pending = [slot for slot in range(count) if costs[slot] <= cutoff]
        links = _with_room(links, link_count + _MAX_TOKENS)
        active_count = 0
        while pending and active_count < _MAX_TOKENS:
            slot = pending.pop()
            state = tokens[slot, 0]
            links[link_count, 0] = tokens[slot, 1]
            links[link_count, 1] = tokens[slot, 2]
            active[active_count, 0] = state
            active[active_count, 1] = link_count
            active_costs[active_count] = costs[slot] - best
            for arc in range(graph.first_arcs[state], graph.first_arcs[state + 1]):
                cost = costs[slot] + graph.costs[arc]
                if graph.inputs[arc] == EPSILON and cost <= cutoff:
                    reached = _offer(graph.targets[arc], cost, link_count, arc, count, slots, tokens, costs)
                    if reached >= 0:
                        count = max(count, reached + 1)
                        pending.append(reached)
            link_count += 1
            active_count += 1
        if time == len(scores):
            break

        count = 0
        cutoff = np.inf
        for place in np.argsort(active_costs[:active_count]):
            state = active[place, 0]
            for arc in range(graph.first_arcs[state], graph.first_arcs[state + 1]):
                if graph.inputs[arc] != EPSILON:
                    cost = active_costs[place] + graph.costs[arc] - scores[time, pdf_of_id[graph.inputs[arc]]]
                    if cost <= cutoff:
                        cutoff = min(cutoff, cost + _BEAM)
                        origin = active[place, 1]
                        reached = _offer(graph.targets[arc], cost, origin, arc, count, slots, tokens, costs)
                        count = max(count, reached + 1)
        if not count:
            break

    # The audio may stop inside a word, so any state will do, if it is far better than a final one.
    final_costs = np.minimum(graph.finals[active[:active_count, 0]], _BEAM)
    link = active[np.argmin(active_costs[:active_count] + final_costs), 1]
    arcs = []
    while links[link, 1] >= 0:
        arcs.append(links[link, 1])
        link = links[link, 0]
    return np.array(arcs[::-1], np.int64)


def best_path(graph: Fst, pdf_of_id: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each frame's transition id, and the words. `scores` are (frames, pdfs)."""
    arcs = _best_arcs(graph, pdf_of_id, np.array(scores, np.float32))
    transition_ids = graph.inputs[arcs]
    words = graph.outputs[arcs]
    return transition_ids[transition_ids != EPSILON], words[words != EPSILON]
