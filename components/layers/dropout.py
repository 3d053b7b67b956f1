"""Masks of zeros and ones that leave what they keep unscaled."""

import operator

import numpy as np

from components.backends.arguments import Control
from components.layers.base.component import Component, Presence
from components.layers.base.fields import BOOL, DIM, FLAG, FLOAT, INT, Field, Values, optional
from components.layers.base.options import REQUIRED
from components.matrix.arrays import Array
from components.steps.builder import Builder
from components.steps.call import LayerCall, rows
from components.steps.step import Step
from components.steps.value import Value
from components.steps.wiring import TimedNode
from storage.errors import require


def _proportion(call: LayerCall, configured: float) -> Array:
    """Return the dropout proportion on the device: the schedule's if it is set, or else `configured`."""
    scheduled = call.controls[Control.DROPOUT : Control.DROPOUT + 1]
    return call.ops.xp.where(scheduled < 0, configured, scheduled)


class Masking(Component):
    """A component that multiplies its input by a mask."""

    test_mode: bool

    def mask(self, call: LayerCall, batch: int) -> Array | None:
        """Record the making of the mask and return it, or return None to leave the input as it is."""
        return None

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        call.memo = self.mask(call, x.shape[1])
        self._apply(call, x, y)

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        self._apply(call, dy, dx)

    def _apply(self, call: LayerCall, source: Array, target: Array) -> None:
        if call.memo is None:
            call.ops.scaled_copy(rows(target), rows(source))
        else:
            call.assign(target, operator.mul, source, call.memo)


class Dropout(Masking):
    """Zeroes values, or whole frames, at random. Outside training, it multiplies by the share kept."""

    kind = "DropoutComponent"
    fields = (
        Field("<Dim>", "dim", DIM, key="dim"),
        Field("<DropoutProportion>", "dropout_proportion", FLOAT, REQUIRED, "dropout-proportion"),
        Field("<DropoutPerFrame>", "per_frame", BOOL, False, "dropout-per-frame"),
        Field("<TestMode>", "test_mode", BOOL, False, "test-mode"),
    )
    dropout_proportion: float
    per_frame: bool

    def assemble(self, values: Values) -> None:
        require(0 <= self.dropout_proportion <= 1, "dropout-proportion must be between 0 and 1")

    def set_dropout(self, proportion: float) -> None:
        self.dropout_proportion = proportion

    def mask(self, call: LayerCall, batch: int) -> Array:
        is_random = call.training and not self.test_mode
        shape = (len(call.times), batch, 1 if self.per_frame else self.dim) if is_random else (1,)

        def draw() -> Array:
            proportion = _proportion(call, self.dropout_proportion)
            if not is_random:
                return 1 - proportion
            return call.ops.uniform(shape, call.controls, call.frame_salt) >= proportion

        mask = call.scratch(shape)
        call.assign(mask, draw)
        return mask


class DropoutMask(Component):
    """Gives a dropout mask for an LSTM's gates, and reads nothing.

    If it has two or three columns, the first two are never both zero at a proportion of 0.5 or less.
    """

    kind = "DropoutMaskComponent"
    fields = (
        Field("<OutputDim>", "dim", DIM, key="output-dim"),
        Field("<DropoutProportion>", "dropout_proportion", FLOAT, 0.5, "dropout-proportion"),
        Field("<TestMode>", "test_mode", BOOL, False, "test-mode"),
        optional("<Continuous>", "continuous", FLAG, False, "continuous"),
    )
    dropout_proportion: float
    test_mode: bool
    continuous: bool

    def assemble(self, values: Values) -> None:
        require(0 <= self.dropout_proportion <= 1, "dropout-proportion must be between 0 and 1")

    def set_dropout(self, proportion: float) -> None:
        self.dropout_proportion = proportion

    @property
    def input_dim(self) -> int:
        return 0

    def input_times(self, times: np.ndarray, optional: bool = True) -> np.ndarray:
        return times[:0]

    def computable(self, times: np.ndarray, present: Presence) -> np.ndarray:
        return np.ones(len(times), bool)

    def lower_to_steps(self, node: TimedNode, builder: Builder) -> Value:
        return builder.add(_Draw(self, builder.output(node), builder.call(node)))

    def draw(self, call: LayerCall, shape: tuple[int, ...]) -> Array:
        """Return a random mask, or outside training its expected value."""
        proportion = _proportion(call, self.dropout_proportion)
        if self.test_mode or not call.training:
            return call.ops.xp.ones(shape) - (0 if self.continuous else proportion)
        draws = call.ops.uniform(shape, call.controls, call.salt)
        if self.continuous:
            return 1 + 2 * proportion * (2 * draws - 1)
        if self.dim in (2, 3):
            draws[:, :, 1] = 1 - draws[:, :, 0]
        return draws >= proportion


