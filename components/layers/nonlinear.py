"""Nonlinearities, with the statistics of their activity that drive self-repair."""

from typing import ClassVar

import numpy as np

from components import matrix
from components.backends.arguments import Activation, ActivationKind
from components.layers.base.component import Component
from components.layers.base.fields import DIM, DOUBLE, FLOAT, VECTOR, Field, Values, optional
from components.matrix.arrays import Array
from components.steps.call import LayerCall
from storage.errors import require

_UNSET = -1000.0
_NO_VALUES = np.zeros(0, np.float32)
_COUNTERS = ("count", "oderiv_count", "dims_repaired", "dims_processed")


class Nonlinear(Component):
    """A component with the fields of Kaldi's NonlinearComponent.

    `statistics` holds the sums of the values and of the slopes, the count, and Kaldi's diagnostics.
    """

    fields: ClassVar[tuple[Field, ...]] = (
        Field("<Dim>", "dim", DIM, key="dim"),
        optional("<BlockDim>", "block_dim", DIM, None, "block-dim"),
        Field("<ValueAvg>", "mean_value", VECTOR, _NO_VALUES),
        Field("<DerivAvg>", "mean_slope", VECTOR, _NO_VALUES),
        Field("<Count>", "count", DOUBLE, 0.0),
        Field("<OderivRms>", "oderiv_rms", VECTOR, _NO_VALUES),
        Field("<OderivCount>", "oderiv_count", DOUBLE, 0.0),
        Field("<NumDimsSelfRepaired>", "dims_repaired", DOUBLE, 0.0),
        Field("<NumDimsProcessed>", "dims_processed", DOUBLE, 0.0),
        optional("<SelfRepairLowerThreshold>", "lower", FLOAT, _UNSET, "self-repair-lower-threshold"),
        optional("<SelfRepairUpperThreshold>", "upper", FLOAT, _UNSET, "self-repair-upper-threshold"),
        optional("<SelfRepairScale>", "repair_scale", FLOAT, 0.0, "self-repair-scale"),
    )
    statistics_last_one_job = True  # self-repair should judge a unit by its recent activity
    block_dim: int | None
    lower: float
    upper: float
    repair_scale: float

    def assemble(self, values: Values) -> None:
        if self.block_dim == self.dim:
            self.block_dim = None
        require(self.dim % (self.block_dim or 1) == 0, "block-dim must divide dim")
        require(0 <= self.repair_scale < 0.1, "self-repair-scale must be between 0 and 0.1")
        vectors = [values[name].astype(float) for name in ("mean_value", "mean_slope", "oderiv_rms")]
        require(
            all(len(vector) in (0, self.dim) for vector in vectors),
            f"statistics do not have dimension {self.dim}",
        )
        self._stored = [len(vector) > 0 for vector in vectors]
        value, slope, oderiv = (vector if len(vector) else np.zeros(self.dim) for vector in vectors)
        counters = [values[name] for name in _COUNTERS]
        self.statistics = np.concatenate(
            [value * counters[0], slope * counters[0], counters, oderiv**2 * counters[1]]
        )

    def _mean(self, vector_index: int, start: int, count: float) -> np.ndarray:
        """Return the mean of the sums that begin at `start`, or an empty vector if there never were any."""
        sums = self.statistics[start : start + self.dim]
        return sums / (count or 1) if self._stored[vector_index] or sums.any() else _NO_VALUES

    mean_value = property(lambda self: self._mean(0, 0, self.count))
    mean_slope = property(lambda self: self._mean(1, self.dim, self.count))
    oderiv_rms = property(lambda self: self._mean(2, 2 * self.dim + 4, self.oderiv_count).clip(0) ** 0.5)
    count = property(lambda self: float(self.statistics[2 * self.dim]))
    oderiv_count = property(lambda self: float(self.statistics[2 * self.dim + 1]))
    dims_repaired = property(lambda self: float(self.statistics[2 * self.dim + 2]))
    dims_processed = property(lambda self: float(self.statistics[2 * self.dim + 3]))


class SelfRepairing(Nonlinear):
    """An elementwise nonlinearity whose derivative pushes dead or saturated units back to work."""

    activation_kind: ClassVar[ActivationKind]
    default_lower: ClassVar[float]
    steepest = 0.0  # the slope at zero, if it saturates

    def activation(self, call: LayerCall) -> Activation:
        """Return the arguments of the backend's activation, for this call."""
        return Activation(
            kind=self.activation_kind,
            statistics=call.statistics[: 2 * self.dim + 1] if call.gathers_statistics else None,
            block_dim=self.block_dim or self.dim,
            lower=self.default_lower if self.lower == _UNSET else self.lower,
            upper=0.95 if self.upper == _UNSET else self.upper,
            repair_scale=self.repair_scale,
        )

    def saturations(self) -> list[float]:
        saturates = self.steepest and self.count and len(self.mean_slope)
        return [1 - self.mean_slope.mean() / self.steepest] if saturates else []

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        call.ops.activation_forward(self.activation(call), x, y)

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        call.ops.activation_backward(self.activation(call), y, dy, dx)


class Relu(SelfRepairing):
    kind = "RectifiedLinearComponent"
    activation_kind = ActivationKind.RELU
    default_lower = 0.05


class Tanh(SelfRepairing):
    kind = "TanhComponent"
    activation_kind = ActivationKind.TANH
    default_lower = 0.2
    steepest = 1.0


class Sigmoid(SelfRepairing):
    kind = "SigmoidComponent"
    activation_kind = ActivationKind.SIGMOID
    default_lower = 0.05
    steepest = 0.25


class Softmax(Nonlinear):
    kind = "SoftmaxComponent"
    floor = 1e-20  # so that its logarithm is finite

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        call.assign(y, lambda x: call.ops.xp.maximum(matrix.softmax(x), self.floor), x)

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        call.assign(dx, matrix.softmax_backward, y, dy)


class LogSoftmax(Nonlinear):
    kind = "LogSoftmaxComponent"

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        call.ops.log_softmax_forward(x, y)

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        call.ops.log_softmax_backward(y, dy, dx)


class TrainedSoftmax(LogSoftmax):
    """Stands in for a closing Softmax while cross-entropy trains the network."""
