"""The mean and the deviation of frames over a window of time, in Kaldi's two stages.

Extraction gives a count and sums for each short period, and pooling joins the periods of a window. Where
nothing else reads the first, the two are one step that sums the frames themselves.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from components.layers.base.component import Component, Presence
from components.layers.base.fields import BOOL, DIM, FLOAT, INT, Field, Values
from components.matrix.arrays import Array
from components.steps.builder import Builder, Fusion
from components.steps.call import LayerCall
from components.steps.step import FrameWise
from components.steps.value import Value, time_map
from components.steps.wiring import TimedNode, Wiring
from storage.errors import require

MAX_WINDOW = 10_000  # frames on either side
_INPUT_DIM = Field("<InputDim>", "dim", DIM, key="input-dim")
_INPUT_PERIOD = Field("<InputPeriod>", "input_period", DIM, 1, "input-period")


class Summing(Component, ABC):
    """A component that sums frames over a window: those multiples of `input_period` in it that exist."""

    pools = True
    input_period: int

    @abstractmethod
    def window(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and the last input time of each output time's window."""

    @abstractmethod
    def finish(self, call: LayerCall, counts: Array | None, sums: Array) -> Array:
        """Return the output from the windows' sums. If `counts` is None, they are the sums' first column."""

    @abstractmethod
    def differentiate(self, call: LayerCall, counts: Array | None, sums: Array, dy: Array) -> Array:
        """Return the derivative of the sums, given that of the output of `finish`."""

    @property
    def can_recur(self) -> bool:
        return False

    def input_times(self, times: np.ndarray, optional: bool = True) -> np.ndarray:
        if not (optional and len(times)):
            return times - times % self.modulus
        firsts, lasts = self.window(np.sort(times))
        span = np.arange(firsts[0], lasts[-1] + 1)
        is_read = lasts[np.searchsorted(firsts, span, side="right") - 1] >= span
        return span[is_read & (span % self.input_period == 0)]

    def computable(self, times: np.ndarray, present: Presence) -> np.ndarray:
        read = self.input_times(times)
        firsts, lasts = self.window(times)
        read = read[present(read)]
        return np.searchsorted(read, lasts, side="right") > np.searchsorted(read, firsts)

    def members(self, node: TimedNode) -> list[np.ndarray]:
        """Return the input times that each of the node's outputs reads."""
        read = np.sort(node.input_times)
        firsts, lasts = self.window(node.times)
        spans = zip(np.searchsorted(read, firsts), np.searchsorted(read, lasts, side="right"), strict=True)
        return [read[start:stop] for start, stop in spans]


