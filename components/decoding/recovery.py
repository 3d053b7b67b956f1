"""Reading a tree and a lexicon back from a decoding graph."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from components.decoding.graph_walks import Steps, contexts_of_rows, pronunciations
from components.fst.fst import Transducer
from components.hmm.transition_model import TransitionModel
from components.hmm.tree import Tree, biphone_tree
from components.hmm.word_positions import WordEdges
from components.language.lexicon import Lexicon
from storage.errors import InputError, require

MISFIT = "the graph does not fit the model"
_MAX_PHONES = 1 << 12
_SHARPNESS = 4


@dataclass(frozen=True)
class Biphones:
    """Which rows of the transition model a graph has after each phone."""

    model: TransitionModel
    steps: Steps
    lefts: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, graph: Transducer, model: TransitionModel, disambiguators: Collection[int]) -> "Biphones":
        ids, highest = len(model.log_probs) - 1, int(graph.inputs.max())
        strays = np.setdiff1d(graph.inputs[graph.inputs > ids], list(disambiguators))
        require(not len(strays), f"{MISFIT}: it has the transition id {highest}, and the model has {ids}")
        lowest = min(disambiguators, default=ids + 1)
        require(
            lowest > ids, f"{MISFIT}: it was made for {lowest - 1} transition ids, and the model has {ids}"
        )
        require(highest <= ids + _MAX_PHONES, f"{MISFIT}: it has the label {highest}")
        require(
            (phones := max(model.states_of_phone)) <= _MAX_PHONES,
            f"a model may have up to {_MAX_PHONES} phones",
        )
        steps = Steps.of(model, highest)
        return cls(model, steps, *np.nonzero(contexts_of_rows(graph, steps, phones)))

    @property
    def phone_count(self) -> int:
        return max(self.model.states_of_phone)

    @property
    def pairs(self) -> np.ndarray:
        return np.column_stack([self.lefts, self.model.tuples[self.rows, 0]])

    @cached_property
    def _table(self) -> np.ndarray:
        """A row, or -1, for each state of each phone, and each phone before it."""
        phones, states = self.model.tuples[self.rows, :2].T
        table = np.full(
            (self.phone_count + 1, self.model.tuples[:, 1].max() + 1, self.phone_count + 1), -1, np.int32
        )
        table[phones, states, self.lefts] = self.rows
        return table

    def check_against(self, tree: Tree) -> None:
        """A wider tree is checked by the transition model alone."""
        if tree.centre != tree.width - 1 or tree.width > 2:
            return
        for left, (phone, state, pdf, _) in zip(
            self.lefts.tolist(), self.model.tuples[self.rows].tolist(), strict=True
        ):
            found = tree.pdf(
                (left, phone)[-tree.width :], self.model.states_of_phone[phone][state].forward_class
            )
            require(
                found == pdf,
                f"the graph was made with another tree: they differ on phone {phone} after {left}",
            )

    def _guesses(self, sounds: np.ndarray) -> np.ndarray:
        """How well each row would do after each phone. Trees ask most about sounds, not their places."""
        tuples, phones = self.model.tuples, self.phone_count + 1
        _, roots = np.unique(
            np.column_stack([sounds[tuples[:, 0]], tuples[:, 1]]), axis=0, return_inverse=True
        )
        _, leaves = np.unique(np.column_stack([roots, tuples[:, 2:]]), axis=0, return_inverse=True)
        follows, meets = (np.zeros((phones, own.max() + 1), np.float32) for own in (leaves, roots))
        follows[sounds[self.lefts], leaves[self.rows]] = meets[sounds[self.lefts], roots[self.rows]] = 1
        shared = meets @ meets.T
        likeness = np.minimum((follows @ follows.T + 0.5) / (shared + 1), 1) ** _SHARPNESS  # in their effect
        return (likeness @ follows + phones * follows)[sounds][:, leaves]

    def tree(self, edges: WordEdges) -> Tree:
        """A biphone that the graph lacks takes the pdfs of the likest ones that it has."""
        table, tuples = self._table.copy(), self.model.tuples
        if np.count_nonzero(table >= 0) < len(self.rows):
            raise InputError(
                "the model's pdfs depend on more than the phone before, as a triphone model's do,"
                " so its tree cannot be read back from the graph: put the file `tree` beside final.mdl"
            )
        guesses = self._guesses(np.array([edges.sound(phone) for phone in range(self.phone_count + 1)]))
        for phone, state in np.unique(tuples[:, :2], axis=0).tolist():
            own, rows = table[phone, state], np.flatnonzero((tuples[:, 0] == phone) & (tuples[:, 1] == state))
            own[:] = np.where(own >= 0, own, rows[guesses[:, rows].argmax(axis=1)])
        return biphone_tree(self._pdfs(table), self.model.pdf_count)

    def _pdfs(self, table: np.ndarray) -> dict[int, dict[int, list[int]]]:
        pdfs: dict[int, dict[int, list[int]]] = {}
        for phone, states in self.model.states_of_phone.items():
            for number, state in enumerate(states[:-1]):
                forward, loop = self.model.tuples[table[phone, number], 2:].T.tolist()
                pdfs.setdefault(phone, {}).update({state.forward_class: forward, state.self_loop_class: loop})
        return pdfs


def recover_lexicon(
    graph: Transducer, biphones: Biphones, edges: WordEdges, names: Mapping[int, str]
) -> Lexicon:
    """`names` are those of the graph's output labels. Words that have none are left out."""
    is_named = np.zeros(int(graph.outputs.max()) + 1, bool)
    is_named[[label for label in names if label < len(is_named)]] = True
    found, nodes, between = pronunciations(graph, biphones.steps, edges.kinds, is_named)
    require(
        len(found), "its words do not pair up with its phones, so it does not fit the model or its word list"
    )
    parents, phones = nodes[:, 0].tolist(), nodes[:, 1].tolist()
    words: dict[str, list[tuple[int, ...]]] = {}
    for label, node in found[is_named[found[:, 0]]].tolist():
        backwards = []
        while node:
            backwards.append(phones[node])
            node = parents[node]
        words.setdefault(names[label], []).append(tuple(reversed(backwards)))
    require(words, "none of its words is in its word list")
    return Lexicon(words, edges, int(between.argmax()))