class _Draw(Step):
    """The step that draws a `DropoutMask`."""

    def __init__(self, layer: DropoutMask, output: Value, call: LayerCall) -> None:
        super().__init__(output, [], [call])
        self._layer = layer

    def forward(self) -> None:
        self.calls[0].assign(self.output.data, self._layer.draw, self.calls[0], self.output.shape)

    def backward(self, dy: Array) -> None:
        raise AssertionError("a mask has no derivative")


class SpecAugmentTimeMask(Masking):
    """SpecAugment's masking of time: runs of kept and of zeroed frames alternate, with random lengths."""

    kind = "SpecAugmentTimeMaskComponent"
    fields = (
        Field("<Dim>", "dim", DIM, key="dim"),
        Field("<ZeroedProportion>", "zeroed", FLOAT, 0.25, "zeroed-proportion"),
        Field("<TimeMaskMaxFrames>", "longest_zeroed", INT, 10, "time-mask-max-frames"),
        optional("<TestMode>", "test_mode", FLAG, False),
    )
    zeroed: float
    longest_zeroed: int

    def assemble(self, values: Values) -> None:
        require(self.longest_zeroed > 1, "time-mask-max-frames must be above 1")
        require(
            self.zeroed == 0 or 1e-9 < self.zeroed < 1, "zeroed-proportion must be at least 0 and below 1"
        )
        require(not self.zeroed or self._longest_kept, "zeroed-proportion leaves no frames between the masks")

    @property
    def can_recur(self) -> bool:
        return False

    @property
    def _longest_kept(self) -> int:
        zeroed = np.float32(self.zeroed)
        return int(self.longest_zeroed * (1 - zeroed) / zeroed)

    def mask(self, call: LayerCall, batch: int) -> Array | None:
        if self.test_mode or not call.training or not self.zeroed:
            return None
        xp = call.ops.xp
        length = len(call.times)
        pairs = length // 2 + 1
        longest = call.arena.constant(np.tile([self._longest_kept, self.longest_zeroed], pairs), np.float64)
        # Sequences are laid end to end, so that one search finds the run of every frame.
        starts = np.arange(batch) * (length + 1)
        frame_positions = call.arena.constant(
            (np.argsort(np.argsort(call.times))[:, None] + starts).ravel(), np.int64
        )
        device_starts = call.arena.constant(starts, np.int64)

        def draw() -> Array:
            draws = call.ops.uniform((batch, 2 * pairs + 1), call.controls, call.salt)
            runs = xp.floor(draws[:, 1:] * longest) + 1
            # As in Kaldi, a sequence begins with a kept run with the chance `zeroed`.
            runs[:, 0] = xp.where(draws[:, 0] < self.zeroed, runs[:, 0], 0)
            ends = xp.minimum(runs.cumsum(axis=1), length).astype(np.int64) + device_starts[:, None]
            return xp.searchsorted(ends.ravel(), frame_positions, side="right") % 2 == 0

        mask = call.scratch((length, batch, 1))
        call.assign(mask, draw)
        return mask
