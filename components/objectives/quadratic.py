"""Minus half the squared distance to dense targets."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from components.backends.arena import Arena
from components.backends.reference import Backend
from components.matrix.arrays import Array
from components.objectives.base import Head, Objective, Scorer


@dataclass(frozen=True)
class DenseTargets:
    """A target vector and a weight for each frame of a minibatch."""

    values: np.ndarray  # (time, batch, dim)
    weights: np.ndarray  # (time, batch, 1)


class Quadratic(Objective):
    """nnet3's quadratic objective, whose supervision is `DenseTargets`."""

    def capacity(self, supervision: DenseTargets) -> int:
        return supervision.values.shape[2]

    def scorer(self, ops: Backend, frames: int, batch: int, capacity: int) -> Scorer:
        return _Scorer(ops, (frames, batch, capacity))


class _Scorer(Scorer):
    def __init__(self, ops: Backend, shape: tuple[int, ...]) -> None:
        self.ops = ops
        self.values = ops.empty(shape)
        self.weights = ops.empty((*shape[:2], 1))

    def feed(self, supervision: DenseTargets) -> None:
        self.ops.upload(self.values, supervision.values)
        self.ops.upload(self.weights, supervision.weights)

    def record(self, arena: Arena, heads: Mapping[str, Head], totals: Array) -> None:
        self.ops.emit(self._score, heads["output"], totals)

    def _score(self, head: Head, totals: Array) -> None:
        error = self.values - head.value.astype(self.values.dtype, copy=False)
        weighted = error * self.weights
        totals[0] += self.weights.sum(dtype=np.float64)
        totals[1] -= 0.5 * (weighted * error).sum(dtype=np.float64)
        if head.derivative is not None:
            head.derivative[...] = weighted