class Extraction(Summing):
    """Gives the count, the sum and perhaps the sum of squares of the frames in each output-period."""

    kind = "StatisticsExtractionComponent"
    fields = (
        _INPUT_DIM,
        _INPUT_PERIOD,
        Field("<OutputPeriod>", "modulus", DIM, 1, "output-period"),
        Field("<IncludeVarinance>", "squares", BOOL, True, "include-variance"),
    )
    squares: bool

    def assemble(self, values: Values) -> None:
        require(self.modulus % self.input_period == 0, "input-period must divide output-period")
        require(self.modulus <= MAX_WINDOW, f"output-period may not exceed {MAX_WINDOW}")

    @property
    def output_dim(self) -> int:
        return 1 + (2 * self.dim if self.squares else self.dim)

    def window(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        firsts = times - times % self.modulus
        return firsts, firsts + self.modulus - 1

    def finish(self, call: LayerCall, counts: Array | None, sums: Array) -> Array:
        return call.ops.xp.concatenate([counts + call.ops.xp.zeros_like(sums[:, :, :1]), sums], axis=2)

    def differentiate(self, call: LayerCall, counts: Array | None, sums: Array, dy: Array) -> Array:
        return dy[:, :, 1:]

    def lower_to_steps(self, node: TimedNode, builder: Builder) -> Value:
        return builder.add(_Sum(self, node, builder, builder.input(node), self.members(node), self))

    def fusions(self, node: TimedNode, wiring: Wiring) -> Iterable[Fusion]:
        if (reader := wiring.sole_reader(node)) and isinstance(reader.component, Pooling):
            yield Fusion([node, reader], partial(self._lower_with, node, reader, reader.component))

    def _lower_with(self, node: TimedNode, reader: TimedNode, pooling: "Pooling", builder: Builder) -> Value:
        """Add one step for this extraction and the pooling that reads it, and return the pooled value."""
        periods = dict(zip(reader.input_times.tolist(), self.members(node), strict=True))
        members = [
            np.concatenate([periods[time] for time in period_starts.tolist()])
            for period_starts in pooling.members(reader)
        ]
        return builder.add(_Sum(pooling, reader, builder, builder.input(node), members, self))


class Pooling(Summing):
    """Gives means, and perhaps deviations and log-counts, from an extraction's sums over a window.

    It can be computed only at multiples of its input-period.
    """

    kind = "StatisticsPoolingComponent"
    fields = (
        _INPUT_DIM,
        _INPUT_PERIOD,
        Field("<LeftContext>", "left", INT, key="left-context"),
        Field("<RightContext>", "right", INT, key="right-context"),
        Field("<NumLogCountFeatures>", "log_counts", INT, 0, "num-log-count-features"),
        Field("<OutputStddevs>", "deviations", BOOL, False, "output-stddevs"),
        Field("<VarianceFloor>", "floor", FLOAT, 1e-10, "variance-floor"),
    )
    left: int
    right: int
    log_counts: int
    deviations: bool
    floor: float

    def assemble(self, values: Values) -> None:
        self.modulus = self.input_period
        sides = (self.left, self.right)
        require(
            min(sides) >= 0
            and 0 < max(sides) <= MAX_WINDOW
            and not any(side % self.modulus for side in sides),
            f"left-context and right-context must be multiples of input-period up to {MAX_WINDOW},"
            " and not both 0",
        )
        require(
            self.dim > 1 and (self.dim % 2 or not self.deviations), "input-dim does not fit a count and sums"
        )
        require(0 <= self.log_counts <= 1000, "num-log-count-features must be 0 to 1000")
        require(0 < self.floor < 1, "variance-floor must be between 0 and 1")

    @property
    def output_dim(self) -> int:
        return self.log_counts + self.dim - 1

    def window(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return times - self.left, times + self.right

    def computable(self, times: np.ndarray, present: Presence) -> np.ndarray:
        return super().computable(times, present) & (times % self.modulus == 0)

    def finish(self, call: LayerCall, counts: Array | None, sums: Array) -> Array:
        xp = call.ops.xp
        if counts is None:
            counts = sums[:, :, :1]
            sums = sums[:, :, 1:]
        log_counts = xp.broadcast_to(xp.log(counts), (*sums.shape[:2], self.log_counts))
        if not self.deviations:
            return xp.concatenate([log_counts, sums / counts], axis=2)
        mean, mean_square = xp.split(sums / counts, 2, axis=2)
        deviation = xp.sqrt(xp.maximum(mean_square - mean * mean, self.floor))
        return xp.concatenate([log_counts, mean, deviation], axis=2)

    def differentiate(self, call: LayerCall, counts: Array | None, sums: Array, dy: Array) -> Array:
        """Return the sums' derivative. As in Kaldi, the floor does not stop it, and the counts get none."""
        xp = call.ops.xp
        dy = dy[:, :, self.log_counts :]
        if self.deviations:
            mean, deviation = xp.split(self.finish(call, counts, sums)[:, :, self.log_counts :], 2, axis=2)
            d_mean, d_deviation = xp.split(dy, 2, axis=2)
            d_square = 0.5 * d_deviation / deviation
            dy = xp.concatenate([d_mean - 2 * mean * d_square, d_square], axis=2)
        if counts is None:
            return xp.concatenate([0 * dy[:, :, :1], dy / sums[:, :, :1]], axis=2)
        return dy / counts

    def lower_to_steps(self, node: TimedNode, builder: Builder) -> Value:
        return builder.add(_Sum(self, node, builder, builder.input(node), self.members(node), None))


class _Sum(FrameWise):
    """The step that sums each output's `members` in float32, and has `stage` finish the sums.

    With no `extraction`, the source already holds counts and sums.
    """

    backward_reads_output = False

    def __init__(
        self,
        stage: Summing,
        node: TimedNode,
        builder: Builder,
        source: Value,
        members: Sequence[np.ndarray],
        extraction: Extraction | None,
    ) -> None:
        super().__init__(builder.output(node), [source], [builder.call(node)])
        sizes = np.array([len(times) for times in members])
        self._stage = stage
        self._width = extraction.output_dim - 1 if extraction else source.dim
        self._counts = self.arena.constant(sizes, self.ops.dtype).reshape(-1, 1, 1) if extraction else None
        # These two pair each output with each of the inputs that it sums.
        self._output_positions = np.repeat(np.arange(len(sizes)), sizes)
        self._input_positions = source.positions(np.concatenate(members))

    def forward(self) -> None:
        (call,) = self.calls
        call.memo = call.scratch((*self.output.shape[:2], self._width))
        inputs_of_outputs = time_map(self.arena, self._output_positions, self._input_positions)
        self.ops.pool_forward(call.memo, self.inputs[0].data, inputs_of_outputs)
        call.assign(self.output.data, self._stage.finish, call, self._counts, call.memo)

    def differentiate(self, dy: Array, dx: Array) -> None:
        (call,) = self.calls
        call.assign(call.memo, self._stage.differentiate, call, self._counts, call.memo, dy)
        outputs_of_inputs = time_map(self.arena, self._input_positions, self._output_positions)
        self.ops.pool_backward(self.inputs[0].data, call.memo, dx, outputs_of_inputs)
