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

_LEFT, _OWN, _CLASS = range(3)  # the columns of a context. The first two are places in the window too.
_CEPSTRA = 13
_FEWEST_FRAMES = 100  # of a leaf
_LEAST_VARIANCE = 0.01  # as a share of the whole's
_PLACES = ([BEGIN], [END], [INTERNAL], [SINGLETON], [BEGIN, SINGLETON], [END, SINGLETON])


class Statistics(NamedTuple):
    contexts: np.ndarray  # rows of the phone before, the phone, and the pdf class
    sums: np.ndarray  # for each: the frames, their sum, and the sum of their squares

    @classmethod
    def of(cls, ids: np.ndarray, features: np.ndarray, model: TransitionModel, stride: int) -> "Statistics":
        """A row for each frame of an alignment. `features` are cepstra, at the input's rate."""
        rows, sources, targets = (own[ids] for own in model.ids)
        phones, is_loop = model.tuples[rows, 0], sources == targets
        lefts = np.append(0, phones[~is_loop])[np.cumsum(~is_loop) - 1]
        cepstra = features[:, :_CEPSTRA] - features[:, :_CEPSTRA].mean(axis=0)
        before, now, after = (
            cepstra.take(stride * np.arange(len(ids)) + shift, axis=0, mode="clip") for shift in (-2, 0, 2)
        )
        values = np.hstack([now, after - before, after + before - 2 * now])
        sums = np.hstack([np.ones((len(ids), 1)), values, values**2])
        return cls(np.stack([lefts, phones, is_loop], axis=1), sums)

    @classmethod
    def merged(cls, parts: list["Statistics"]) -> "Statistics":
        contexts, sums = (np.concatenate(own) for own in zip(*parts, strict=True))
        _, firsts, which = np.unique(contexts @ (1 << 32, 2, 1), return_index=True, return_inverse=True)
        return cls(contexts[firsts], _sums_by(which, len(firsts), sums))


def _sums_by(groups: np.ndarray, count: int, sums: np.ndarray) -> np.ndarray:
    return csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))), (count, len(groups))) @ sums


def _moments(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    means, squares = np.split(sums[..., 1:] / np.maximum(sums[..., :1], 1), 2, axis=-1)
    return means, squares - means**2


def _roots(phones: PhoneSet, stand_ins: Mapping[str, str]) -> np.ndarray:
    """For each phone, the number of the sound whose pdfs it has."""
    numbers = [phones.numbers[stand_ins.get(name, name)] for name in phones.sound_names]
    return np.unique(numbers, return_inverse=True)[1]


def _trunk(roots: np.ndarray) -> tuple[list[Node], int]:
    """It asks for the phone and the pdf class. Also returns its first leaf, after which all are in order."""
    count = int(roots.max()) + 1
    nodes: list[Node] = []
    for root in range(count - 1):
        own = frozenset(np.flatnonzero(roots == root).tolist()) - {0}
        nodes.append(Question(_OWN, own, [count - 1 + root, root + 1 if root < count - 2 else 2 * count - 2]))
    first = 2 * count - 1
    nodes += [Question(PDF_CLASS, None, [first + 2 * root, first + 2 * root + 1]) for root in range(count)]
    return [*nodes, *range(2 * count)], first


def monophone_tree(phones: PhoneSet, stand_ins: Mapping[str, str]) -> Tree:
    """`stand_ins` gives a sound that is too rare for pdfs of its own those of another."""
    return Tree(2, 1, _trunk(_roots(phones, stand_ins))[0])


def _likes(statistics: Statistics, roots: np.ndarray) -> np.ndarray:
    """A row for each set of phones that sound alike, from single sounds up."""
    by_sound = _sums_by(roots[statistics.contexts[:, _OWN]], roots.max() + 1, statistics.sums)
    means = _moments(by_sound)[0] / np.sqrt(_moments(by_sound.sum(axis=0))[1] + 1e-6)
    sets = list(np.eye(len(means), dtype=bool))
    for one, other in linkage(means, "ward")[:-1, :2].astype(int):
        sets.append(sets[one] | sets[other])
    return np.array(sets)[:, roots]


def grow_tree(statistics: Statistics, phones: PhoneSet, stand_ins: Mapping[str, str], leaves: int) -> Tree:
    """The best split comes first, until it has so many leaves or the frames are too few."""
    contexts, sums, roots = statistics.contexts, statistics.sums, _roots(phones, stand_ins)
    likes, places = _likes(statistics, roots), np.array([np.isin(phones.edges.kinds, own) for own in _PLACES])
    floor = _LEAST_VARIANCE * _moments(sums.sum(axis=0))[1] + 1e-9

    def likelihood(own: np.ndarray) -> np.ndarray:
        return -0.5 * own[..., 0] * np.log(np.maximum(_moments(own)[1], floor)).sum(axis=-1)

    def offer(node: int, rows: np.ndarray) -> None:
        answers = np.vstack([likes[:, contexts[rows, _LEFT]], places[:, contexts[rows, _OWN]]])
        whole, yes = sums[rows].sum(axis=0), answers @ sums[rows]
        gains = likelihood(yes) + likelihood(whole - yes) - likelihood(whole)
        gains[np.minimum(yes[:, 0], whole[0] - yes[:, 0]) < _FEWEST_FRAMES] = 0
        if gains[best := int(gains.argmax())] > 0:
            heapq.heappush(queue, (-gains[best], node, best, rows[answers[best]], rows[~answers[best]]))

    queue: list[tuple[float, int, int, np.ndarray, np.ndarray]] = []
    nodes, first = _trunk(roots)
    pdfs, count = 2 * roots[contexts[:, _OWN]] + contexts[:, _CLASS], len(nodes) - first
    for pdf in range(2 * int(roots[phones.edges.silences].max() + 1), count):  # silences have no context
        offer(first + pdf, np.flatnonzero(pdfs == pdf))
    while queue and count < leaves:
        _, node, best, *halves = heapq.heappop(queue)
        key, members = (_LEFT, likes[best]) if best < len(likes) else (_OWN, places[best - len(likes)])
        children = [len(nodes), len(nodes) + 1]
        nodes += [nodes[node], count]
        nodes[node], count = Question(key, frozenset(np.flatnonzero(members).tolist()), children), count + 1
        for child, rows in zip(children, halves, strict=True):
            offer(child, rows)
    return Tree(2, 1, nodes)
