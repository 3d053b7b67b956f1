"""What the executor needs of an objective. Objectives are maximised, as in nnet3."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from components.backends.arena import Arena
from components.backends.reference import Backend
from components.layers.base.component import Component
from components.matrix.arrays import Array


@dataclass(frozen=True)
class Head:
    """One output of the network, as (time, batch, dim) in time order."""

    value: Array
    derivative: Array | None  # for the objective to overwrite
    absorbed: bool  # `value` is the input of a closing layer that the objective has taken over


class Scorer(ABC):
    """An objective for one shape of minibatch. It owns the device buffers that supervision is fed to."""

    @abstractmethod
    def feed(self, supervision: Any) -> None:
        """Copy one minibatch's supervision into the scorer's buffers."""

    @abstractmethod
    def record(self, arena: Arena, heads: Mapping[str, Head], totals: Array) -> None:
        """Record operations that add to the float64 `totals` and fill in the derivatives."""


class Objective(ABC):
    """A function of a network's outputs and their supervision, which makes a scorer for each shape."""

    outputs: tuple[str, ...] = ("output",)
    # Names of the sums that scoring adds to. All after the first are reported per unit of weight.
    totals: tuple[str, ...] = ("weight", "objective")
    works_in_place = False  # whether a head's derivative may be the same array as its value

    def absorbs(self, closing: Component) -> bool:
        """Return whether the objective applies this layer itself, where an output reads nothing else."""
        return False

    def capacity(self, supervision: Any) -> Hashable:
        """Return what the size of a scorer's buffers depends on, apart from the minibatch's shape."""
        return None

    @abstractmethod
    def scorer(self, ops: Backend, frames: int, batch: int, capacity: Any) -> Scorer:
        """Make a scorer for `batch` sequences of `frames` outputs, with buffers of this `capacity`."""
