"""What a component is given while it records its operations."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from components.backends.reference import Array, Backend
from components.graph.arena import Arena


class Mode(Enum):
    TRAIN = "train"
    CALIBRATE = "calibrate"  # forward only, with batch statistics and no dropout
    TEST = "test"


def rows(activations: Array) -> Array:
    """A (time, batch, dim) array, or a column range of one, as a matrix without a copy."""
    return activations.reshape(activations.shape[0] * activations.shape[1], activations.shape[2])


@dataclass
class Site:
    """One component in one program. The arrays are on the device."""

    ops: Backend
    arena: Arena
    mode: Mode
    controls: Array
    times: np.ndarray  # of the output, in the order in which they are stored
    salt: int  # tells this node's random numbers from the others'
    parameters: Array
    statistics: Array
    gradient: Array | None  # shaped like `parameters`, if the component is being trained
    memo: Any = None  # whatever the forward pass leaves for the backward one
    _held: list[Array] = field(default_factory=list)

    @property
    def training(self) -> bool:
        return self.mode is Mode.TRAIN

    @property
    def gathers_statistics(self) -> bool:
        return self.mode is not Mode.TEST

    def scratch(self, shape: Sequence[int], dtype: Any = None) -> Array:
        """A buffer, by default of the parameters' type, that lasts until the backward pass is done."""
        self._held.append(self.arena.take(shape, dtype or self.ops.dtype))
        return self._held[-1]

    def release(self) -> None:
        while self._held:
            self.arena.release(self._held.pop())
