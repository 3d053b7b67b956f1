"""A stand-in for an objective, which keeps a network's output for inference."""

from collections.abc import Mapping

import numpy as np

from components.backends.arena import Arena
from components.backends.reference import Backend
from components.matrix.arrays import Array
from components.objectives.base import Head, Objective, Scorer
from components.steps.call import rows


class KeepOutput(Objective):
    """Keeps the output `name`, and scores nothing."""

    def __init__(self, name: str = "output") -> None:
        self.outputs = (name,)

    def scorer(self, ops: Backend, frames: int, batch: int, capacity: None) -> "KeptOutput":
        return KeptOutput(ops)


class KeptOutput(Scorer):
    """The scorer of `KeepOutput`, which holds the output after a run."""

    def __init__(self, ops: Backend) -> None:
        self.ops = ops
        self.value: Array = None  # in float32, on the device. The executor's next program overwrites it

    def feed(self, supervision: None) -> None:
        """Do nothing, as there is no supervision."""

    def record(self, arena: Arena, heads: Mapping[str, Head], totals: Array) -> None:
        (head,) = heads.values()
        self.value = head.value
        if head.value.dtype != self.ops.dtype:
            self.value = arena.take(head.value.shape, self.ops.dtype)
            self.ops.scaled_copy(rows(self.value), rows(head.value))

    def fetch(self) -> np.ndarray:
        """Return the output on the host, as (time, batch, dim). Call it before another program runs."""
        return self.ops.to_host(self.value)
