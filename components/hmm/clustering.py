"""Growing a tree of left biphones, by the likelihood of Gaussians on aligned frames."""

import heapq
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.sparse import csr_array

from components.hmm.phone_set import PhoneSet
from components.hmm.transition_model import TransitionModel
from components.hmm.tree import PDF_CLASS, Node, Question, Tree
from components.hmm.word_positions import BEGIN, END, INTERNAL, SINGLETON

# The columns of a context. The first two are also the places in the tree's window.
_LEFT_PHONE, _PHONE, _PDF_CLASS = range(3)
_CEPSTRA = 13
_MIN_LEAF_FRAMES = 100
_VARIANCE_FLOOR = 0.01  # as a share of the variance of all the frames
_POSITION_QUESTIONS = ([BEGIN], [END], [INTERNAL], [SINGLETON], [BEGIN, SINGLETON], [END, SINGLETON])


class TreeStatistics(NamedTuple):
    contexts: np.ndarray  # rows of the phone before, the phone, and the pdf class
    sums: np.ndarray  # for each: how many frames it has, their sum, and the sum of their squares

    @classmethod
    def of_alignment(
        cls, transition_ids: np.ndarray, features: np.ndarray, model: TransitionModel, stride: int
    ) -> "TreeStatistics":
        """Make a row for each frame of an alignment. `features` are cepstra, `stride` rows to a frame."""
        phones = model.phone_of_id[transition_ids]
        is_loop = model.is_self_loop[transition_ids]
        phone_sequence = np.append(0, phones[~is_loop])
        left_phones = phone_sequence[np.cumsum(~is_loop) - 1]

        cepstra = features[:, :_CEPSTRA] - features[:, :_CEPSTRA].mean(axis=0)
        rows = stride * np.arange(len(transition_ids))
        before = cepstra.take(rows - 2, axis=0, mode="clip")
        now = cepstra.take(rows, axis=0, mode="clip")
        after = cepstra.take(rows + 2, axis=0, mode="clip")
        with_deltas = np.hstack([now, after - before, after + before - 2 * now])
        sums = np.hstack([np.ones((len(rows), 1)), with_deltas, with_deltas**2])
        return cls(np.stack([left_phones, phones, is_loop], axis=1), sums)

    @classmethod
    def merged(cls, parts: list["TreeStatistics"]) -> "TreeStatistics":
        """Add up the rows that have the same context."""
        contexts = np.concatenate([part.contexts for part in parts])
        sums = np.concatenate([part.sums for part in parts])
        keys = contexts @ (1 << 32, 2, 1)
        _, first_rows, group_of_row = np.unique(keys, return_index=True, return_inverse=True)
        return cls(contexts[first_rows], _sum_by_group(sums, group_of_row, len(first_rows)))


def _sum_by_group(sums: np.ndarray, group_of_row: np.ndarray, group_count: int) -> np.ndarray:
    row_count = len(group_of_row)
    membership = csr_array(
        (np.ones(row_count), (group_of_row, np.arange(row_count))), (group_count, row_count)
    )
    return membership @ sums


