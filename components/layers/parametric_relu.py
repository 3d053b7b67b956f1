"""A ReLU with trained slopes, from nnet1. `formats.stock_form` gives it a form that nnet3 can read."""

from collections.abc import Mapping

import numpy as np

from components import matrix
from components.layers.base.component import Component, UpdateRule
from components.layers.base.fields import DIM, FLOAT, Field, Values
from components.layers.base.options import Options, parse_float
from components.matrix.arrays import Array
from components.steps.call import LayerCall
from components.steps.vector_gradient import record_vector_gradient
from storage.errors import require


class ParametricRelu(Component):
    """Multiplies positive values by alpha and negative ones by beta, with a slope for each column.

    `parameters` has two rows: alpha, and then beta.
    """

    kind = "ParametricReluComponent"
    fields = (
        Field("<Dim>", "dim", DIM, key="dim"),
        Field("<AlphaLearnRateCoef>", "alpha_rate_factor", FLOAT, 0.0, "alpha-learn-rate-coef"),
        Field("<BetaLearnRateCoef>", "beta_rate_factor", FLOAT, 0.0, "beta-learn-rate-coef"),
        Field("<Momentum>", "momentum", FLOAT, None, "momentum"),
        Field("<MaxChange>", "max_change", FLOAT, 0.0, "max-change"),
    )
    alpha_rate_factor: float
    beta_rate_factor: float
    momentum: float | None  # None follows the trainer's setting
    max_change: float
    stock_parts: Mapping[str, Component] = {}  # those it was read from, so that writing it loses nothing

    @classmethod
    def initialize(cls, values: Values, options: Options, rng: np.random.Generator) -> None:
        for name, default in (("alpha", 1.0), ("beta", 0.0)):
            values[name] = np.full(values["dim"], options.take(name, parse_float, default))

    def assemble(self, values: Values) -> None:
        require(len(values["alpha"]) == len(values["beta"]) == self.dim, f"it needs {self.dim} slopes a side")
        require(min(*self.rate_factors, self.max_change) >= 0, "rates and max-change cannot be negative")
        require(0 <= (self.momentum or 0) < 1, "momentum must be at least 0 and below 1")
        self.parameters = np.array([values["alpha"], values["beta"]], np.float32)

    @property
    def alpha(self) -> np.ndarray:
        return self.parameters[0]

    @property
    def beta(self) -> np.ndarray:
        return self.parameters[1]

    @property
    def rate_factors(self) -> tuple[float, float]:
        return self.alpha_rate_factor, self.beta_rate_factor

    @property
    def parameter_count(self) -> int:
        return self.parameters.size

    def update_rules(self) -> list[UpdateRule]:
        # The update takes 1 - momentum of the velocity. With its own momentum, this takes all, as in nnet1.
        gain = 1 / (1 - (self.momentum or 0))
        return [
            UpdateRule(self.dim, factor * gain, max_change=self.max_change, momentum=self.momentum)
            for factor in self.rate_factors
        ]

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        call.assign(y, matrix.parametric_relu, x, *call.parameters)

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        call.assign(dx, matrix.parametric_relu_backward, x, dy, *call.parameters)
        if self.alpha_rate_factor:
            record_vector_gradient(call, 0, lambda x, dy: call.ops.xp.maximum(x, 0) * dy, x, dy)
        if self.beta_rate_factor:
            record_vector_gradient(call, 1, lambda x, dy: call.ops.xp.minimum(x, 0) * dy, x, dy)
