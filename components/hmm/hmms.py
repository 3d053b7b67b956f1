"""A model's context-dependent HMMs: its tree and its transition model together."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from components.hmm.transition_model import TransitionModel
from components.hmm.tree import FlatTree, Tree
from storage.errors import require


class HmmTables(NamedTuple):
    """The same as arrays, for kernels. The emitting states of all the phones are numbered in one series."""

    tree: FlatTree
    first_states: np.ndarray  # phone p has the states from first_states[p] up to first_states[p + 1]
    pdf_classes: np.ndarray  # for each of those states: its forward class and its self-loop class
    first_rows: np.ndarray  # state s has the elements of `rows` from first_rows[s] up to first_rows[s + 1]
    rows: np.ndarray  # of the transition model
    row_pdfs: np.ndarray  # for each row: its forward pdf and its self-loop pdf
    first_ids: np.ndarray  # row r has the transition ids from first_ids[r] up to first_ids[r + 1]
    id_targets: np.ndarray  # for each transition id: the state of its phone that it leads to
    loop_of_id: np.ndarray


class Hmms:
    def __init__(self, tree: Tree, model: TransitionModel) -> None:
        require(
            tree.pdf_count == model.pdf_count,
            f"the tree has {tree.pdf_count} pdfs and the transition model {model.pdf_count}",
        )
        for topology in model.topologies:
            emits = [state.forward_class >= 0 for state in topology.states]
            require(
                len(emits) > 1 and all(emits[:-1]) and not emits[-1],
                "in each topology, the last state and no other must emit nothing",
            )
        self.tree = tree
        self.model = model

    def __reduce__(self) -> tuple:
        return Hmms, (self.tree, self.model)  # tables that came through Ray would be read-only

    @cached_property
    def tables(self) -> HmmTables:
        model = self.model
        state_counts = np.zeros(max(model.states_of_phone) + 1, np.int64)
        pdf_classes = []
        for phone, states in sorted(model.states_of_phone.items()):
            state_counts[phone] = len(states) - 1
            pdf_classes += [(state.forward_class, state.self_loop_class) for state in states[:-1]]
        first_states = np.append(0, np.cumsum(state_counts))
        state_of_row = first_states[model.tuples[:, 0]] + model.tuples[:, 1]
        rows = np.argsort(state_of_row, kind="stable")
        return HmmTables(
            tree=self.tree.flattened(),
            first_states=first_states,
            pdf_classes=np.array(pdf_classes, np.int64),
            first_rows=np.searchsorted(state_of_row[rows], np.arange(len(pdf_classes) + 1)),
            rows=rows,
            row_pdfs=np.array(model.tuples[:, 2:], np.int64, order="C"),
            first_ids=np.searchsorted(model.ids.rows, np.arange(len(model.tuples) + 1)),
            id_targets=model.ids.targets.astype(np.int64),
            loop_of_id=model.loop_of_id.astype(np.int64),
        )
