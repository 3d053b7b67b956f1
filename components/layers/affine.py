"""The components that multiply their input by a matrix. `graph.product` records their operations."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from components.backends.reference import Array, Backend
from components.fields import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT,
    MATRIX,
    VECTOR,
    Field,
    Values,
    finite,
    legacy,
    optional,
)
from components.layers.base import (
    RATE_FIELDS,
    Component,
    Updatable,
    UpdateRule,
    random_normal,
    require,
)
from components.natural_gradient import Estimation, padded
from components.options import MAX_DIM, Options, parse_dim, parse_float, parse_matrix

LINEAR = Field("<LinearParams>", "linear", MATRIX)
BIAS = Field("<BiasParams>", "bias", VECTOR)
ORTHONORMAL = optional("<OrthonormalConstraint>", "orthonormal", FLOAT, 0.0, "orthonormal-constraint")
USE_NATURAL_GRADIENT = Field(
    "<UseNaturalGradient>", "use_natural_gradient", BOOL, True, "use-natural-gradient"
)
RANKS = (Field("<RankInOut>", "rank_in", INT, -1, "rank-in"), Field("", "rank_out", INT, -1, "rank-out"))
HISTORY = Field("<NumSamplesHistory>", "history", FLOAT, 2000.0, "num-samples-history")
ALPHA = Field("<Alpha>", "alpha", FLOAT, 4.0, "alpha")
_PERIOD = Field("<UpdatePeriod>", "update_period", INT, 4, "update-period")


class Product(Component):
    """`parameters` is one matrix: the weights, the bias as one more column, then zeros to align the rows."""

    orthonormal = 0.0
    biased: ClassVar[bool] = True  # whether the file form has a bias
    columns: int  # of the weights, so all time offsets together
    has_bias: bool

    def assemble(self, values: Values) -> None:
        linear, bias = values["linear"], values.get("bias", ())
        require(linear.size, "the weight matrix is empty")
        require(len(bias) in (0, len(linear)), f"{len(bias)} biases for {len(linear)} outputs")
        self.columns, self.has_bias = linear.shape[1], len(bias) > 0
        self.parameters = np.zeros((len(linear), padded(self.columns + self.has_bias)), np.float32)
        self.linear[:], self.bias[:] = linear, bias

    @property
    def linear(self) -> np.ndarray:
        return self.parameters[:, : self.columns]

    @property
    def bias(self) -> np.ndarray:
        return self.parameters[:, self.columns] if self.has_bias else np.zeros(0, np.float32)

    @property
    def input_dim(self) -> int:
        return self.columns // len(self.time_offsets)

    @property
    def output_dim(self) -> int:
        return len(self.parameters)

    def estimations(self) -> tuple[Estimation, Estimation] | None:
        """Natural gradient's settings for the input side and the output side, if it is used."""
        return None

    @classmethod
    def initialize(cls, values: Values, options: Options, rng: np.random.Generator) -> None:
        if "matrix" not in options:
            values.update(random_weights(options, rng, 1, cls.biased))
            return
        matrix = finite(options.take("matrix", parse_matrix))
        require(matrix.size and matrix.shape[1] > cls.biased, "the matrix is empty")
        require(max(matrix.shape) <= MAX_DIM, f"a dimension may not exceed {MAX_DIM}")
        linear = matrix[:, :-1] if cls.biased else matrix
        values.update(linear=linear, bias=matrix[:, -1] if cls.biased else ())
        for key, size in zip(("output-dim", "input-dim"), linear.shape, strict=True):
            require(options.take(key, parse_dim, size) == size, f"{key} differs from the matrix's {size}")


def random_weights(options: Options, rng: np.random.Generator, splices: int, biased: bool) -> Values:
    rows, columns = options.take("output-dim", parse_dim), splices * options.take("input-dim", parse_dim)
    deviation = options.take("param-stddev", parse_float, -1.0)
    linear = random_normal(rng, (rows, columns), deviation if deviation >= 0 else columns**-0.5)
    if not biased:
        return {"linear": linear, "bias": ()}
    bias = random_normal(rng, (rows,), options.take("bias-stddev", parse_float, 1.0))
    return {"linear": linear, "bias": bias + options.take("bias-mean", parse_float, 0.0)}


class FixedAffine(Product):
    kind = "FixedAffineComponent"
    fields = (LINEAR, BIAS)


