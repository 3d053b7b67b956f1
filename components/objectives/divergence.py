"""Minus the KL divergence from another model's outputs, each taken through a softmax."""

from collections.abc import Mapping

import numpy as np

from components.backends.arena import Arena
from components.backends.reference import Backend
from components.matrix.arrays import Array
from components.matrix.nonlinear import softmax
from components.objectives.base import Head, Objective, Scorer


class Divergence(Objective):
    """Its supervision is the other's output, as (time, batch, dim). It adds to no totals."""

    totals = ()

    def __init__(self, weight: float) -> None:
        self.weight = weight

    def capacity(self, supervision: np.ndarray) -> int:
        return supervision.shape[2]

    def scorer(self, ops: Backend, frames: int, batch: int, capacity: int) -> Scorer:
        return _Scorer(ops, ops.empty((frames, batch, capacity)), self.weight)


class _Scorer(Scorer):
    def __init__(self, ops: Backend, wanted: Array, weight: float) -> None:
        self.ops, self.wanted, self.weight = ops, wanted, weight

    def feed(self, supervision: np.ndarray) -> None:
        self.ops.upload(self.wanted, supervision)

    def record(self, arena: Arena, heads: Mapping[str, Head], totals: Array) -> None:
        self.ops.emit(self._pull, heads["output"])

    def _pull(self, head: Head) -> None:
        assert head.derivative is not None
        found = softmax(head.value.astype(self.wanted.dtype, copy=False))
        head.derivative[...] = self.weight * (softmax(self.wanted) - found)