def _means_and_variances(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means, mean_squares = np.split(sums[..., 1:] / np.maximum(sums[..., :1], 1), 2, axis=-1)
    return means, mean_squares - means**2


def _roots(phones: PhoneSet, shared_with: Mapping[str, str]) -> np.ndarray:
    """Number the tree's roots, and return that of each phone. The forms of a base phone share one."""
    base_numbers = [phones.base_numbers[shared_with.get(name, name)] for name in phones.base_names]
    return np.unique(base_numbers, return_inverse=True)[1]


def _monophone_nodes(roots: np.ndarray) -> list[Node]:
    """Make the nodes that ask for the root and then for the pdf class. The leaves come last, in pdf order."""
    root_count = int(roots.max()) + 1
    first_class_question = root_count - 1
    first_leaf = first_class_question + root_count
    nodes: list[Node] = []
    for root in range(root_count - 1):
        phones = frozenset(np.flatnonzero(roots == root).tolist()) - {0}
        if_not = root + 1 if root < root_count - 2 else first_leaf - 1
        nodes.append(Question(_PHONE, phones, [first_class_question + root, if_not]))
    for root in range(root_count):
        nodes.append(Question(PDF_CLASS, None, [first_leaf + 2 * root, first_leaf + 2 * root + 1]))
    return [*nodes, *range(2 * root_count)]


def monophone_tree(phones: PhoneSet, shared_with: Mapping[str, str]) -> Tree:
    """Make a tree that ignores context. `shared_with` names the base phone whose pdfs a rare one uses."""
    return Tree(width=2, centre=1, nodes=_monophone_nodes(_roots(phones, shared_with)))


def _acoustic_classes(statistics: TreeStatistics, roots: np.ndarray) -> np.ndarray:
    """Cluster the phones by their sound. Returns a mask of phones for each cluster, from single roots up."""
    root_sums = _sum_by_group(statistics.sums, roots[statistics.contexts[:, _PHONE]], roots.max() + 1)
    means, _ = _means_and_variances(root_sums)
    _, overall_variance = _means_and_variances(root_sums.sum(axis=0))
    clusters = list(np.eye(len(means), dtype=bool))
    for one, other in linkage(means / np.sqrt(overall_variance + 1e-6), "ward")[:-1, :2].astype(int):
        clusters.append(clusters[one] | clusters[other])
    return np.array(clusters)[:, roots]


class _Split(NamedTuple):
    """The best way to split a leaf. The one that gains the most sorts first."""

    negated_gain: float
    node: int
    key: int
    yes_phones: np.ndarray  # a mask
    yes_rows: np.ndarray  # of the statistics
    no_rows: np.ndarray


class _Splitter:
    """Finds the question that best splits a leaf: about the phone before, or about the position in a word."""

    def __init__(self, statistics: TreeStatistics, phones: PhoneSet, roots: np.ndarray) -> None:
        self._statistics = statistics
        self._left_questions = _acoustic_classes(statistics, roots)
        self._position_questions = np.array(
            [np.isin(phones.positions.of_phone, positions) for positions in _POSITION_QUESTIONS]
        )
        _, overall_variance = _means_and_variances(statistics.sums.sum(axis=0))
        self._floor = _VARIANCE_FLOOR * overall_variance + 1e-9

    def _log_likelihood(self, sums: np.ndarray) -> np.ndarray:
        _, variances = _means_and_variances(sums)
        return -0.5 * sums[..., 0] * np.log(np.maximum(variances, self._floor)).sum(axis=-1)

    def best_split(self, node: int, rows: np.ndarray) -> _Split | None:
        contexts = self._statistics.contexts[rows]
        sums = self._statistics.sums[rows]
        answers = np.vstack(
            [
                self._left_questions[:, contexts[:, _LEFT_PHONE]],
                self._position_questions[:, contexts[:, _PHONE]],
            ]
        )
        whole = sums.sum(axis=0)
        yes = answers @ sums
        no = whole - yes
        gains = self._log_likelihood(yes) + self._log_likelihood(no) - self._log_likelihood(whole)
        gains[np.minimum(yes[:, 0], no[:, 0]) < _MIN_LEAF_FRAMES] = 0
        best = int(gains.argmax())
        if not gains[best] > 0:
            return None
        if best < len(self._left_questions):
            key = _LEFT_PHONE
            yes_phones = self._left_questions[best]
        else:
            key = _PHONE
            yes_phones = self._position_questions[best - len(self._left_questions)]
        return _Split(-gains[best], node, key, yes_phones, rows[answers[best]], rows[~answers[best]])


def grow_tree(
    statistics: TreeStatistics, phones: PhoneSet, shared_with: Mapping[str, str], max_leaves: int
) -> Tree:
    """Split the leaves of a monophone tree, the best first, until there are enough or frames run short."""
    roots = _roots(phones, shared_with)
    splitter = _Splitter(statistics, phones, roots)
    nodes = _monophone_nodes(roots)
    leaf_count = 2 * (int(roots.max()) + 1)
    first_leaf = len(nodes) - leaf_count
    queue: list[_Split] = []

    def consider(node: int, rows: np.ndarray) -> None:
        if split := splitter.best_split(node, rows):
            heapq.heappush(queue, split)

    pdf_of_row = 2 * roots[statistics.contexts[:, _PHONE]] + statistics.contexts[:, _PDF_CLASS]
    silence_pdf_count = 2 * int(roots[phones.positions.silence_phones].max() + 1)  # these have no context
    for pdf in range(silence_pdf_count, leaf_count):
        consider(first_leaf + pdf, np.flatnonzero(pdf_of_row == pdf))
    while queue and leaf_count < max_leaves:
        split = heapq.heappop(queue)
        yes_node = len(nodes)
        no_node = yes_node + 1
        nodes += [nodes[split.node], leaf_count]  # the first keeps the old pdf, and the second has a new one
        leaf_count += 1
        yes_phones = frozenset(np.flatnonzero(split.yes_phones).tolist())
        nodes[split.node] = Question(split.key, yes_phones, [yes_node, no_node])
        consider(yes_node, split.yes_rows)
        consider(no_node, split.no_rows)
    return Tree(width=2, centre=1, nodes=nodes)
