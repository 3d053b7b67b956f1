"""A beam search for the likeliest graphones of a word, one letter at a time."""

from typing import NamedTuple

import numpy as np

from components.fst.jit import inner_kernel, kernel
from components.language.guessing.sequences import Sequences

MAX_PATHS = 16

_BEAM = 9.0


class Automaton(NamedTuple):
    """An n-gram model of graphones. State 0 is the empty history, and has an arc for each."""

    start: int
    first_arcs: np.ndarray  # of each state, and then the end of the last
    labels: np.ndarray  # sorted within a state, like the next two
    costs: np.ndarray
    targets: np.ndarray
    backoff_states: np.ndarray
    backoff_costs: np.ndarray
    first_labels: np.ndarray  # of each letter's graphones, and then the end of the last


class _Beam(NamedTuple):
    """The best paths up to each letter, by letter and then by rank."""

    costs: np.ndarray
    states: np.ndarray
    labels: np.ndarray
    parents: np.ndarray  # the ranks of the paths that these extend


@inner_kernel
def _first_arc_from(automaton: Automaton, state: int, label: int) -> int:
    low = automaton.first_arcs[state]
    high = automaton.first_arcs[state + 1]
    while low < high:
        middle = (low + high) // 2
        if automaton.labels[middle] < label:
            low = middle + 1
        else:
            high = middle
    return low


@inner_kernel
def _insert(beam: _Beam, step: int, cost: float, state: int, label: int, parent: int) -> None:
    """Put a path in its rank, pushing the worst out."""
    rank = MAX_PATHS - 1
    while rank > 0 and beam.costs[step, rank - 1] > cost:
        beam.costs[step, rank] = beam.costs[step, rank - 1]
        beam.states[step, rank] = beam.states[step, rank - 1]
        beam.labels[step, rank] = beam.labels[step, rank - 1]
        beam.parents[step, rank] = beam.parents[step, rank - 1]
        rank -= 1
    beam.costs[step, rank] = cost
    beam.states[step, rank] = state
    beam.labels[step, rank] = label
    beam.parents[step, rank] = parent


@inner_kernel
def _cutoff(beam: _Beam, step: int) -> float:
    return min(beam.costs[step, 0] + _BEAM, beam.costs[step, MAX_PATHS - 1])


@inner_kernel
def _extend(
    automaton: Automaton, beam: _Beam, step: int, parent: int, letter: int, is_taken: np.ndarray
) -> None:
    """Extend a path by each graphone of a letter, from the longest history that has it."""
    first_label = automaton.first_labels[letter]
    end_label = automaton.first_labels[letter + 1]
    for label in range(first_label, end_label):
        is_taken[label] = False
    state = beam.states[step - 1, parent]
    cost = beam.costs[step - 1, parent]
    while cost < _cutoff(beam, step):
        arc = _first_arc_from(automaton, state, first_label)
        while arc < automaton.first_arcs[state + 1] and automaton.labels[arc] < end_label:
            label = automaton.labels[arc]
            if not is_taken[label] and cost + automaton.costs[arc] < _cutoff(beam, step):
                _insert(beam, step, cost + automaton.costs[arc], automaton.targets[arc], label, parent)
            is_taken[label] = True
            arc += 1
        if state == 0:
            break
        cost += automaton.backoff_costs[state]
        state = automaton.backoff_states[state]


@kernel
def _search(
    automaton: Automaton,
    words: Sequences,
    beam: _Beam,
    is_taken: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
) -> None:
    for word in range(len(words.starts) - 1):
        start = words.starts[word]
        length = words.starts[word + 1] - start
        beam.costs[: length + 1] = np.inf
        beam.costs[0, 0] = 0.0
        beam.states[0, 0] = automaton.start
        for step in range(1, length + 1):
            for parent in range(MAX_PATHS):
                if beam.costs[step - 1, parent] < beam.costs[step - 1, 0] + _BEAM:
                    _extend(automaton, beam, step, parent, words.items[start + step - 1], is_taken)
        for path in range(MAX_PATHS):
            costs[word, path] = beam.costs[length, path]
            rank = path
            for step in range(length, 0, -1):
                labels[path, start + step - 1] = beam.labels[step, rank]
                rank = beam.parents[step, rank]


def best_paths(automaton: Automaton, words: Sequences) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels by rank and by place in the words, and the costs by word and by rank.

    A rank that no path has costs infinity.
    """
    shape = (words.lengths().max(initial=0) + 1, MAX_PATHS)
    beam = _Beam(
        costs=np.empty(shape),
        states=np.zeros(shape, np.int64),
        labels=np.zeros(shape, np.int64),
        parents=np.zeros(shape, np.int64),
    )
    labels = np.empty((MAX_PATHS, len(words.items)), np.int32)
    costs = np.empty((len(words.starts) - 1, MAX_PATHS))
    _search(automaton, words, beam, np.empty(automaton.first_labels[-1], bool), labels, costs)
    return labels, costs
