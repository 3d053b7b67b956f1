"""Components that scale or shift each column. `parameters` has one row for each of their vectors."""

import operator
from typing import Any, ClassVar

import numpy as np

from components.backends.natural_gradient import Estimation
from components.layers.affine import ALPHA, HISTORY, USE_NATURAL_GRADIENT
from components.layers.base.component import RATE_FIELDS, Component, Updatable, random_normal
from components.layers.base.fields import BOOL, DIM, FLOAT, INT, VECTOR, Field, Values, finite, legacy
from components.layers.base.options import Options, parse_dim, parse_float
from components.matrix.arrays import Array
from components.steps.call import LayerCall, rows
from components.steps.vector_gradient import record_vector_gradient
from storage.errors import require
from storage.kaldi.wire import read_vector_file


def _initial_vector(
    options: Options, rng: np.random.Generator, file_key: str, mean: float, size_key: str
) -> np.ndarray:
    """Read the vector that `file_key` names, or draw one whose length is the option `size_key`."""
    if file_key in options:
        return finite(options.take(file_key, read_vector_file))
    spread = random_normal(
        rng, (options.take(size_key, parse_dim),), options.take("param-stddev", parse_float, 0.0)
    )
    return spread + options.take("param-mean", parse_float, mean)


class PerElement(Component):
    """Scales each column, adds an offset to it, or both. A vector shorter than `dim` repeats."""

    vectors: ClassVar[tuple[str, ...]]  # of "scales" and "offsets", in the order of the rows
    dim = 0

    def assemble(self, values: Values) -> None:
        sizes = {len(values[name]) for name in self.vectors}
        require(len(sizes) == 1 and 0 not in sizes, "its vectors are empty, or differ in size")
        self.parameters = np.array([values[name] for name in self.vectors], np.float32)
        self.dim = self.dim or self.block_dim
        require(self.dim % self.block_dim == 0, f"{self.block_dim} values do not repeat evenly in dim")

    @property
    def block_dim(self) -> int:
        return self.parameters.shape[1]

    @property
    def scales(self) -> np.ndarray:
        return self.parameters[0]

    @property
    def offsets(self) -> np.ndarray:
        return self.parameters[-1]

    def applied_scales(self, xp: Any, scales: Array) -> Array:
        """Return the scales as they are applied, given the stored ones."""
        return scales

    def applied_vectors(self) -> dict[str, np.ndarray]:
        """Return the "scales" that it multiplies by and the "offsets" that it then adds, or one of them."""
        vectors = {"scales": self.applied_scales(np, self.scales), "offsets": self.offsets}
        return {name: vectors[name] for name in self.vectors}

    def _estimations(self, rank: int, alpha: float, history: float, period: int) -> list[Estimation]:
        estimation = Estimation(self.block_dim, rank, alpha, history, period)
        return [estimation] * len(self.vectors) if self.block_dim > 1 else []

    def _scaled(self, call: LayerCall, source: Array) -> Array:
        source = source.reshape(-1, self.block_dim)
        if "scales" not in self.vectors:
            return source
        return source * self.applied_scales(call.ops.xp, call.parameters[0])

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        if "offsets" in self.vectors:
            call.assign(y, lambda x: self._scaled(call, x) + call.parameters[-1], x)
        else:
            call.assign(y, self._scaled, call, x)

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        if "scales" in self.vectors:
            call.assign(dx, self._scaled, call, dy)
            record_vector_gradient(call, 0, operator.mul, x, dy)
        else:
            call.ops.scaled_copy(rows(dx), rows(dy))
        if "offsets" in self.vectors:
            record_vector_gradient(call, len(self.vectors) - 1, lambda dy: dy, dy)


class FixedScale(PerElement):
    kind = "FixedScaleComponent"
    vectors = ("scales",)
    fields = (Field("<Scales>", "scales", VECTOR),)

    @classmethod
    def initialize(cls, values: Values, options: Options, rng: np.random.Generator) -> None:
        if "scales" in options:
            values["scales"] = finite(options.take("scales", read_vector_file))
        elif "scale" in options:
            values["scales"] = np.full(options.take("dim", parse_dim), options.take("scale", parse_float))
        else:
            values["scales"] = random_normal(rng, (options.take("dim", parse_dim),), 1.0)


