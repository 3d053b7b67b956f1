"""What the executor needs of an objective. Objectives are maximised, as in nnet3."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from components.backends.reference import Array, Backend
from components.graph.arena import Arena


@dataclass(frozen=True)
class Head:
    """One output of the network, as (time, batch, dim) in time order."""

    value: Array
    derivative: Array | None  # for the objective to overwrite
    needs_softmax: bool  # `value` is the input of a closing log-softmax


class Scorer(ABC):
    """An objective for one shape of minibatch. It owns the device buffers that supervision is fed to."""

    @abstractmethod
    def feed(self, supervision: Any) -> None: ...

    @abstractmethod
    def record(self, arena: Arena, heads: Mapping[str, Head], totals: Array) -> None:
        """Record operations that add to the float64 `totals` and fill in the derivatives."""


class Objective(ABC):
    outputs: tuple[str, ...] = ("output",)
    # Names of the sums that scoring adds to. All after the first are reported per unit of weight.
    totals: tuple[str, ...] = ("weight", "objective")
    applies_softmax = False  # whether it takes over a closing log-softmax
    works_in_place = False  # whether a head's derivative may be the same array as its value

    def capacity(self, supervision: Any) -> Hashable:
        """What the size of a scorer's buffers depends on, apart from the minibatch's shape."""
        return None

    @abstractmethod
    def scorer(self, ops: Backend, frames: int, batch: int, capacity: Any) -> Scorer: ...
