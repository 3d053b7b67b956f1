"""Frame-level cross-entropy against labels or sparse posteriors."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from components.backends.arena import Arena
from components.backends.reference import Backend
from components.layers.base.component import Component
from components.layers.nonlinear import LogSoftmax
from components.matrix.arrays import Array
from components.objectives.base import Head, Objective, Scorer


@dataclass(frozen=True)
class Labels:
    """The labels of a minibatch and their weights, each as (time, batch, labels a frame).

    Each frame's heaviest label comes first. Padding has weight 0.
    """

    ids: np.ndarray
    weights: np.ndarray


class CrossEntropy(Objective):
    """The weighted log-probability of the labels. It applies a closing log-softmax itself."""

    totals = ("weight", "objective", "accuracy")
    works_in_place = True

    def absorbs(self, closing: Component) -> bool:
        return isinstance(closing, LogSoftmax)

    def capacity(self, supervision: Labels) -> int:
        return supervision.ids.shape[2]

    def scorer(self, ops: Backend, frames: int, batch: int, capacity: int) -> Scorer:
        return _Scorer(ops, (frames, batch, capacity))


class _Scorer(Scorer):
    def __init__(self, ops: Backend, shape: tuple[int, ...]) -> None:
        self.ops = ops
        self.ids = ops.empty(shape, np.int32)
        self.weights = ops.empty(shape)

    def feed(self, supervision: Labels) -> None:
        self.ops.upload(self.ids, supervision.ids)
        self.ops.upload(self.weights, supervision.weights)

    def record(self, arena: Arena, heads: Mapping[str, Head], totals: Array) -> None:
        head = heads["output"]
        self.ops.cross_entropy(head.value, self.ids, self.weights, head.absorbed, totals, head.derivative)