class FixedBias(PerElement):
    kind = "FixedBiasComponent"
    vectors = ("offsets",)
    fields = (Field("<Bias>", "offsets", VECTOR),)

    @classmethod
    def initialize(cls, values: Values, options: Options, rng: np.random.Generator) -> None:
        if "bias" in options:
            values["offsets"] = finite(options.take("bias", read_vector_file))
        else:
            values["offsets"] = random_normal(rng, (options.take("dim", parse_dim),), 1.0)


class PerElementScale(PerElement, Updatable):
    kind = "PerElementScaleComponent"
    vectors = ("scales",)
    fields: ClassVar[tuple[Field, ...]] = (*RATE_FIELDS, Field("<Params>", "scales", VECTOR))
    file_key = "vector"

    @classmethod
    def initialize(cls, values: Values, options: Options, rng: np.random.Generator) -> None:
        values["scales"] = _initial_vector(options, rng, cls.file_key, mean=1.0, size_key="dim")
        size = len(values["scales"])
        require(options.take("dim", parse_dim, size) == size, f"dim differs from the vector's {size}")


class NaturalGradientPerElementScale(PerElementScale):
    kind = "NaturalGradientPerElementScaleComponent"
    fields = (
        *PerElementScale.fields,
        Field("<IsGradient>", "is_gradient", BOOL, False),
        Field("<Rank>", "rank", DIM, 8, "rank"),
        Field("<UpdatePeriod>", "update_period", INT, 10, "update-period"),
        HISTORY,
        ALPHA,
        legacy("<MaxChangePerMinibatch>", "unused", FLOAT),
    )
    file_key = "scales"
    rank: int
    update_period: int
    history: float
    alpha: float

    def assemble(self, values: Values) -> None:
        super().assemble(values)
        require(self.update_period > 0, "update-period must be positive")
        require(self.history > 0, "num-samples-history must be positive")
        require(self.alpha >= 0, "alpha cannot be negative")

    def row_estimations(self) -> list[Estimation]:
        return self._estimations(self.rank, self.alpha, self.history, self.update_period)


class PerElementOffset(PerElement, Updatable):
    kind = "PerElementOffsetComponent"
    vectors = ("offsets",)
    fields = (
        *RATE_FIELDS,
        Field("<Offsets>", "offsets", VECTOR),
        Field("<Dim>", "dim", DIM, 0, "dim"),
        USE_NATURAL_GRADIENT,
    )
    use_natural_gradient: bool

    @classmethod
    def initialize(cls, values: Values, options: Options, rng: np.random.Generator) -> None:
        size_key = "block-dim" if "block-dim" in options and values["dim"] else "dim"
        values["offsets"] = _initial_vector(options, rng, "vector", mean=0.0, size_key=size_key)

    def row_estimations(self) -> list[Estimation]:
        if not self.use_natural_gradient:
            return []
        return self._estimations(rank=20, alpha=ALPHA.default, history=HISTORY.default, period=4)


class ScaleAndOffset(PerElement, Updatable):
    kind = "ScaleAndOffsetComponent"
    vectors = ("scales", "offsets")
    fields = (
        *RATE_FIELDS,
        Field("<Dim>", "dim", DIM, key="dim"),
        Field("<Scales>", "scales", VECTOR),
        Field("<Offsets>", "offsets", VECTOR),
        USE_NATURAL_GRADIENT,
        Field("<Rank>", "rank", DIM, 20, "rank"),
    )
    smallest_scale = 1e-4
    use_natural_gradient: bool
    rank: int

    @classmethod
    def initialize(cls, values: Values, options: Options, rng: np.random.Generator) -> None:
        size = options.take("block-dim", parse_dim, values["dim"])
        values.update(scales=np.ones(size), offsets=np.zeros(size))

    def applied_scales(self, xp: Any, scales: Array) -> Array:
        """Return the scales, each moved away from zero by at least `smallest_scale`, as in Kaldi."""
        sizes = xp.maximum(abs(scales), self.smallest_scale)
        return xp.where(scales < 0, -sizes, sizes)

    def row_estimations(self) -> list[Estimation]:
        """Return settings with a period of 1, as Kaldi loses its 4 whenever it reads a model to train it."""
        estimations = self._estimations(self.rank, ALPHA.default, HISTORY.default, period=1)
        return estimations if self.use_natural_gradient else []
