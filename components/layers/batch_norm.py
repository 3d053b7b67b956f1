"""Batch normalisation as Kaldi has it: no learned scale or offset."""

from collections.abc import Iterable

import numpy as np

from components.backends.arguments import Normalization
from components.layers.base.component import Component
from components.layers.base.fields import BOOL, DIM, DOUBLE, FLOAT, VECTOR, Field, Values
from components.layers.base.options import Options
from components.layers.fused_norm import fuse_around
from components.matrix.arrays import Array
from components.steps.builder import Fusion
from components.steps.call import LayerCall
from components.steps.wiring import TimedNode, Wiring
from storage.errors import require


class BatchNorm(Component):
    """Gives each column a mean of 0 and a root mean square of target-rms.

    `statistics` holds the sums, the sums of squares, and the count.
    """

    kind = "BatchNormComponent"
    fields = (
        Field("<Dim>", "dim", DIM, key="dim"),
        Field("<BlockDim>", "block_dim", DIM, 0, "block-dim"),
        Field("<Epsilon>", "epsilon", FLOAT, 0.001, "epsilon"),
        Field("<TargetRms>", "target_rms", FLOAT, 1.0, "target-rms"),
        Field("<TestMode>", "test_mode", BOOL, False, "test-mode"),
        Field("<Count>", "count", DOUBLE, 0.0),
        Field("<StatsMean>", "mean", VECTOR),
        Field("<StatsVar>", "variance", VECTOR),
    )
    block_dim: int
    epsilon: float
    target_rms: float
    test_mode: bool

    @classmethod
    def initialize(cls, values: Values, options: Options, rng: np.random.Generator) -> None:
        values["mean"] = values["variance"] = np.zeros(values["block_dim"] or values["dim"])

    def assemble(self, values: Values) -> None:
        self.block_dim = self.block_dim or self.dim
        require(self.dim % self.block_dim == 0, "block-dim must divide dim")
        require(self.epsilon > 0 and self.target_rms > 0, "epsilon and target-rms must be positive")
        mean = values["mean"].astype(float)
        variance = values["variance"]
        require(len(mean) == len(variance) == self.block_dim, "the statistics do not have block-dim values")
        require(values["count"] >= 0, "the count is negative")
        self.statistics = values["count"] * np.concatenate([mean, variance + mean**2, [1]])

    @property
    def count(self) -> float:
        return float(self.statistics[-1])

    @property
    def mean(self) -> np.ndarray:
        return self.statistics[: self.block_dim] / (self.count or 1)

    @property
    def variance(self) -> np.ndarray:
        return self.statistics[self.block_dim : -1] / (self.count or 1) - self.mean**2

    def applied_vectors(self) -> dict[str, np.ndarray]:
        """Return the "offsets" that it adds outside training, and the "scales" that it then multiplies by."""
        variance = self.variance.clip(0) if self.count else np.ones(self.block_dim)
        return {"offsets": -self.mean, "scales": self.target_rms / np.sqrt(variance + self.epsilon)}

    @property
    def has_fixed_statistics(self) -> bool:
        return self.test_mode

    def fix_statistics(self) -> None:
        self.test_mode = self.test_mode or self.count > 0

    def normalization(self, call: LayerCall) -> Normalization:
        """Return the arguments of the backend's normalisation, for this call."""
        from_batch = call.gathers_statistics and not self.test_mode
        moments = call.scratch((2, self.dim))
        return Normalization(
            call.statistics, from_batch, self.epsilon, self.target_rms, call.controls, moments
        )

    @property
    def can_recur(self) -> bool:
        return False

    def fusions(self, node: TimedNode, wiring: Wiring) -> Iterable[Fusion]:
        return fuse_around(node, self.normalization, wiring)

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        call.memo = self.normalization(call)
        call.ops.normalize_forward(call.memo, x, y)

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        call.ops.normalize_backward(call.memo, x, dy, dx)
