"""Walks over a decoding graph, which find the biphones, pronunciations and sentences that it was made from.

The first two visit a state once for each thing that can be known on arriving there. Nearly all states have
only one such thing, so the first is kept in an array, and only the others in a set.
"""

from typing import NamedTuple

import numpy as np

from components.fst.fst import EPSILON, Fst
from components.fst.jit import kernel
from components.hmm.transition_model import TransitionModel
from components.hmm.word_positions import BEGIN, END, NONWORD, SINGLETON
from components.language.lexicon import MAX_WORD_PHONES
from components.language.ngram.table import BOUNDARY

_MAX_VISITS_PER_ARC = 100  # far above what real graphs take; it stops a walk over one that is damaged
_UNVISITED = -1


class LabelMeanings(NamedTuple):
    """What each input label does. Self-loops, disambiguation symbols and epsilon do nothing."""

    rows: np.ndarray  # of the transition model, or -1
    started_phones: np.ndarray  # or 0
    ends_phone: np.ndarray

    @classmethod
    def of(cls, model: TransitionModel, highest_label: int) -> "LabelMeanings":
        padding = (0, max(0, highest_label + 1 - len(model.log_probs)))
        return cls(
            rows=np.pad(np.where(model.is_self_loop, -1, model.ids.rows), padding, constant_values=-1),
            started_phones=np.pad(model.phone_started_by_id, padding),
            ends_phone=np.pad(model.ends_phone, padding),
        )


@kernel
def rows_after_phones(graph: Fst, meanings: LabelMeanings, phone_count: int) -> np.ndarray:
    """Find whether each row of the transition model occurs after each phone. Phone 0 is the start."""
    occurs = np.zeros((phone_count + 1, meanings.rows.max() + 1), np.bool_)
    first_visits = np.full(len(graph.finals), _UNVISITED, np.int32)
    other_visits: set = {(-1, -1)}
    stack: list = [(np.int64(graph.start), 0, 0)]
    while stack:
        state, left_at_state, phone_at_state = stack.pop()
        for arc in range(graph.first_arcs[state], graph.first_arcs[state + 1]):
            label = graph.inputs[arc]
            left = left_at_state
            phone = phone_at_state
            if meanings.started_phones[label]:
                left = phone
                phone = np.int64(meanings.started_phones[label])
            if meanings.rows[label] >= 0:
                occurs[left, meanings.rows[label]] = True
            if meanings.ends_phone[label]:
                left = 0  # it no longer matters

            target = np.int64(graph.targets[arc])
            biphone = left * (phone_count + 1) + phone
            if first_visits[target] == _UNVISITED:
                first_visits[target] = biphone
            elif first_visits[target] == biphone or (target, biphone) in other_visits:
                continue
            else:
                other_visits.add((target, biphone))
            stack.append((target, left, phone))
    return occurs


@kernel
def _pair_up(item: int, first_waiting: int, second_waiting: int, pairs: set) -> tuple[int, int, bool]:
    """Pair a word with a pronunciation, or let it wait: a word's label may come before or after its phones.

    A word is positive, a pronunciation negative, and 0 is none. Returns the two items that now wait, and
    whether a third would have to.
    """
    if first_waiting * item < 0:
        pairs.add((max(first_waiting, item), -min(first_waiting, item)))
        return second_waiting, 0, False
    if first_waiting:
        return first_waiting, item, second_waiting != 0
    return item, 0, False