class TrainedProduct(Product, Updatable):
    @property
    def parameter_count(self) -> int:
        return self.linear.size + self.bias.size


class Affine(TrainedProduct):
    kind = "AffineComponent"
    fields: ClassVar[tuple[Field, ...]] = (*RATE_FIELDS, LINEAR, BIAS, ORTHONORMAL)


class AffineTransform(Affine):
    """nnet1's affine layer. An nnet3 file holds it as a plain AffineComponent, without these two settings."""

    fields = (
        *Affine.fields,
        Field("<BiasLearnRateCoef>", "bias_rate_factor", FLOAT, 1.0, "bias-learn-rate-coef", "never"),
        Field("<MaxNorm>", "max_norm", FLOAT, 0.0, "max-norm", "never"),
    )
    bias_rate_factor: float
    max_norm: float  # of each row of weights; 0 for no limit

    def update_rules(self) -> list[UpdateRule]:
        (rule,) = super().update_rules()
        return [replace(rule, rate_factor=max(self.learning_rate_factor, self.bias_rate_factor))]

    def before_update(self, ops: Backend, gradient: Array) -> None:
        """One rule covers the weights and the bias, so the slower of the two has its gradient scaled down."""
        if self.bias_rate_factor < self.learning_rate_factor:
            bias = gradient[:, self.columns : self.columns + 1]
            ops.emit(ops.xp.multiply, bias, self.bias_rate_factor / self.learning_rate_factor, bias)
        elif self.learning_rate_factor < self.bias_rate_factor:
            linear = gradient[:, : self.columns]
            ops.emit(ops.xp.multiply, linear, self.learning_rate_factor / self.bias_rate_factor, linear)

    def after_update(self, ops: Backend, parameters: Array) -> None:
        def limit(linear: Array) -> None:
            norms = ops.xp.sqrt((linear * linear).sum(axis=1, keepdims=True))
            linear /= ops.xp.maximum(norms / self.max_norm, 1)

        if self.max_norm > 0:
            ops.emit(limit, parameters[:, : self.columns])


class PreconditionedProduct(TrainedProduct):
    use_natural_gradient = True
    update_period = 4
    rank_in: int
    rank_out: int
    history: float
    alpha: float

    def assemble(self, values: Values) -> None:
        super().assemble(values)
        if self.rank_in < 0:
            self.rank_in = min(20, (self.columns + 1) // 2)
        if self.rank_out < 0:
            self.rank_out = min(80, (self.output_dim + 1) // 2)
        require(self.rank_in and self.rank_out, "rank-in and rank-out must be positive")
        require(self.update_period > 0, "update-period must be positive")
        require(self.history > 0, "num-samples-history must be positive")
        require(min(self.alphas()) >= 0, "alpha cannot be negative")

    def alphas(self) -> tuple[float, float]:
        return self.alpha, self.alpha

    def estimations(self) -> tuple[Estimation, Estimation] | None:
        if not self.use_natural_gradient:
            return None
        alpha_in, alpha_out = self.alphas()
        return (
            Estimation(
                self.columns + self.has_bias, self.rank_in, alpha_in, self.history, self.update_period
            ),
            Estimation(self.output_dim, self.rank_out, alpha_out, self.history, self.update_period),
        )


class NaturalGradientAffine(PreconditionedProduct):
    kind = "NaturalGradientAffineComponent"
    fields = (
        *RATE_FIELDS,
        LINEAR,
        BIAS,
        Field("<RankIn>", "rank_in", INT, -1, "rank-in"),
        Field("<RankOut>", "rank_out", INT, -1, "rank-out"),
        ORTHONORMAL,
        _PERIOD,
        HISTORY,
        ALPHA,
        legacy("<MaxChangePerSample>", "max_change_per_sample", FLOAT),
        legacy("<UpdateCount>", "update_count", DOUBLE),
        legacy("<ActiveScalingCount>", "active_scaling_count", DOUBLE),
        legacy("<MaxChangeScaleStats>", "max_change_scale_stats", DOUBLE),
    )


class Linear(PreconditionedProduct):
    kind = "LinearComponent"
    biased = False
    fields = (
        *RATE_FIELDS,
        Field("<Params>", "linear", MATRIX),
        ORTHONORMAL,
        USE_NATURAL_GRADIENT,
        *RANKS,
        ALPHA,
        HISTORY,
        _PERIOD,
    )
