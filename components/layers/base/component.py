"""What every component has in common."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from components.backends.arena import Arena
from components.backends.natural_gradient import Estimation
from components.backends.reference import Backend
from components.layers.base.fields import (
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
from components.layers.base.options import Options
from components.matrix.arrays import Array
from components.steps.builder import Builder, Fusion
from components.steps.call import LayerCall
from components.steps.loop import FrameWiseMember, Member
from components.steps.step import FrameWise
from components.steps.value import Value
from components.steps.wiring import Loop, TimedNode, Wiring
from storage.errors import require
from storage.kaldi.wire import Reader, Writer

MAX_PARAMETERS = 1 << 30
MAX_STATISTICS = 1 << 24

TYPES: dict[str, type["Component"]] = {}  # by Kaldi's name for the type


# Given some times, returns a mask of those at which the component's input exists.
Presence = Callable[[np.ndarray], np.ndarray]


def random_normal(rng: np.random.Generator, shape: tuple[int, ...], deviation: float) -> np.ndarray:
    """Draw a float32 array of this shape with mean 0, unless it is too large for a network."""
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

    One that works frame by frame defines `forward` and `backward`. One that reads other frames defines
    `input_times` and `lower_to_steps`, and `computable` if it can do without some of them.
    One that reads nothing has an `input_dim` of 0.
    """

    kind: ClassVar[str]  # Kaldi's name for the type. Setting it registers the class.
    fields: ClassVar[tuple[Field, ...]]
    statistics_last_one_job = False  # whether each job starts its statistics from zero
    modulus = 1  # it computes the same thing when shifted in time by a multiple of this
    reads_per_frame = 1  # the most input frames that one output reads, for the limit on a network's work
    pools = False  # whether it can be computed from any one of the frames that it reads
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
        """Add to `values` the fields that a config line does not give directly, such as random weights."""

    @classmethod
    def from_config(cls, options: Options, rng: np.random.Generator) -> Self:
        """Make a freshly initialised component from its config line. An unknown option is an error."""
        values = configure_fields(options, cls.fields)
        cls.initialize(values, options, rng)
        options.refuse_unused()
        return cls(values)

    @classmethod
    def build(cls, **values: Any) -> Self:
        """Make a component from these fields, and the defaults of the rest."""
        return cls({**default_fields(cls.fields), **values})

    @classmethod
    def read(cls, reader: Reader) -> Self:
        """Read what follows the opening token. Some old models close with that token again."""
        return cls(read_fields(reader, cls.fields, (f"</{cls.kind}>", f"<{cls.kind}>")))

    def write(self, writer: Writer) -> None:
        """Write the component as Kaldi does, from its opening token to its closing one."""
        writer.token(f"<{self.kind}>")
        write_fields(writer, self.fields, self)
        writer.token(f"</{self.kind}>")

    def info(self) -> dict[str, Any]:
        """Return its type, dimensions, number of parameters and settings, under their names in a config."""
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
        """The number of trainable parameters."""
        return 0

    def structure(self) -> tuple[Any, ...]:
        """Return all that two components must share for their average to mean something."""
        return self.kind, self.input_dim, self.output_dim, self.parameters.shape, self.statistics.shape

    # Training

    def update_rules(self) -> list[UpdateRule]:
        """Return rules that cover `parameters` in order. The list is empty if it is never trained."""
        return []

    def matrix_estimations(self) -> tuple[Estimation, Estimation] | None:
        """Return natural gradient's settings for a matrix's input and output sides, if it uses them."""
        return None

    def row_estimations(self) -> list[Estimation]:
        """Return natural gradient's settings, if the component preconditions its gradient itself."""
        return []

    def before_update(self, ops: Backend, gradient: Array) -> None:
        """Record any change to the finished gradient."""

    def after_update(self, ops: Backend, parameters: Array) -> None:
        """Record any constraint on the updated parameters."""

    @property
    def is_constrained(self) -> bool:
        """Whether `constrain` has anything to do."""
        return False

    def constrain(self, arena: Arena, parameters: Array) -> None:
        """Record a step toward a constraint that is too costly to follow every update."""

    def set_learning_rate(self, rate: float) -> None:
        """Set the rate that its file records, if it has a place for one. Training does not read it."""

    def set_dropout(self, proportion: float) -> None:
        """Set the dropout proportion, as a schedule does. Only dropout components have one."""

    @property
    def has_fixed_statistics(self) -> bool:
        """Whether it applies its statistics even in training, and gathers none."""
        return False

    def fix_statistics(self) -> None:
        """Stop gathering statistics and apply them as they are, if it is a component that applies any."""

    def saturations(self) -> list[float]:
        """Return the share of its slope that each sigmoid and tanh has lost, by the statistics so far."""
        return []

    # Time, as nnet3's GetInputIndexes and IsComputable have it

    def input_times(self, times: np.ndarray, optional: bool = True) -> np.ndarray:
        """Return the distinct times that it reads to give `times`.

        If `optional` is false, they are only those that it cannot do without.
        """
        return times

    def computable(self, times: np.ndarray, present: Presence) -> np.ndarray:
        """Return a mask of the `times` that it can give, where `present` says which inputs exist."""
        return present(times)

    @property
    def can_recur(self) -> bool:
        """Whether it may be in a cycle, where it is handed its frames one by one."""
        return True

    # Lowering

    def lower_to_steps(self, node: TimedNode, builder: Builder) -> Value:
        """Add the steps that compute the node, and return its value."""
        return builder.add(Apply(builder.output(node), builder.input(node), self, builder.call(node)))

    def lower_to_member(self, node: TimedNode, builder: Builder, loop: Loop) -> Member:
        """Return what computes a node of a cycle, whose value is already in `builder.values`."""
        return FrameWiseMember(node, builder, self.forward, self.backward)

    def fusions(self, node: TimedNode, wiring: Wiring) -> Iterable[Fusion]:
        """Return the groups of neighbouring nodes that this one could be fused with, the best first."""
        return ()

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        """Record the operations that overwrite y. Both arrays are contiguous, and (time, batch, dim)."""
        raise TypeError(f"{self.kind} is not applied frame by frame")

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        """Record the operations that overwrite dx, and `call.gradient` if there is one."""
        raise TypeError(f"{self.kind} is not applied frame by frame")


