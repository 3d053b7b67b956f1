"""Scales each frame to a given root mean square: the "renorm" of Kaldi's recipes."""

import numpy as np

from components.layers.base.component import Component
from components.layers.base.fields import BOOL, DIM, DOUBLE, FLOAT, VECTOR, Field, Values, legacy, optional
from components.layers.base.options import Options, parse_dim
from components.matrix.arrays import Array
from components.steps.call import LayerCall
from storage.errors import require


class Normalize(Component):
    """Scales each block of block-dim columns to a root mean square of target-rms.

    With add-log-stddev, each block is followed by the logarithm of its root mean square.
    """

    kind = "NormalizeComponent"
    fields = (
        Field("<InputDim>", "dim", DIM, None),
        legacy("<Dim>", "dim", DIM),
        optional("<BlockDim>", "block_dim", DIM, None, "block-dim"),
        Field("<TargetRms>", "target_rms", FLOAT, 1.0, "target-rms"),
        Field("<AddLogStddev>", "adds_log", BOOL, False, "add-log-stddev"),
        legacy("<ValueAvg>", "unused", VECTOR),
        legacy("<DerivAvg>", "unused", VECTOR),
        legacy("<Count>", "unused", DOUBLE),
    )
    floor = 2.0**-66  # of the mean square, in units of target-rms
    block_dim: int | None
    target_rms: float
    adds_log: bool

    @classmethod
    def initialize(cls, values: Values, options: Options, rng: np.random.Generator) -> None:
        values["dim"] = options.take("input-dim" if "input-dim" in options else "dim", parse_dim)

    def assemble(self, values: Values) -> None:
        require(self.dim, "<InputDim> is missing")
        if self.block_dim == self.dim:
            self.block_dim = None
        require(self.dim % self.block == 0, "block-dim must divide dim")
        require(1e-9 < self.target_rms < 1e9, "target-rms must be positive, and of a sensible size")

    @property
    def block(self) -> int:
        return self.block_dim or self.dim

    @property
    def output_dim(self) -> int:
        log_columns = self.dim // self.block if self.adds_log else 0
        return self.dim + log_columns

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        xp = call.ops.xp
        energy = self.block * self.target_rms**2

        def gains(x: Array) -> Array:
            return xp.maximum(xp.square(x).reshape(-1, self.block).sum(axis=1) / energy, self.floor) ** -0.5

        def output(x: Array, gains: Array) -> Array:
            scaled = x.reshape(-1, self.block) * gains
            return xp.hstack([scaled, xp.log(self.target_rms / gains)]) if self.adds_log else scaled

        call.memo = call.scratch((x.size // self.block, 1))
        call.assign(call.memo, gains, x)
        call.assign(y, output, x, call.memo)

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        energy = self.block * self.target_rms**2

        def derivative(x: Array, dy: Array, gains: Array) -> Array:
            scaled = x.reshape(-1, self.block) * gains
            dy = dy.reshape(len(gains), -1)
            is_above_floor = gains < self.floor**-0.5
            along = (dy[:, : self.block] * scaled).sum(axis=1, keepdims=True) * is_above_floor
            if self.adds_log:
                along -= dy[:, self.block :]
            scaled *= along / -energy
            scaled += dy[:, : self.block]
            scaled *= gains
            return scaled

        call.assign(dx, derivative, x, dy, call.memo)
