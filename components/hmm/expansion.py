"""Turning a graph of phones into a graph of pdfs, by a tree and a transition model."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from components.fst.files import Arc, Fst
from components.hmm.transition_model import TransitionModel
from components.hmm.tree import Tree
from storage.errors import InputError, require

_PAST_THE_END = -1

_Window = tuple[int, ...]
_Node = tuple[int, _Window]  # between phones: a state of the phone graph, and the phones just passed


class _HmmState(NamedTuple):
    """One state of one phone in its context. Labels are pdf + 1, and 0 where there is no self-loop."""

    row: int  # of the transition model
    phone: int
    label: int
    loop_label: int
    loop_cost: float
    leaving_cost: float
    moves: tuple[tuple[int, float], ...]  # to which state, at what cost once leaving is certain
    ids: tuple[int, ...]  # of each of those


class Expansion(NamedTuple):
    """Each state is entered by one kind of transition, and then repeats that transition's self-loop."""

    graph: Fst
    phones: np.ndarray  # of each state; 0 for the start
    loop_labels: np.ndarray  # of each state; 0 if it has no self-loop
    entering_ids: np.ndarray  # of each state: the transition id that leads there

    def ids(self, model: TransitionModel) -> np.ndarray:
        """The transition id of each arc."""
        entering = self.entering_ids[self.graph.targets]
        return np.where(self.graph.sources == self.graph.targets, model.loop_of_id[entering], entering)


class Hmms:
    def __init__(self, tree: Tree, model: TransitionModel) -> None:
        require(
            tree.pdf_count == model.pdf_count,
            f"the tree has {tree.pdf_count} pdfs and the transition model {model.pdf_count}",
        )
        for topology in model.topologies:
            is_silent = [state.forward_class < 0 for state in topology.states]
            require(
                len(is_silent) > 1 and is_silent[-1] and not any(is_silent[:-1]),
                "in each topology, the last state and no other must emit nothing",
            )
        self.tree, self.model = tree, model
        self._rows = {tuple(row): number for number, row in enumerate(model.tuples.tolist())}
        self._first_ids = np.searchsorted(model.ids.rows, np.arange(len(model.tuples))).tolist()
        self._known: dict[_Window, tuple[_HmmState, ...]] = {}

    def __reduce__(self) -> tuple:
        return Hmms, (self.tree, self.model)  # another thread may be adding to what is known

    def _hmm(self, window: _Window) -> tuple[_HmmState, ...]:
        """Its emitting states."""
        if window not in self._known:
            phone = window[self.tree.centre]
            require(phone in self.model.states_of_phone, f"the tree's model has no phone {phone}")
            count = len(self.model.states_of_phone[phone]) - 1
            self._known[window] = tuple(self._state(window, phone, number) for number in range(count))
        return self._known[window]

    def _state(self, window: _Window, phone: int, number: int) -> _HmmState:
        state = self.model.states_of_phone[phone][number]
        pdf, loop_pdf = (self.tree.pdf(window, own) for own in (state.forward_class, state.self_loop_class))
        if pdf is None or loop_pdf is None or (row := self._rows.get((phone, number, pdf, loop_pdf))) is None:
            raise InputError(f"the tree and the transition model disagree about the phones {window}")
        log_probs = self.model.log_probs[self._first_ids[row] :][: len(state.transitions)].tolist()
        costs = {to: -log_prob for (to, _), log_prob in zip(state.transitions, log_probs, strict=True)}
        loop_cost = costs.pop(number, math.inf)
        require(loop_cost > 0, f"state {number} of phone {phone} can never be left")
        leaving = -math.log1p(-math.exp(-loop_cost))
        moves = tuple((to, cost - leaving) for to, cost in costs.items())
        loop_label = loop_pdf + 1 if loop_cost < math.inf else 0
        ids = tuple(
            own for own, (to, _) in enumerate(state.transitions, self._first_ids[row]) if to != number
        )
        return _HmmState(row, phone, pdf + 1, loop_label, loop_cost, leaving, moves, ids)

    def moves(self, window: _Window) -> list[tuple[int, int, int]]:
        """The transitions that are not self-loops: from which state, to which, and their ids."""
        states = enumerate(self._hmm(window))
        return [
            (n, to, own) for n, state in states for (to, _), own in zip(state.moves, state.ids, strict=True)
        ]

    def expand(self, phones: Fst) -> Expansion:
        """Costs are the phone graph's, with the transitions' added."""
        contexts = _Contexts(phones, self.tree)
        # A place is a node, or a state of a phone on the way to one.
        queue: list[tuple[_HmmState | None, _Node, tuple[_HmmState, ...], int]] = [
            (None, contexts.start, (), 0)
        ]
        numbers: dict[tuple, int] = {}
        arcs: list[Arc] = []
        ends, entering_ids = {}, [0]
        for source, (entered, node, hmm, number) in enumerate(queue):
            leaving = entered.leaving_cost if entered else 0.0
            if entered and entered.loop_label:
                arcs.append((source, source, entered.loop_label, entered.loop_cost))
            if hmm:
                ways = [(hmm, node, 0.0)]
            else:
                ways = [(self._hmm(window), after, cost) for window, after, cost in contexts.leaving(node)]
                ends[source] = leaving + contexts.final_cost(node)
            for states, after, cost in ways:
                state = states[number]
                for move, (to, move_cost) in enumerate(state.moves):
                    place = (after, states, to) if to < len(states) else (after, (), 0)
                    target = numbers.setdefault((state.row, *place), len(queue))
                    if target == len(queue):
                        queue.append((state, *place))
                        entering_ids.append(state.ids[move])
                    arcs.append((source, target, state.label, leaving + cost + move_cost))
        entered_states = [place[0] for place in queue if place[0]]
        return Expansion(
            Fst.from_arcs(0, arcs, ends),
            np.array([0, *[state.phone for state in entered_states]], np.int32),
            np.array([0, *[state.loop_label for state in entered_states]], np.int32),
            np.array(entering_ids, np.int32),
        )


class _Contexts:
    """A phone graph read through a window. Where that has a right context, phones come out late."""

    def __init__(self, phones: Fst, tree: Tree) -> None:
        self._centre, self._finals = tree.centre, phones.finals.tolist()
        self._first = phones.first_arcs().tolist()
        self._arcs = list(
            zip(phones.labels.tolist(), phones.targets.tolist(), phones.costs.tolist(), strict=True)
        )
        self.start: _Node = phones.start, (0,) * (tree.width - 1)

    def _ending_cost(self, state: int) -> float:
        return 0.0 if state == _PAST_THE_END else self._finals[state]

    def final_cost(self, node: _Node) -> float:
        state, passed = node
        return math.inf if any(passed[self._centre :]) else self._ending_cost(state)

    def leaving(self, node: _Node) -> Iterator[tuple[_Window, _Node, float]]:
        state, passed = node
        arcs = [] if state == _PAST_THE_END else self._arcs[self._first[state] : self._first[state + 1]]
        if any(passed[self._centre :]) and self._ending_cost(state) < math.inf:
            arcs.append((0, _PAST_THE_END, self._ending_cost(state)))
        for phone, target, cost in arcs:
            window = (*passed, phone)
            if window[self._centre]:
                yield window, (target, window[1:]), cost
            else:
                for later, after, more in self.leaving((target, window[1:])):
                    yield later, after, cost + more
