"""The bundles of arrays and constants that the larger operations take."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol

import ml_dtypes
import numpy as np

from components.matrix.arrays import Array

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


class Control(IntEnum):
    """Slots of the float64 device array that holds what changes from step to step.

    A recorded program reads them when it runs, so it never has to be recorded again.
    """

    LEARNING_RATE = 0
    L2_COUNT = 1  # what multiplies each component's l2-regularize
    STEP_SCALE = 2  # 1, except in backstitch
    MAX_CHANGE = 3  # of the whole update; 0 for no limit
    DROPOUT = 4  # negative leaves each component its own proportion
    SEED = 5  # below 2**32
    STATISTICS_DECAY = 6  # of batch-norm's


class ActivationKind(IntEnum):
    RELU = 0
    TANH = 1
    SIGMOID = 2


@dataclass(frozen=True)
class Activation:
    """A nonlinearity, with the statistics and thresholds of its self-repair."""

    kind: ActivationKind
    statistics: Array | None  # float64: sums of values, sums of slopes, count. None leaves them alone.
    block_dim: int  # columns this far apart are repaired as one unit
    lower: float  # a unit whose mean slope is below this is repaired
    upper: float  # and, for ReLU, one above this
    repair_scale: float


@dataclass(frozen=True)
class Bypass:
    """A scaled earlier value that is added to a layer's output, as in TDNN-F."""

    source: Array  # (source times, batch, dim); in the backward pass, its derivative
    positions: Array  # int32: for each output time its position in `source`, none twice
    scale: float
    accumulate: bool = False  # in the backward pass: add to the derivative


@dataclass(frozen=True, eq=False)
class Energy:
    """A request for a sum of squares of activations, weighted by time, as a GEMM would round them.

    total[0] becomes `start` plus that sum. With a `start` of None, the sum is added to total[0].
    """

    total: Array  # float64
    weights: Array  # float32
    start: float | None


@dataclass(frozen=True)
class Splicing:
    """How the rows of a narrow array lie side by side in a spliced one, a tap at a time."""

    positions: Array  # int32 (taps, times written): the time that is read, or -1 for none
    interleaved: bool  # the taps alternate column by column


@dataclass(frozen=True)
class Normalization:
    """y = mask * batch_norm(relu(x)) + bypass, where all but the batch-norm is optional."""

    statistics: Array  # float64: sums, sums of squares, count. If it is narrower than x, its columns repeat.
    from_batch: bool  # use this minibatch's moments and add them to `statistics`, or use `statistics`
    epsilon: float
    target_rms: float
    controls: Array
    moments: Array  # (2, dim): the mean and the scale, kept from the forward pass for the backward one
    relu: Activation | None = None
    mask: Array | None = None  # (batch, dim)
    bypass: Bypass | None = None
    energy: Energy | None = None  # of what the pass writes
    repeated: bool = False  # in the forward pass: `moments` are already set, and no statistics change

    @property
    def block_dim(self) -> int:
        return len(self.statistics) // 2


@dataclass(frozen=True)
class TimeMap:
    """Target time targets[i] takes the sum of the source times sources[starts[i]:starts[i + 1]]."""

    targets: Array  # int32, like the others
    starts: Array
    sources: Array


@dataclass(frozen=True)
class Cells:
    """What an LSTM's cells read. The first three have a row for each frame, and may be column ranges."""

    gates: Array  # the input gates, the forget gates, the candidates and the output gates, before squashing
    previous: Array  # the cells' last values
    scales: Array | None  # dropout's factor for the input, forget and output gates
    peepholes: Array  # (3, cells)


@dataclass(frozen=True)
class Truncation:
    """The limits that backprop truncation puts on the norm of each row of a derivative."""

    scale: float
    longest: float  # the clipping threshold: a longer row is shortened to this
    longest_crossing: float  # the zeroing threshold: a longer row at a boundary becomes zero
    boundaries: Array  # int32: for each row, whether it is at a boundary


@dataclass(frozen=True)
class Chunks:
    """A minibatch of features while still compressed. Rows past an utterance's ends repeat its edge."""

    blobs: Sequence[bytes | memoryview]  # each chunk's whole utterance, as a CompressedMatrix
    first_rows: np.ndarray
    length: int
    scale: np.ndarray  # (batch, dim): features are decoded * scale + offset
    offset: np.ndarray


@dataclass(frozen=True)
class UpdateTable:
    """The flat buffers, and one row for each block of them that is trained as a unit."""

    parameters: Array
    gradient: Array
    velocity: Array | None  # None if no block has momentum
    bounds: Array  # int64 (blocks, 2): start and stop in the flat buffers
    rules: Array  # float64 (blocks, 4): rate factor, l2-regularize, max-change, momentum
    gains: Array  # float64 (blocks,): natural gradient's rescaling of the gradient
    controls: Array
    counts: Array  # float64 (blocks + 2,): max-change hits by block, then of the whole, then dropped updates


class Workspace(Protocol):
    """Where an operation gets large temporary buffers while it is recorded. `Arena` is one."""

    def take(self, shape: Sequence[int], dtype: Any = None) -> Array: ...

    def release(self, buffer: Array) -> None: ...

    def constant(self, values: np.ndarray, dtype: Any = np.int32) -> Array: ...


def layout(matrix: Array) -> tuple[bool, int]:
    """Return whether a view is the transpose of a row-major matrix, and that one's row stride in elements."""
    rows, columns = matrix.shape
    down, across = (stride // matrix.itemsize for stride in matrix.strides)
    if across == 1 or columns == 1:
        return False, down if rows > 1 else columns
    if down == 1 or rows == 1:
        return True, across
    raise ValueError("a GEMM operand must be contiguous along one axis")
