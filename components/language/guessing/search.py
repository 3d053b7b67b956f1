"""A beam search for the likeliest graphones of a word, one letter at a time."""

from typing import NamedTuple

import numpy as np

from components.fst.fst import EPSILON, Fst
from components.fst.jit import inner_kernel, kernel
from components.language.guessing.sequences import Sequences

MAX_PATHS = 16

_BEAM = 9.0


class _Beam(NamedTuple):
    """The best paths up to each letter, by letter and then by rank."""

    costs: np.ndarray
    states: np.ndarray
    labels: np.ndarray
    parents: np.ndarray  # the ranks of the paths that these extend


@inner_kernel
def _first_arc_from(grammar: Fst, state: int, label: int) -> int:
    """Return the first of a state's arcs that has this label or a higher one."""
    low = grammar.first_arcs[state]
    high = grammar.first_arcs[state + 1]
    while low < high:
        middle = (low + high) // 2
        if grammar.outputs[middle] < label:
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
    grammar: Fst, beam: _Beam, step: int, parent: int, first_label: int, end_label: int, is_taken: np.ndarray
) -> None:
    """Extend a path by each graphone of a letter, from the longest history that has it."""
    for label in range(first_label, end_label):
        is_taken[label] = False
    state = beam.states[step - 1, parent]
    cost = beam.costs[step - 1, parent]
    while cost < _cutoff(beam, step):
        arc = _first_arc_from(grammar, state, first_label)
        while arc < grammar.first_arcs[state + 1] and grammar.outputs[arc] < end_label:
            label = grammar.outputs[arc]
            if not is_taken[label] and cost + grammar.costs[arc] < _cutoff(beam, step):
                _insert(beam, step, cost + grammar.costs[arc], grammar.targets[arc], label, parent)
            is_taken[label] = True
            arc += 1
        backoff_arc = grammar.first_arcs[state]
        if grammar.outputs[backoff_arc] != EPSILON:
            break
        cost += grammar.costs[backoff_arc]
        state = grammar.targets[backoff_arc]


@inner_kernel
def _final_cost(grammar: Fst, state: int) -> float:
    cost = 0.0
    while grammar.finals[state] == np.inf:
        backoff_arc = grammar.first_arcs[state]
        cost += grammar.costs[backoff_arc]
        state = grammar.targets[backoff_arc]
    return cost + grammar.finals[state]


@kernel
def _search_words(
    grammar: Fst,
    first_labels: np.ndarray,
    words: Sequences,
    beam: _Beam,
    labels: np.ndarray,
    costs: np.ndarray,
) -> None:
    is_taken = np.empty(first_labels[-1], np.bool_)
    for word in range(len(words.starts) - 1):
        start = words.starts[word]
        length = words.starts[word + 1] - start
        beam.costs[: length + 1] = np.inf
        beam.costs[0, 0] = 0.0
        beam.states[0, 0] = grammar.start
        for step in range(1, length + 1):
            letter = words.items[start + step - 1]
            for parent in range(MAX_PATHS):
                if beam.costs[step - 1, parent] < beam.costs[step - 1, 0] + _BEAM:
                    _extend(
                        grammar, beam, step, parent, first_labels[letter], first_labels[letter + 1], is_taken
                    )
        for path in range(MAX_PATHS):
            costs[word, path] = beam.costs[length, path] + _final_cost(grammar, beam.states[length, path])
            rank = path
            for step in range(length, 0, -1):
                labels[path, start + step - 1] = beam.labels[step, rank]
                rank = beam.parents[step, rank]


def best_paths(grammar: Fst, first_labels: np.ndarray, words: Sequences) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels by path and by place in the words, and the costs by word and by path.

    `grammar` is a back-off n-gram model whose arcs are sorted by label. Letter i has the labels
    from first_labels[i] up to first_labels[i + 1]. Where a word has too few paths, the others cost infinity.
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
    _search_words(grammar, first_labels, words, beam, labels, costs)
    return labels, costs
