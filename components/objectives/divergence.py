"""Minus the KL divergence from another model's outputs, each taken through a softmax."""

from collections.abc import Mapping

from components.backends.arena import Arena
from components.backends.reference import Backend
from components.matrix.arrays import Array
from components.objectives.base import Head, Objective, Scorer
from components.steps.call import rows


class Divergence(Objective):
    """Draws the output toward another model's, with this `weight`. It adds to no totals.

    Its supervision is the other model's output, as (time, batch, dim) on the device.
    """

    totals = ()

    def __init__(self, weight: float) -> None:
        self.weight = weight

    def capacity(self, supervision: Array) -> int:
        return supervision.shape[2]

    def scorer(self, ops: Backend, frames: int, batch: int, capacity: int) -> Scorer:
        return _Scorer(ops, ops.empty((frames * batch, capacity)), self.weight)


class _Scorer(Scorer):
    def __init__(self, ops: Backend, other_output: Array, weight: float) -> None:
        self.ops = ops
        self.other_output = other_output
        self.weight = weight

    def feed(self, supervision: Array) -> None:
        self.ops.scaled_copy(self.other_output, rows(supervision))

    def record(self, arena: Arena, heads: Mapping[str, Head], totals: Array) -> None:
        """Record the derivative, which is weight x (softmax(other) - softmax(output)).

        Passing an even distribution back through a log-softmax gives that distribution less the softmax,
        so the derivative is the difference of two such passes. They are in float32, as they nearly cancel.
        """
        ops = self.ops
        head = heads["output"]
        shape = self.other_output.shape
        output = arena.take(shape, ops.dtype)
        even = arena.take(shape, ops.dtype)
        log_softmax = arena.take(shape, ops.dtype)
        output_pass = arena.take(shape, ops.dtype)
        other_pass = arena.take(shape, ops.dtype)
        ops.scaled_copy(output, rows(head.value))
        ops.fill(even, self.weight / shape[1])
        for values, passed_back in ((output, output_pass), (self.other_output, other_pass)):
            ops.log_softmax_forward(values, log_softmax)
            ops.log_softmax_backward(log_softmax, even, passed_back)
        ops.scaled_copy(output_pass, other_pass, -1.0, accumulate=True)
        ops.scaled_copy(rows(head.derivative), output_pass)
        for buffer in (output, even, log_softmax, output_pass, other_pass):
            arena.release(buffer)
