"""What every component has in common."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from components.backends.reference import Array, Backend
from components.fields import (
    BOOL,
    FLOAT,
    Field,
    Values,
    configure_fields,
    default_fields,
    optional,
    read_fields,
    write_fields,
)
from components.natural_gradient import Estimation
from components.options import Options
from storage.errors import InputError
from storage.wire import Reader, Writer

if TYPE_CHECKING:
    from components.graph.site import Site

MAX_PARAMETERS = 1 << 30
MAX_STATISTICS = 1 << 24

TYPES: dict[str, type["Component"]] = {}


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise InputError(complaint)


def random_normal(rng: np.random.Generator, shape: tuple[int, ...], deviation: float) -> np.ndarray:
    require(np.prod(shape, dtype=float) <= MAX_PARAMETERS, f"more than {MAX_PARAMETERS} parameters")
    require(deviation >= 0, "a standard deviation cannot be negative")
    return rng.standard_normal(shape, np.float32) * np.float32(deviation)


@dataclass(frozen=True)
class UpdateRule:
    """How the next `size` parameters of a component are trained."""

    size: int
    rate_factor: float
    l2: float = 0.0
    max_change: float = 0.0
    momentum: float | None = None  # None follows the trainer's setting


class Component:
    """A layer's description, its initial numbers, and the operations that it records into a plan.

    A field becomes an attribute, unless the class has a property of that name. Such a field lives in
    `parameters` or `statistics`: `assemble` puts it there and the property gives it back in file form.
    In a network, those two arrays are views of the flat buffers.
    """

    kind: ClassVar[str]  # Kaldi's name for the type. Setting it registers the class.
    fields: ClassVar[tuple[Field, ...]]
    time_offsets: tuple[int, ...] = (0,)
    dim: int

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            TYPES[cls.kind] = cls

    def __init__(self, values: Values) -> None:
        self.parameters: np.ndarray = np.zeros(0, np.float32)
        self.statistics: np.ndarray = np.zeros(0)
        for name, value in values.items():
            if not isinstance(getattr(type(self), name, None), property):
                setattr(self, name, value)
        self.assemble(values)

    def assemble(self, values: Values) -> None:
        """Check the fields, and build `parameters` and `statistics`."""

    @classmethod
    def initialize(cls, values: Values, options: Options, rng: np.random.Generator) -> None:
        """Add to `values` the fields that a config line does not give directly."""

    @classmethod
    def from_config(cls, options: Options, rng: np.random.Generator) -> Self:
        values = configure_fields(options, cls.fields)
        cls.initialize(values, options, rng)
        options.refuse_unused()
        return cls(values)

    @classmethod
    def build(cls, **values: Any) -> Self:
        """From these fields, and the defaults of the rest."""
        return cls({**default_fields(cls.fields), **values})

    @classmethod
    def read(cls, reader: Reader) -> Self:
        """Read what follows the opening token. Some old models close with that token again."""
        return cls(read_fields(reader, cls.fields, (f"</{cls.kind}>", f"<{cls.kind}>")))

    def write(self, writer: Writer) -> None:
        writer.token(f"<{self.kind}>")
        write_fields(writer, self.fields, self)
        writer.token(f"</{self.kind}>")

    def info(self) -> dict[str, Any]:
        settings = {field.key: getattr(self, field.name) for field in self.fields if field.key}
        shape = {"type": self.kind, "input-dim": self.input_dim, "output-dim": self.output_dim}
        return {**shape, "parameters": self.parameter_count, **settings}

    @property
    def input_dim(self) -> int:
        return self.dim

    @property
    def output_dim(self) -> int:
        return self.dim

    @property
    def parameter_count(self) -> int:
        """The trainable ones."""
        return 0

    def update_rules(self) -> list[UpdateRule]:
        """Rules that cover `parameters` in order. None, for a component that is never trained."""
        return []

    def row_estimations(self) -> list[Estimation]:
        """Natural gradient's settings for each parameter vector, if it is used. See `Site.survey`."""
        return []

    def before_update(self, ops: Backend, gradient: Array) -> None:
        """Record any change to the finished gradient."""

    def after_update(self, ops: Backend, parameters: Array) -> None:
        """Record any constraint on the updated parameters."""

    def forward(self, site: "Site", x: Array, y: Array) -> None:
        """Record the operations that overwrite y. Both arrays are contiguous, and (time, batch, dim)."""
        raise TypeError(f"{self.kind} is not applied frame by frame")

    def backward(self, site: "Site", x: Array, y: Array, dy: Array, dx: Array) -> None:
        """Record the operations that overwrite dx, and `site.gradient` if there is one."""
        raise TypeError(f"{self.kind} is not applied frame by frame")


class Budget:
    """Stops a short description of a vast network before it fills the memory."""

    def __init__(self) -> None:
        self._parameters = self._statistics = 0

    def admit(self, component: Component) -> Component:
        self._parameters += component.parameters.size
        self._statistics += component.statistics.size
        require(self._parameters <= MAX_PARAMETERS, f"the network has more than {MAX_PARAMETERS} parameters")
        require(self._statistics <= MAX_STATISTICS, f"the network has more than {MAX_STATISTICS} statistics")
        return component


RATE_FIELDS = (
    optional("<LearningRateFactor>", "learning_rate_factor", FLOAT, 1.0, "learning-rate-factor"),
    optional("<IsGradient>", "is_gradient", BOOL, False),
    optional("<MaxChange>", "max_change", FLOAT, 0.0, "max-change"),
    optional("<L2Regularize>", "l2_regularize", FLOAT, 0.0, "l2-regularize"),
    Field("<LearningRate>", "learning_rate", FLOAT, 0.001, "learning-rate"),
)


class Updatable(Component):
    """A component whose fields begin with RATE_FIELDS."""

    learning_rate_factor: float
    max_change: float
    l2_regularize: float
    learning_rate: float

    def __init__(self, values: Values) -> None:
        super().__init__(values)
        for field in RATE_FIELDS:
            require(getattr(self, field.name) >= 0, f"{field.key} cannot be negative")

    @property
    def parameter_count(self) -> int:
        return self.parameters.size

    def update_rules(self) -> list[UpdateRule]:
        size = self.parameters.size
        return [UpdateRule(size, self.learning_rate_factor, self.l2_regularize, self.max_change)]