@kernel
def find_pronunciations(
    graph: Fst, meanings: LabelMeanings, positions: np.ndarray, is_word: np.ndarray, unknown_word: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
    """Collect the graph's pronunciations in a trie of phones, whose root is node 0.

    Returns rows of a word and its pronunciation's last node, of which there are none if the words and phones
    do not pair up; each node's parent, phone and depth; whether each phone occurs between words; and whether
    `unknown_word` has a loop of phones, which its label opens on an arc of its own.
    """
    nodes: list = [(0, 0, 0)]
    children = {-1: 0}
    is_between_words = np.zeros(len(positions), np.bool_)
    pairs = {(np.int64(0), np.int64(0))}  # this one only gives the set its type
    visits_left = _MAX_VISITS_PER_ARC * len(graph.targets)
    first_visits = np.full((len(graph.finals), 3), _UNVISITED, np.int32)
    other_visits: set = {(-1, -1, -1, -1)}
    stack = [(np.int64(graph.start), 0, 0, 0)]
    has_failed = False
    has_phone_loop = False
    while stack and not has_failed:
        state, node_at_state, first_at_state, second_at_state = stack.pop()
        is_unfinished = node_at_state != 0 or first_at_state != 0
        has_failed |= is_unfinished and graph.finals[state] < np.inf
        for arc in range(graph.first_arcs[state], graph.first_arcs[state + 1]):
            if graph.outputs[arc] == unknown_word and graph.inputs[arc] == EPSILON and not is_unfinished:
                has_phone_loop = True
                continue
            node = node_at_state
            first_waiting = first_at_state
            second_waiting = second_at_state
            too_many_wait = False

            phone = meanings.started_phones[graph.inputs[arc]]
            if phone and positions[phone] == NONWORD:
                is_between_words[phone] = True
            elif phone:
                parent = node
                depth = nodes[parent][2]
                begins_word = positions[phone] in (BEGIN, SINGLETON)
                has_failed |= begins_word != (parent == 0) or depth == MAX_WORD_PHONES
                node = children.setdefault(parent * len(positions) + phone, len(nodes))
                if node == len(nodes):
                    nodes.append((parent, np.int64(phone), depth + 1))
                if positions[phone] in (END, SINGLETON):
                    first_waiting, second_waiting, too_many_wait = _pair_up(
                        -node, first_waiting, second_waiting, pairs
                    )
                    node = 0

            # The back-off symbol is an output label that has no name and no phones.
            word = np.int64(graph.outputs[arc])
            if word != EPSILON and (is_word[word] or phone or first_waiting < 0) and not too_many_wait:
                first_waiting, second_waiting, too_many_wait = _pair_up(
                    word, first_waiting, second_waiting, pairs
                )
            visits_left -= 1
            has_failed |= too_many_wait or visits_left < 0

            target = np.int64(graph.targets[arc])
            visit = (target, node, first_waiting, second_waiting)
            first_visit = first_visits[target]
            if first_visit[0] == _UNVISITED:
                first_visit[0] = node
                first_visit[1] = first_waiting
                first_visit[2] = second_waiting
            elif (first_visit[0], first_visit[1], first_visit[2]) == visit[1:] or visit in other_visits:
                continue
            else:
                other_visits.add(visit)
            stack.append(visit)
    first_row = len(pairs) if has_failed else 1
    return np.array(sorted(pairs))[first_row:], np.array(nodes), is_between_words, has_phone_loop


@kernel
def sample_text(graph: Fst, length: int, seed: int) -> np.ndarray:
    """Draw output labels along random paths, with BOUNDARY after each. Arcs go by their probabilities."""
    np.random.seed(seed)
    running_sums = np.zeros(len(graph.costs), np.float32)  # of the probabilities within each state
    for state in range(len(graph.finals)):
        total = 0.0
        for arc in range(graph.first_arcs[state], graph.first_arcs[state + 1]):
            total += np.exp(-np.float64(graph.costs[arc]))
            running_sums[arc] = total

    text = np.full(length + 1, BOUNDARY, np.int32)
    count = 0
    state = graph.start
    for _ in range(10 * _MAX_VISITS_PER_ARC * length):
        sums = running_sums[graph.first_arcs[state] : graph.first_arcs[state + 1]]
        arcs_probability = sums[-1] if len(sums) else 0
        draw = np.random.random() * (arcs_probability + np.exp(-np.float64(graph.finals[state])))
        choice = np.searchsorted(sums, draw, "right")
        if choice == len(sums):
            state = graph.start
            count += 1
        else:
            arc = graph.first_arcs[state] + choice
            state = graph.targets[arc]
            if graph.outputs[arc] != EPSILON:
                text[count] = graph.outputs[arc]
                count += 1
        if count == length:
            break
    return text[: count + 1]
