"""Simple FST algorithms in NumPy."""

import numpy as np

from components.fst.fst import EPSILON, MAX_UTTERANCE_ARCS, Fst, joined_ranges
from storage.errors import InputError, require

_MAX_EPSILONS_IN_A_ROW = 16


def distances_from_start(fst: Fst) -> np.ndarray:
    """Count the fewest arcs that lead to each state. A state that cannot be reached gets -1."""
    first_arcs = fst.first_arcs.tolist()
    targets = fst.targets.tolist()
    distances = [-1] * fst.state_count
    distances[fst.start] = 0
    queue = [fst.start]
    for state in queue:
        for target in targets[first_arcs[state] : first_arcs[state + 1]]:
            if distances[target] < 0:
                distances[target] = distances[state] + 1
                queue.append(target)
    return np.array(distances)


def remove_epsilons(acceptor: Fst) -> Fst:
    """Replace each epsilon arc by copies of the arcs that follow it. The states keep their numbers."""
    for _ in range(_MAX_EPSILONS_IN_A_ROW):
        if (acceptor.labels != EPSILON).all():
            return acceptor
        acceptor = _bypass_epsilons_once(acceptor)
    raise InputError(f"the graph has more than {_MAX_EPSILONS_IN_A_ROW} epsilon arcs in a row")


def _bypass_epsilons_once(fst: Fst) -> Fst:
    sources = fst.sources()
    epsilon_arcs = np.flatnonzero(fst.labels == EPSILON)
    kept_arcs = np.flatnonzero(fst.labels != EPSILON)
    next_states = fst.targets[epsilon_arcs]

    finals = fst.finals.copy()
    np.minimum.at(finals, sources[epsilon_arcs], fst.costs[epsilon_arcs] + fst.finals[next_states])

    copy_counts = np.diff(fst.first_arcs)[next_states]
    require(copy_counts.sum() <= MAX_UTTERANCE_ARCS, f"the graph has more than {MAX_UTTERANCE_ARCS} arcs")
    copied_arcs = joined_ranges(fst.first_arcs[next_states], copy_counts)
    bypassed_arcs = np.repeat(epsilon_arcs, copy_counts)  # one for each copy

    arcs = np.append(kept_arcs, copied_arcs)
    extra_costs = np.append(np.zeros(len(kept_arcs), np.float32), fst.costs[bypassed_arcs])
    return Fst.acceptor(
        start=fst.start,
        finals=finals,
        sources=sources[np.append(kept_arcs, bypassed_arcs)],
        targets=fst.targets[arcs],
        labels=fst.labels[arcs],
        costs=fst.costs[arcs] + extra_costs,
    )


def keep_states(acceptor: Fst, is_kept: np.ndarray) -> Fst:
    """Drop the other states and their arcs, and renumber the rest in the same order."""
    new_numbers = np.cumsum(is_kept) - 1
    sources = acceptor.sources()
    arcs = is_kept[sources] & is_kept[acceptor.targets]
    return Fst.acceptor(
        start=new_numbers[acceptor.start],
        finals=acceptor.finals[is_kept],
        sources=new_numbers[sources[arcs]],
        targets=new_numbers[acceptor.targets[arcs]],
        labels=acceptor.labels[arcs],
        costs=acceptor.costs[arcs],
    )


def sort_by_output(fst: Fst) -> Fst:
    return Fst.from_arcs(fst.start, fst.finals, [fst.arcs()])
