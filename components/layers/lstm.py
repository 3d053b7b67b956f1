"""The cells of an LSTM, with peepholes: all of it but the matrices."""

import numpy as np

from components.backends.arguments import Cells
from components.backends.natural_gradient import Estimation
from components.backends.sequences import CELL_SUMS, SQUASHED
from components.layers.base.component import RATE_FIELDS, Updatable, random_normal
from components.layers.base.fields import BOOL, DOUBLE, MATRIX, VECTOR, Field, Values, optional
from components.layers.base.options import Options, parse_dim, parse_float
from components.matrix.arrays import Array
from components.steps.builder import Builder
from components.steps.call import LayerCall, rows
from components.steps.inlet import Inlet
from components.steps.loop import Member
from components.steps.vector_gradient import precondition_by_itself
from components.steps.wiring import Loop, TimedNode
from storage.errors import require

_STEEPEST = np.array([0.25, 0.25, 1, 0.25, 1])  # the slopes at zero, of the sigmoids and the tanhs


class Lstm(Updatable):
    """Reads four blocks of gates, the cells' last values and any dropout, and gives values and outputs.

    `statistics` holds the sums of the five squashed values and of their slopes, the repairs, and the count.
    """

    kind = "LstmNonlinearityComponent"
    fields = (
        *RATE_FIELDS,
        Field("<Params>", "peepholes", MATRIX),
        Field("<ValueAvg>", "mean_values", MATRIX),
        Field("<DerivAvg>", "mean_slopes", MATRIX),
        Field("<SelfRepairConfig>", "repair_settings", VECTOR),  # five thresholds, then five scales
        Field("<SelfRepairProb>", "repaired_shares", VECTOR, np.zeros(SQUASHED)),
        optional("<UseDropout>", "takes_dropout", BOOL, False, "use-dropout"),
        Field("<Count>", "count", DOUBLE, 0.0),
    )
    statistics_last_one_job = True
    repair_settings: np.ndarray
    takes_dropout: bool

    @classmethod
    def initialize(cls, values: Values, options: Options, rng: np.random.Generator) -> None:
        take = options.take
        dim = options.take("cell-dim", parse_dim)
        values["peepholes"] = random_normal(rng, (3, dim), take("param-stddev", parse_float, 1.0))
        values["mean_values"] = values["mean_slopes"] = np.zeros((SQUASHED, dim))
        tanh = take("tanh-self-repair-threshold", parse_float, 0.2)
        thresholds = np.where(_STEEPEST == 1, tanh, take("sigmoid-self-repair-threshold", parse_float, 0.05))
        values["repair_settings"] = np.append(
            thresholds, [take("self-repair-scale", parse_float, 1e-5)] * SQUASHED
        )

    def assemble(self, values: Values) -> None:
        self.parameters = np.array(values["peepholes"], np.float32)
        count = values["count"]
        self.dim = self.parameters.shape[1]
        parts = [values[name].astype(float) for name in ("mean_values", "mean_slopes", "repaired_shares")]
        shapes = [array.shape for array in (self.parameters, *parts, self.repair_settings)]
        expected = [(3, self.dim), (SQUASHED, self.dim), (SQUASHED, self.dim), (SQUASHED,), (2 * SQUASHED,)]
        require(self.dim and shapes == expected, "its parameters and statistics do not fit each other")
        require(count >= 0, "the count is negative")
        require(
            0 <= self.repair_settings.min() <= self.repair_settings.max() <= 1,
            "self-repair must be from 0 to 1",
        )
        self.statistics = count * np.concatenate([*map(np.ravel, parts), [1]])

    def _means(self, start: int, stop: int) -> np.ndarray:
        return self.statistics[start:stop] / (self.count or 1)

    peepholes = property(lambda self: self.parameters)
    mean_values = property(lambda self: self._means(0, SQUASHED * self.dim).reshape(SQUASHED, -1))
    mean_slopes = property(lambda self: self._means(SQUASHED * self.dim, -SQUASHED - 1).reshape(SQUASHED, -1))
    repaired_shares = property(lambda self: self._means(-SQUASHED - 1, -1))
    count = property(lambda self: float(self.statistics[-1]))

    @property
    def input_dim(self) -> int:
        dropout_dim = 3 if self.takes_dropout else 0
        return 5 * self.dim + dropout_dim

    @property
    def output_dim(self) -> int:
        return 2 * self.dim

    def row_estimations(self) -> list[Estimation]:
        """Return settings for preconditioning the gradient's three rows as a minibatch, as Kaldi does."""
        return [Estimation(self.dim, rank=20, alpha=4.0, history=1000.0, period=2)]

    def saturations(self) -> list[float]:
        return (1 - self.mean_slopes.mean(axis=1) / _STEEPEST).tolist() if self.count else []

    @property
    def columns(self) -> tuple[slice, slice, slice]:
        """The input columns of the gates, of the last values and of the dropout mask."""
        return slice(0, 4 * self.dim), slice(4 * self.dim, 5 * self.dim), slice(5 * self.dim, self.input_dim)

    def lower_to_member(self, node: TimedNode, builder: Builder, loop: Loop) -> Member:
        return _Turns(self, node, builder)

    def _cells(self, call: LayerCall, x: Array) -> Cells:
        gates, previous, scales = (rows(x)[:, columns] for columns in self.columns)
        return Cells(gates, previous, scales if self.takes_dropout else None, call.parameters)

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        call.ops.lstm_forward(self._cells(call, x), rows(y))

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        call.ops.fill(rows(dx), 0.0)
        d_gates, d_previous, _ = (rows(dx)[:, columns] for columns in self.columns)
        call.ops.lstm_backward(
            self._cells(call, x), rows(dy), d_gates, d_previous, *self.begin_backward(call)
        )
        self.end_backward(call, len(rows(dy)))

    def begin_backward(self, call: LayerCall) -> tuple[Array, Array]:
        """Record the start of a backward pass, and return each cell's self-repair scales and zeroed sums.

        As in Kaldi, all cells are repaired until there are statistics.
        """
        thresholds, scales = call.arena.constant(self.repair_settings, np.float32).reshape(2, SQUASHED, 1)
        slopes = call.statistics[SQUASHED * self.dim : -SQUASHED - 1].reshape(SQUASHED, -1)
        repairs = call.scratch(slopes.shape)
        sums = call.scratch((CELL_SUMS, self.dim))
        call.memo = repairs, sums
        call.assign(repairs, lambda: scales * (slopes < thresholds * (call.statistics[-1] + 1)))
        call.ops.fill(sums, 0.0)
        return repairs, sums

    def end_backward(self, call: LayerCall, frames: int) -> None:
        """Record the moving of the backward pass's sums into the statistics and the gradient."""
        xp = call.ops.xp
        repairs, sums = call.memo

        def gather(statistics: Array) -> None:
            statistics[: -SQUASHED - 1] += xp.nan_to_num(sums[3:].ravel(), posinf=0, neginf=0)
            statistics[-SQUASHED - 1 : -1] += frames * (repairs > 0).mean(axis=1)
            statistics[-1] += frames

        call.ops.emit(gather, call.statistics)
        if call.gradient is not None:
            call.ops.scaled_copy(call.gradient, sums[:3])
            precondition_by_itself(call, call.gradient)


