"""Reading a tree and a lexicon back from a decoding graph, since small Vosk models ship with neither."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from components.decoding.graph_walks import LabelMeanings, find_pronunciations, rows_after_phones
from components.fst.fst import Fst
from components.hmm.transition_model import TransitionModel
from components.hmm.tree import Tree, biphone_tree
from components.hmm.word_positions import WordPositions
from components.language.lexicon import Lexicon, Pronunciation
from components.language.symbols import UNKNOWN_WORD
from storage.errors import require

GRAPH_MISMATCH = "the graph does not fit the model"

_MAX_PHONES = 1 << 12
_SIMILARITY_POWER = 4  # so that the most similar phones count for far more than the rest
_UNSEEN = -1


def _check_labels(graph: Fst, model: TransitionModel, disambiguation_ids: Collection[int]) -> None:
    id_count = len(model.log_probs) - 1
    highest = int(graph.inputs.max())
    unknown = np.setdiff1d(graph.inputs[graph.inputs > id_count], list(disambiguation_ids))
    require(
        not len(unknown),
        f"{GRAPH_MISMATCH}: it has the transition id {highest}, and the model has {id_count}",
    )
    ids_of_graph = min(disambiguation_ids, default=id_count + 1) - 1
    require(
        ids_of_graph >= id_count,
        f"{GRAPH_MISMATCH}: it was made for {ids_of_graph} transition ids, and the model has {id_count}",
    )
    require(highest <= id_count + _MAX_PHONES, f"{GRAPH_MISMATCH}: it has the label {highest}")


@dataclass(frozen=True)
class Biphones:
    """Each row of the transition model that a graph has, with each phone that it follows there."""

    model: TransitionModel
    meanings: LabelMeanings
    left_phones: np.ndarray
    rows: np.ndarray

    @classmethod
    def of_graph(cls, graph: Fst, model: TransitionModel, disambiguation_ids: Collection[int]) -> "Biphones":
        _check_labels(graph, model, disambiguation_ids)
        phone_count = max(model.states_of_phone)
        require(phone_count <= _MAX_PHONES, f"a model may have up to {_MAX_PHONES} phones")
        meanings = LabelMeanings.of(model, int(graph.inputs.max()))
        left_phones, rows = np.nonzero(rows_after_phones(graph, meanings, phone_count))
        return cls(model, meanings, left_phones, rows)

    @property
    def phone_count(self) -> int:
        return max(self.model.states_of_phone)

    @property
    def pairs(self) -> np.ndarray:
        """Rows of a phone and the one after it."""
        return np.column_stack([self.left_phones, self.model.tuples[self.rows, 0]])

    def check_tree(self, tree: Tree) -> None:
        """Refuse a tree that gives other pdfs than the graph has. One wider than biphones is not checked."""
        if tree.has_right_context or tree.width > 2:
            return
        tuples = self.model.tuples[self.rows].tolist()
        for left, (phone, hmm_state, pdf, _) in zip(self.left_phones.tolist(), tuples, strict=True):
            pdf_class = self.model.states_of_phone[phone][hmm_state].forward_class
            require(
                tree.pdf((left, phone)[-tree.width :], pdf_class) == pdf,
                f"the graph was made with another tree: they differ on phone {phone} after {left}",
            )

    def recover_tree(self, positions: WordPositions) -> Tree:
        """Make a tree from the graph's biphones. One that it lacks takes the pdfs of the most similar."""
        tuples = self.model.tuples
        size = self.phone_count + 1
        row_table = np.full((size, tuples[:, 1].max() + 1, size), _UNSEEN, np.int32)  # by phone, state, left
        row_table[tuples[self.rows, 0], tuples[self.rows, 1], self.left_phones] = self.rows
        require(
            np.count_nonzero(row_table != _UNSEEN) == len(self.rows),
            "the model's pdfs depend on more than the phone before, as a triphone model's do,"
            " so its tree cannot be read back from the graph: put the file `tree` beside final.mdl",
        )
        suitability = self._suitability(np.array([positions.base_phone(phone) for phone in range(size)]))
        for phone, hmm_state in np.unique(tuples[:, :2], axis=0).tolist():
            candidates = np.flatnonzero((tuples[:, 0] == phone) & (tuples[:, 1] == hmm_state))
            guesses = candidates[suitability[:, candidates].argmax(axis=1)]
            seen = row_table[phone, hmm_state]
            row_table[phone, hmm_state] = np.where(seen == _UNSEEN, guesses, seen)
        return biphone_tree(self._pdfs(row_table), self.model.pdf_count)

    def _suitability(self, base_of_phone: np.ndarray) -> np.ndarray:
        """Score how well each row would do after each phone. Trees ask mostly about base phones.

        A root is one state of a base phone, and a leaf is a root with its pdfs. Two left phones are similar
        if they mostly lead to the same leaf, under the roots that both are seen with.
        """
        tuples = self.model.tuples
        size = len(base_of_phone)
        roots = np.column_stack([base_of_phone[tuples[:, 0]], tuples[:, 1]])
        _, root_of_row = np.unique(roots, axis=0, return_inverse=True)
        _, leaf_of_row = np.unique(np.column_stack([root_of_row, tuples[:, 2:]]), axis=0, return_inverse=True)
        left_bases = base_of_phone[self.left_phones]
        has_leaf = np.zeros((size, leaf_of_row.max() + 1), np.float32)
        has_leaf[left_bases, leaf_of_row[self.rows]] = 1
        has_root = np.zeros((size, root_of_row.max() + 1), np.float32)
        has_root[left_bases, root_of_row[self.rows]] = 1
        agreement = (has_leaf @ has_leaf.T + 0.5) / (has_root @ has_root.T + 1)
        similarity = np.minimum(agreement, 1) ** _SIMILARITY_POWER
        votes = similarity @ has_leaf + size * has_leaf  # a base phone's own leaves outvote all others
        return votes[base_of_phone][:, leaf_of_row]

    def _pdfs(self, row_table: np.ndarray) -> dict[int, dict[int, list[int]]]:
        """Return the pdfs by phone, pdf class and the phone before."""
        pdfs: dict[int, dict[int, list[int]]] = {}
        for phone, states in self.model.states_of_phone.items():
            pdfs[phone] = {}
            for hmm_state, state in enumerate(states[:-1]):
                forward_pdfs, loop_pdfs = self.model.tuples[row_table[phone, hmm_state], 2:].T.tolist()
                pdfs[phone][state.forward_class] = forward_pdfs
                pdfs[phone][state.self_loop_class] = loop_pdfs
        return pdfs


