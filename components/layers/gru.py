"""The nonlinear parts of gated recurrent units. Their gates are computed by other components."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from components.backends.natural_gradient import Estimation
from components.layers import affine
from components.layers.base.component import RATE_FIELDS, Updatable, random_normal
from components.layers.base.fields import DIM, DOUBLE, FLOAT, MATRIX, VECTOR, Field, Values
from components.layers.base.options import Options, parse_float
from components.matrix.arrays import Array
from components.steps.call import LayerCall, rows
from components.steps.multiply import record_matrix_gradient
from components.steps.vector_gradient import record_vector_gradient
from storage.errors import require

_CELLS = Field("<CellDim>", "dim", DIM, key="cell-dim")
_ACTIVITY = (
    Field("<ValueAvg>", "mean_value", VECTOR, None),
    Field("<DerivAvg>", "mean_slope", VECTOR, None),
    Field("<SelfRepairTotal>", "repaired", DOUBLE, 0.0),
    Field("<Count>", "count", DOUBLE, 0.0),
    Field("<SelfRepairThreshold>", "threshold", FLOAT, 0.2, "self-repair-threshold"),
    Field("<SelfRepairScale>", "repair_scale", FLOAT, 1e-5, "self-repair-scale"),
    affine.ALPHA,
)


class GruNonlinearity(Updatable, ABC):
    """Gives the candidate h, a tanh, and then (1 - z) h + z c for the update gate z and the last value c.

    `statistics` holds the sums of h and of its slope, and the count.
    """

    statistics_last_one_job = True
    threshold: float
    repair_scale: float
    alpha: float
    update_period: int
    input_part: slice  # the columns of the input's part of the candidate

    def assemble(self, values: Values) -> None:
        means = [
            np.zeros(self.dim) if values[name] is None else values[name]
            for name in ("mean_value", "mean_slope")
        ]
        require(all(len(mean) == self.dim for mean in means), f"statistics do not have dimension {self.dim}")
        require(values["count"] >= 0 and self.alpha >= 0, "the count or alpha is negative")
        require(0 <= self.repair_scale < 0.1, "self-repair-scale must be between 0 and 0.1")
        require(self.update_period > 0, "update-period must be positive")
        self.statistics = values["count"] * np.concatenate([*means, [1.0]])

    count = property(lambda self: float(self.statistics[-1]))
    mean_value = property(lambda self: self.statistics[: self.dim] / (self.count or 1))
    mean_slope = property(lambda self: self.statistics[self.dim : -1] / (self.count or 1))

    @property
    def output_dim(self) -> int:
        return 2 * self.dim

    def saturations(self) -> list[float]:
        return [1 - self.mean_slope.mean()] if self.count else []

    @property
    @abstractmethod
    def previous(self) -> slice:
        """The input columns of the last value c. Those of z are the first `dim`."""

    @abstractmethod
    def candidate(self, weights: Array, x: Array) -> Array:
        """Return the candidate before its tanh."""

    @abstractmethod
    def pass_back(self, weights: Array, x: Array, d_candidate: Array, dx: Array) -> None:
        """Add to dx the derivative that passes back through `candidate`."""

    @abstractmethod
    def record_gradient(self, call: LayerCall, x: Array, d_candidate: Array) -> None:
        """Record the gradient of the recurrent weights."""

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        xp = call.ops.xp
        dim = self.dim
        statistics = call.statistics

        def output(x: Array) -> Array:
            x = rows(x)
            h = xp.tanh(self.candidate(call.parameters, x))
            if call.gathers_statistics:
                statistics[:-1] += xp.nan_to_num(
                    xp.concatenate([h.sum(axis=0), len(h) - (h * h).sum(axis=0)])
                )
                statistics[-1] += len(h)
            return xp.hstack([h, h + x[:, :dim] * (x[:, self.previous] - h)])

        call.assign(y, output, x)

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        xp = call.ops.xp
        dim = self.dim
        statistics = call.statistics

        def before_tanh(x: Array, y: Array, dy: Array) -> Array:
            h = y[:, :, :dim]
            is_saturated = statistics[dim:-1] < self.threshold * statistics[-1]
            d_h = dy[:, :, :dim] + dy[:, :, dim:] * (1 - x[:, :, :dim])
            return d_h * (1 - h * h) - h * (is_saturated * h.dtype.type(self.repair_scale))

        def derivative(x: Array, y: Array, dy: Array, d_candidate: Array) -> Array:
            x = rows(x)
            d_value = rows(dy)[:, dim:]
            result = xp.zeros_like(x)
            result[:, :dim] = d_value * (x[:, self.previous] - rows(y)[:, :dim])
            result[:, self.previous] = d_value * x[:, :dim]
            self.pass_back(call.parameters, x, rows(d_candidate), result)
            return result

        d_candidate = call.arena.take((*x.shape[:2], dim))
        call.assign(d_candidate, before_tanh, x, y, dy)
        call.assign(dx, derivative, x, y, dy, d_candidate)
        if call.gradient is not None:
            self.record_gradient(call, x, d_candidate)
        call.arena.release(d_candidate)


class Gru(GruNonlinearity):
    """A GRU's nonlinear part, with a full recurrent matrix.

    It reads z, the reset gate r, the input's part of the candidate, c, and any projection s of c.
    """

    kind = "GruNonlinearityComponent"
    fields = (
        *RATE_FIELDS,
        _CELLS,
        Field("<RecurrentDim>", "recurrent_dim", DIM, 0, "recurrent-dim"),
        Field("<w_h>", "weights", MATRIX),
        *_ACTIVITY,
        Field("<RankInOut>", "rank_in", DIM, 20, "rank-in"),
        Field("", "rank_out", DIM, 80, "rank-out"),
        affine.PERIOD,
    )
    recurrent_dim: int
    rank_in: int
    rank_out: int

    @classmethod
    def initialize(cls, values: Values, options: Options, rng: np.random.Generator) -> None:
        dim = values["dim"]
        values["recurrent_dim"] = values["recurrent_dim"] or dim
        deviation = options.take("param-stddev", parse_float, dim**-0.5)
        values["weights"] = random_normal(rng, (dim, values["recurrent_dim"]), deviation)

    def assemble(self, values: Values) -> None:
        self.parameters = np.array(values["weights"], np.float32)
        require(
            self.parameters.shape == (self.dim, self.recurrent_dim), "w_h is not cell-dim by recurrent-dim"
        )
        require(0 < self.recurrent_dim <= self.dim, "recurrent-dim may not exceed cell-dim")
        super().assemble(values)
        dim = self.dim
        width = self.recurrent_dim
        self.reset = slice(dim, dim + width)
        self.input_part = slice(dim + width, 2 * dim + width)
        self.state = slice(self.input_dim - width, self.input_dim)

    weights = property(lambda self: self.parameters)

    @property
    def input_dim(self) -> int:
        projection_dim = self.recurrent_dim if self.recurrent_dim < self.dim else 0
        return 3 * self.dim + self.recurrent_dim + projection_dim

    @property
    def previous(self) -> slice:
        return slice(self.input_part.stop, self.input_part.stop + self.dim)

    def matrix_estimations(self) -> tuple[Estimation, Estimation]:
        inputs = Estimation(
            self.recurrent_dim, self.rank_in, self.alpha, affine.HISTORY.default, self.update_period
        )
        return inputs, replace(inputs, dim=self.dim, rank=self.rank_out)

    def candidate(self, weights: Array, x: Array) -> Array:
        return x[:, self.input_part] + (x[:, self.reset] * x[:, self.state]) @ weights.T

    def pass_back(self, weights: Array, x: Array, d_candidate: Array, dx: Array) -> None:
        d_gated = d_candidate @ weights
        dx[:, self.input_part] += d_candidate
        dx[:, self.reset] += d_gated * x[:, self.state]
        dx[:, self.state] += d_gated * x[:, self.reset]

    def record_gradient(self, call: LayerCall, x: Array, d_candidate: Array) -> None:
        gated = call.scratch((*x.shape[:2], self.recurrent_dim), x.dtype)
        call.assign(gated, lambda x: x[:, :, self.reset] * x[:, :, self.state], x)
        record_matrix_gradient(call, gated, d_candidate)


class OutputGru(GruNonlinearity):
    """An output-gate GRU's nonlinear part, where each cell sees only its own last value.

    It reads z, the input's part of the candidate, and c.
    """

    kind = "OutputGruNonlinearityComponent"
    fields = (
        *RATE_FIELDS,
        _CELLS,
        Field("<w_h>", "weights", VECTOR),
        *_ACTIVITY,
        Field("<Rank>", "rank", DIM, 8, "rank"),
        replace(affine.PERIOD, default=10),
    )
    rank: int

    @classmethod
    def initialize(cls, values: Values, options: Options, rng: np.random.Generator) -> None:
        spread = random_normal(rng, (values["dim"],), options.take("param-stddev", parse_float, 1.0))
        values["weights"] = spread + options.take("param-mean", parse_float, 0.0)

    def assemble(self, values: Values) -> None:
        self.parameters = np.array([values["weights"]], np.float32)
        require(self.parameters.size == self.dim, "w_h does not have cell-dim values")
        super().assemble(values)
        self.input_part = slice(self.dim, 2 * self.dim)

    weights = property(lambda self: self.parameters[0])

    @property
    def input_dim(self) -> int:
        return 3 * self.dim

    @property
    def previous(self) -> slice:
        return slice(2 * self.dim, 3 * self.dim)

    def row_estimations(self) -> list[Estimation]:
        return [Estimation(self.dim, self.rank, self.alpha, affine.HISTORY.default, self.update_period)]

    def candidate(self, weights: Array, x: Array) -> Array:
        return x[:, self.input_part] + weights * x[:, self.previous]

    def pass_back(self, weights: Array, x: Array, d_candidate: Array, dx: Array) -> None:
        dx[:, self.input_part] += d_candidate
        dx[:, self.previous] += d_candidate * weights

    def record_gradient(self, call: LayerCall, x: Array, d_candidate: Array) -> None:
        record_vector_gradient(call, 0, lambda d, x: d * x[:, :, self.previous], d_candidate, x)