class _Turns(Member):
    """An LSTM's cells within a cycle. They read the gates where the matrix before them left them."""

    def __init__(self, layer: Lstm, node: TimedNode, builder: Builder) -> None:
        self._layer = layer
        self._call = builder.call(node)
        self._frames = 0
        super().__init__(builder.values[node.name], [], [self._call])
        self.inlet = Inlet(node, node.terms, builder, self._call)

    def _cells(self, turn: slice) -> Cells:
        gate_columns, previous_columns, dropout_columns = self._layer.columns
        gates = rows(self.inlet.read(turn, gate_columns))
        previous = rows(self.inlet.read(turn, previous_columns))
        scales = rows(self.inlet.read(turn, dropout_columns)) if self._layer.takes_dropout else None
        return Cells(gates, previous, scales, self._call.parameters)

    def advance(self, turn: slice) -> None:
        self.ops.lstm_forward(self._cells(turn), rows(self.output.data[turn]))

    def begin_backward(self) -> None:
        self._layer.begin_backward(self._call)

    def retreat(self, turn: slice, dy: Array) -> None:
        gates, previous, _ = self._layer.columns
        with (
            self.inlet.derivative(turn, gates) as d_gates,
            self.inlet.derivative(turn, previous) as d_previous,
        ):
            self.ops.lstm_backward(self._cells(turn), rows(dy), d_gates, d_previous, *self._call.memo)
        self._frames += len(rows(dy))

    def backward(self, dy: Array) -> None:
        self._layer.end_backward(self._call, self._frames)