def recover_lexicon(
    graph: Fst, biphones: Biphones, positions: WordPositions, words: Mapping[int, str]
) -> Lexicon:
    """Read the pronunciations from a graph. `words` names its output labels, and others are left out."""
    is_word = np.zeros(int(graph.outputs.max()) + 1, bool)
    is_word[[label for label in words if label < len(is_word)]] = True
    unknown_word = next((label for label, word in words.items() if word == UNKNOWN_WORD), _UNSEEN)
    pairs, trie, is_between_words, has_phone_loop = find_pronunciations(
        graph, biphones.meanings, positions.of_phone, is_word, unknown_word
    )
    require(
        len(pairs), "its words do not pair up with its phones, so it does not fit the model or its word list"
    )
    parents = trie[:, 0].tolist()
    phones = trie[:, 1].tolist()
    pronunciations: dict[str, list[Pronunciation]] = {}
    for label, node in pairs[is_word[pairs[:, 0]]].tolist():
        backwards = []
        while node:
            backwards.append(phones[node])
            node = parents[node]
        pronunciations.setdefault(words[label], []).append(tuple(reversed(backwards)))
    require(pronunciations, "none of its words is in its word list")
    return Lexicon(pronunciations, positions, int(is_between_words.argmax()), has_phone_loop=has_phone_loop)