class FixedOffsetComponent(Component):
    """A component that reads its input at fixed offsets in time.

    An offset that it does not require gives zeros where the input is missing.
    """

    time_offsets: tuple[int, ...] = (0,)
    required_offsets: tuple[int, ...] = ()  # empty for all of them

    @property
    def reads_per_frame(self) -> int:  # type: ignore[override]
        return len(self.time_offsets)

    @property
    def needed_offsets(self) -> tuple[int, ...]:
        """The offsets at which the input must exist."""
        return self.required_offsets or self.time_offsets

    @property
    def can_recur(self) -> bool:
        return self.time_offsets == (0,)

    def input_times(self, times: np.ndarray, optional: bool = True) -> np.ndarray:
        return np.unique(times[:, None] + np.array(self.time_offsets if optional else self.needed_offsets))

    def computable(self, times: np.ndarray, present: Presence) -> np.ndarray:
        return np.asarray(np.all([present(times + offset) for offset in self.needed_offsets], axis=0))


class Apply(FrameWise):
    """The step that calls a frame-by-frame component's `forward` and `backward`."""

    def __init__(self, output: Value, source: Value, component: Component, call: LayerCall) -> None:
        super().__init__(output, [source], [call])
        self.component = component

    def forward(self) -> None:
        self.component.forward(self.calls[0], self.inputs[0].data, self.output.data)

    def differentiate(self, dy: Array, dx: Array) -> None:
        self.component.backward(self.calls[0], self.inputs[0].data, self.output.data, dy, dx)


class Budget:
    """Stops a short description of a vast network before it fills the memory."""

    def __init__(self) -> None:
        self._parameters = self._statistics = 0

    def admit(self, component: Component) -> Component:
        """Count a component toward the network's limits, and return it."""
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
    """A component with parameters to train. Its fields begin with RATE_FIELDS."""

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

    def set_learning_rate(self, rate: float) -> None:
        self.learning_rate = rate * self.learning_rate_factor
