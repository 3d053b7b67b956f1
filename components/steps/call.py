"""What a component is given while it records its operations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from components.backends.arena import Arena
from components.backends.natural_gradient import Preconditioner
from components.backends.reference import Backend
from components.matrix.arrays import Array


class Mode(Enum):
    TRAIN = "train"
    CALIBRATE = "calibrate"  # forward only, with batch statistics and no dropout
    TEST = "test"


def rows(activations: Array) -> Array:
    """A (time, batch, dim) array, or a column range of one, as a matrix without a copy."""
    return activations.reshape(activations.shape[0] * activations.shape[1], activations.shape[2])


def _assign(target: Array, function: Callable[..., Array], *arguments: Any) -> None:
    target[...] = function(*arguments).reshape(target.shape)


@dataclass(frozen=True)
class Preconditioning:
    """What a layer is to measure for natural gradient at this step."""

    sides: Sequence[Preconditioner | None]  # one for each of its estimations; None for one of dimension 1
    starting: bool  # fit the estimates to this minibatch before using them
    refreshing: bool  # the estimates move toward this minibatch afterwards


@dataclass
class LayerCall:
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
    preconditioning: Preconditioning | None = None
    first_position: int = 0  # of `times` among all the node's, where a loop hands it a few at a time
    witnessed: list[tuple[Array, Array]] | None = None  # takes a shared matrix's input and derivative
    measured_rows: int = 0  # set by a layer that leaves the preconditioning of its matrix to the update
    projections: list[tuple[Array, Array]] = field(default_factory=list)  # and each side's gram and H
    memo: Any = None  # whatever the forward pass leaves for the backward one
    _held: list[Array] = field(default_factory=list)

    @property
    def training(self) -> bool:
        return self.mode is Mode.TRAIN

    @property
    def gathers_statistics(self) -> bool:
        return self.mode is not Mode.TEST

    @property
    def frame_salt(self) -> int:
        """For random numbers that differ from frame to frame."""
        return self.salt + (self.first_position << 14)  # above the number of any node

    def scratch(self, shape: Sequence[int], dtype: Any = None) -> Array:
        """A buffer, by default of the parameters' type, that lasts until the backward pass is done."""
        self._held.append(self.arena.take(shape, dtype or self.ops.dtype))
        return self._held[-1]

    def operand(self, matrix: Array) -> Array:
        """`matrix` in the activations' type, since a GEMM takes two of a kind."""
        if matrix.dtype == self.ops.activation_dtype:
            return matrix
        rounded = self.scratch(matrix.shape, self.ops.activation_dtype)
        self.ops.scaled_copy(rounded, matrix)
        return rounded

    def assign(self, target: Array, function: Callable[..., Array], *arguments: Any) -> None:
        """Record target = function(*arguments), which is plain array code that never waits for the device.

        Activations of reduced precision are converted on the way in and out, so `function` never sees them.
        """
        copies: list[Array] = []

        def widened(array: Any, read: bool) -> Any:
            if getattr(array, "dtype", None) is None or not array.dtype == narrow != self.ops.dtype:
                return array
            copies.append(self.arena.take(array.shape, self.ops.dtype))
            if read:
                self.ops.scaled_copy(rows(copies[-1]), rows(array))
            return copies[-1]

        narrow = self.ops.activation_dtype
        sources, result = [widened(argument, True) for argument in arguments], widened(target, False)
        self.ops.emit(_assign, result, function, *sources)
        if result is not target:
            self.ops.scaled_copy(rows(target), rows(result))
        for copy in copies:
            self.arena.release(copy)

    def release(self) -> None:
        while self._held:
            self.arena.release(self._held.pop())
