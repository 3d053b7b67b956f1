"""Walks over a decoding graph, which find the biphones and the pronunciations that it was made from.

Each visits a state once for each thing that can be known on arriving there. Nearly all states have one such
thing, so the first is kept in an array and only the others in a set.
"""

from typing import NamedTuple

import numba
import numpy as np

from components.backends.cpu.cache import cached
from components.fst.fst import Transducer
from components.hmm.transition_model import TransitionModel
from components.hmm.word_positions import BEGIN, END, NONWORD, SINGLETON

MAX_WORD_PHONES = 1000

_kernel = cached(numba.njit(nogil=True))
_VISITS_AN_ARC = 100  # far above what real graphs take; it stops a walk over one that is damaged


class Steps(NamedTuple):
    """What each input label does. Self-loops, disambiguation symbols and epsilon do nothing."""

    rows: np.ndarray  # of the transition model, or -1
    opened: np.ndarray  # the phone that it starts, or 0
    closes: np.ndarray  # whether it is a phone's last

    @classmethod
    def of(cls, model: TransitionModel, highest_label: int) -> "Steps":
        rows, sources, targets = model.ids
        phones, moves = model.tuples[rows, 0], sources != targets
        lasts = np.array([len(model.states_of_phone[phone]) - 1 for phone in phones.tolist()])
        spare = 0, max(0, highest_label + 1 - len(rows))
        return cls(
            np.pad(np.where(moves, rows, -1), spare, constant_values=-1),
            np.pad(np.where(moves & (sources == 0), phones, 0), spare),
            np.pad(moves & (targets == lasts), spare),
        )


@_kernel
def contexts_of_rows(graph: Transducer, steps: Steps, phones: int) -> np.ndarray:
    """Whether each row of the transition model follows each phone. Phone 0 is the start."""
    seen = np.zeros((phones + 1, steps.rows.max() + 1), np.bool_)
    firsts = np.full(len(graph.finals), -1, np.int32)
    others: set = {(-1, -1)}
    stack: list = [(np.int64(graph.start), 0, 0)]
    while stack:
        state, before, phone = stack.pop()
        for arc in range(graph.first_arcs[state], graph.first_arcs[state + 1]):
            label, target = graph.inputs[arc], np.int64(graph.targets[arc])
            left, own = (phone, np.int64(steps.opened[label])) if steps.opened[label] else (before, phone)
            if steps.rows[label] >= 0:
                seen[left, steps.rows[label]] = True
            left = 0 if steps.closes[label] else left
            known = left * (phones + 1) + own
            if firsts[target] < 0:
                firsts[target] = known
            elif firsts[target] == known or (target, known) in others:
                continue
            else:
                others.add((target, known))
            stack.append((target, left, own))
    return seen


@_kernel
def _pair_up(item: int, first: int, second: int, found: set) -> tuple[int, int, bool]:
    """A word's label may come before, among or after its phones, so either may have to wait for the other.

    Words are positive, and pronunciations negative. Returns the two that wait, and whether more must.
    """
    if first * item < 0:
        found.add((max(first, item), -min(first, item)))
        return second, 0, False
    return (first, item, second != 0) if first else (item, 0, False)


@_kernel
def pronunciations(graph: Transducer, steps: Steps, kinds: np.ndarray, is_named: np.ndarray) -> tuple:
    """Rows of a word and a node; for each node, its parent and its phone; and the phones between words.

    There are no rows if the words and the phones do not pair up.
    """
    nodes: list = [(0, 0, 0)]
    children, between = {-1: 0}, np.zeros(len(kinds), np.bool_)
    found, budget = {(np.int64(0), np.int64(0))}, _VISITS_AN_ARC * len(graph.targets)
    firsts = np.full((len(graph.finals), 3), -1, np.int32)
    others: set = {(-1, -1, -1, -1)}
    stack, is_lost = [(np.int64(graph.start), 0, 0, 0)], False
    while stack and not is_lost:
        state, at, waiting, waiting_next = stack.pop()
        is_lost |= (at != 0 or waiting != 0) and graph.finals[state] < np.inf
        for arc in range(graph.first_arcs[state], graph.first_arcs[state + 1]):
            node, first, second, is_full = at, waiting, waiting_next, False
            phone, word = steps.opened[graph.inputs[arc]], np.int64(graph.outputs[arc])
            if phone and kinds[phone] == NONWORD:
                between[phone] = True
            elif phone:
                is_lost |= (node == 0) != (kinds[phone] in (BEGIN, SINGLETON)) or nodes[node][
                    2
                ] == MAX_WORD_PHONES
                parent, node = node, children.setdefault(node * len(kinds) + phone, len(nodes))
                if node == len(nodes):
                    nodes.append((parent, np.int64(phone), nodes[parent][2] + 1))
                if kinds[phone] in (END, SINGLETON):
                    first, second, is_full = _pair_up(-node, first, second, found)
                    node = 0
            # The back-off symbol is a label with no name and no phones.
            if word and (is_named[word] or phone or first < 0) and not is_full:
                first, second, is_full = _pair_up(word, first, second, found)
            target, budget = np.int64(graph.targets[arc]), budget - 1
            is_lost |= is_full or budget < 0
            known = firsts[target]
            if known[0] < 0:
                known[0], known[1], known[2] = node, first, second
            elif (known[0], known[1], known[2]) == (node, first, second) or (
                target,
                node,
                first,
                second,
            ) in others:
                continue
            else:
                others.add((target, node, first, second))
            stack.append((target, node, first, second))
    return np.array(sorted(found))[len(found) if is_lost else 1 :], np.array(nodes), between


@_kernel
def random_words(graph: Transducer, count: int, seed: int) -> np.ndarray:
    """The outputs along random paths, with a 0 after each path. Arcs are taken by their probabilities."""
    np.random.seed(seed)
    sums = np.zeros(len(graph.costs), np.float32)  # running, within each state
    for state in range(len(graph.finals)):
        total = 0.0
        for arc in range(graph.first_arcs[state], graph.first_arcs[state + 1]):
            total += np.exp(-np.float64(graph.costs[arc]))
            sums[arc] = total
    words, done, state = np.zeros(count + 1, np.int32), 0, graph.start
    for _ in range(10 * _VISITS_AN_ARC * count):
        own = sums[graph.first_arcs[state] : graph.first_arcs[state + 1]]
        draw = np.random.random() * ((own[-1] if len(own) else 0) + np.exp(-np.float64(graph.finals[state])))
        choice = np.searchsorted(own, draw, "right")
        if choice == len(own):
            state, done = graph.start, done + 1
        else:
            arc = graph.first_arcs[state] + choice
            words[done], state = graph.outputs[arc], graph.targets[arc]
            done += words[done] != 0
        if done == count:
            break
    return words[: done + 1]
