"""The components that multiply each frame by a matrix."""

from dataclasses import replace
from typing import ClassVar

from components.backends.natural_gradient import Estimation
from components.backends.reference import Backend
from components.layers.base.component import RATE_FIELDS, Updatable, UpdateRule
from components.layers.base.fields import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT,
    MATRIX,
    VECTOR,
    Field,
    Values,
    legacy,
    optional,
)
from components.layers.base.product import Product
from components.matrix.arrays import Array
from storage.errors import require

LINEAR = Field("<LinearParams>", "linear", MATRIX)
BIAS = Field("<BiasParams>", "bias", VECTOR)
ORTHONORMAL = optional("<OrthonormalConstraint>", "orthonormal", FLOAT, 0.0, "orthonormal-constraint")
USE_NATURAL_GRADIENT = Field(
    "<UseNaturalGradient>", "use_natural_gradient", BOOL, True, "use-natural-gradient"
)
RANKS = (Field("<RankInOut>", "rank_in", INT, -1, "rank-in"), Field("", "rank_out", INT, -1, "rank-out"))
HISTORY = Field("<NumSamplesHistory>", "history", FLOAT, 2000.0, "num-samples-history")
ALPHA = Field("<Alpha>", "alpha", FLOAT, 4.0, "alpha")
ALPHAS = (
    Field("<AlphaInOut>", "alpha_in", FLOAT, 4.0, "alpha-in"),
    Field("", "alpha_out", FLOAT, 4.0, "alpha-out"),
)
PERIOD = Field("<UpdatePeriod>", "update_period", INT, 4, "update-period")


class FixedAffine(Product):
    """An affine map that is never trained, such as an LDA transform."""

    kind = "FixedAffineComponent"
    fields = (LINEAR, BIAS)


class TrainedProduct(Product, Updatable):
    """A `Product` whose weights and bias are trained."""

    @property
    def parameter_count(self) -> int:
        return self.linear.size + self.bias.size


class Affine(TrainedProduct):
    """An affine map that is trained without natural gradient."""

    kind = "AffineComponent"
    fields: ClassVar[tuple[Field, ...]] = (*RATE_FIELDS, LINEAR, BIAS, ORTHONORMAL)


class AffineTransform(Affine):
    """nnet1's affine layer, which has a rate for its bias and a limit on the norm of each row.

    An nnet3 file holds it as a plain AffineComponent, without those two settings.
    """

    fields = (
        *Affine.fields,
        Field("<BiasLearnRateCoef>", "bias_rate_factor", FLOAT, 1.0, "bias-learn-rate-coef", written="never"),
        Field("<MaxNorm>", "max_norm", FLOAT, 0.0, "max-norm", written="never"),
    )
    bias_rate_factor: float
    max_norm: float  # of each row of weights; 0 for no limit

    def update_rules(self) -> list[UpdateRule]:
        (rule,) = super().update_rules()
        return [replace(rule, rate_factor=max(self.learning_rate_factor, self.bias_rate_factor))]

    def before_update(self, ops: Backend, gradient: Array) -> None:
        """Scale down the gradient of the slower of the weights and the bias, as one rule covers both."""
        if self.bias_rate_factor < self.learning_rate_factor:
            bias = gradient[:, self.columns : self.columns + 1]
            ops.emit(ops.xp.multiply, bias, self.bias_rate_factor / self.learning_rate_factor, bias)
        elif self.learning_rate_factor < self.bias_rate_factor:
            linear = gradient[:, : self.columns]
            ops.emit(ops.xp.multiply, linear, self.learning_rate_factor / self.bias_rate_factor, linear)

    def after_update(self, ops: Backend, parameters: Array) -> None:
        """Shorten each row of weights that is longer than max-norm."""

        def limit(linear: Array) -> None:
            norms = ops.xp.sqrt((linear * linear).sum(axis=1, keepdims=True))
            linear /= ops.xp.maximum(norms / self.max_norm, 1)

        if self.max_norm > 0:
            ops.emit(limit, parameters[:, : self.columns])


class PreconditionedProduct(TrainedProduct):
    """A `Product` that is trained with natural gradient, unless that is turned off."""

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
        """Return natural gradient's smoothing for the input side and for the output side."""
        return self.alpha, self.alpha

    def matrix_estimations(self) -> tuple[Estimation, Estimation] | None:
        if not self.use_natural_gradient:
            return None
        alpha_in, alpha_out = self.alphas()
        return (
            Estimation(self.columns_with_bias, self.rank_in, alpha_in, self.history, self.update_period),
            Estimation(self.output_dim, self.rank_out, alpha_out, self.history, self.update_period),
        )


class NaturalGradientAffine(PreconditionedProduct):
    """The affine layer of nearly all of Kaldi's recipes."""

    kind = "NaturalGradientAffineComponent"
    fields = (
        *RATE_FIELDS,
        LINEAR,
        BIAS,
        Field("<RankIn>", "rank_in", INT, -1, "rank-in"),
        Field("<RankOut>", "rank_out", INT, -1, "rank-out"),
        ORTHONORMAL,
        PERIOD,
        HISTORY,
        ALPHA,
        legacy("<MaxChangePerSample>", "max_change_per_sample", FLOAT),
        legacy("<UpdateCount>", "update_count", DOUBLE),
        legacy("<ActiveScalingCount>", "active_scaling_count", DOUBLE),
        legacy("<MaxChangeScaleStats>", "max_change_scale_stats", DOUBLE),
    )


class Linear(PreconditionedProduct):
    """A matrix with no bias."""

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
        PERIOD,
    )
