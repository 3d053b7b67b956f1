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
    """What a program is run for."""

    TRAIN = "train"
    CALIBRATE = "calibrate"  # forward only, with batch statistics and no dropout
    TEST = "test"


def rows(activations: Array) -> Array:
    """View a (time, batch, dim) array, or a column range of one, as a matrix with a row for each frame."""
    return activations.reshape(activations.shape[0] * activations.shape[1], activations.shape[2])


def _assign(target: Array, function: Callable[..., Array], *arguments: Any) -> None:
    target[...] = function(*arguments).reshape(target.shape)


@dataclass(frozen=True)
class Preconditioning:
    """What a layer is to measure for natural gradient at this step."""

    sides: Sequence[Preconditioner | None]  # one for each of its estimations; None for one of dimension 1
    starting: bool  # fit the estimates to this minibatch before using them
    refreshing: bool  # the estimates move toward this minibatch afterwards

    def initial_refreshes(self, row_count: int, rank: int) -> int:
        """Return how often an estimate is refreshed on this minibatch before it is used, as in Kaldi."""
        if not self.starting:
            return 0
        return 3 if row_count > rank else 1


@dataclass
class LayerCall:
    """The backend, memory and parameters that one node's component uses in one program.

    The arrays are on the device, apart from `times`.
    """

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
    # For a matrix that several nodes share: collects this node's spliced input and output derivative.
    shared_samples: list[tuple[Array, Array]] | None = None
    measured_rows: int = 0  # set by a layer that leaves the preconditioning of its matrix to the update
    # That layer also lists here, for each side, where HᵀH is to go and H itself.
    projections: list[tuple[Array, Array]] = field(default_factory=list)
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
        """The salt for random numbers that differ from frame to frame."""
        return self.salt + (self.first_position << 14)  # above the number of any node

    def scratch(self, shape: Sequence[int], dtype: Any = None) -> Array:
        """Take a buffer that lasts until the backward pass is done. Its default type is the parameters'."""
        self._held.append(self.arena.take(shape, dtype or self.ops.dtype))
        return self._held[-1]

    def operand(self, matrix: Array) -> Array:
        """Return `matrix` in the activations' type, since both operands of a GEMM must have one type."""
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
        sources = []
        for argument in arguments:
            if self._is_reduced(argument):
                widened = self.arena.take(argument.shape, self.ops.dtype)
                self.ops.scaled_copy(rows(widened), rows(argument))
                copies.append(widened)
                sources.append(widened)
            else:
                sources.append(argument)
        result = target
        if self._is_reduced(target):
            result = self.arena.take(target.shape, self.ops.dtype)
            copies.append(result)
        self.ops.emit(_assign, result, function, *sources)
        if result is not target:
            self.ops.scaled_copy(rows(target), rows(result))
        for copy in copies:
            self.arena.release(copy)

    def _is_reduced(self, argument: Any) -> bool:
        """Return whether the argument is an array of lower precision than the parameters."""
        dtype = getattr(argument, "dtype", None)
        return dtype is not None and dtype == self.ops.activation_dtype and dtype != self.ops.dtype

    def release(self) -> None:
        """Give every buffer from `scratch` back to the arena."""
        while self._held:
            self.arena.release(self._held.pop())
