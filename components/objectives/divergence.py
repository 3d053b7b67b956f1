"""Minus the KL divergence from another model's outputs, each taken through a softmax."""

from collections.abc import Mapping

import numpy as np

from components.backends.arena import Arena
from components.backends.reference import Backend
from components.matrix.arrays import Array
from components.matrix.nonlinear import softmax
from components.objectives.base import Head, Objective, Scorer
from components.steps.call import rows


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
        self.ops.upload(self.wanted, self.weight * softmax(supervision))

    def record(self, arena: Arena, heads: Mapping[str, Head], totals: Array) -> None:
        head = heads["output"]
        found, wanted = (arena.take(self.wanted.shape, head.value.dtype) for _ in range(2))
        self.ops.scaled_copy(rows(wanted), rows(self.wanted))  # activations may be bf16
        self.ops.log_softmax_forward(rows(head.value), rows(found))
        self.ops.log_softmax_backward(rows(found), rows(wanted), rows(head.derivative))
