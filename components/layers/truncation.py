"""Keeps a cycle's derivatives from growing without limit, and can make its memory fade."""

import math

import numpy as np

from components.backends.arguments import Truncation
from components.layers.base.component import Component
from components.layers.base.fields import DIM, DOUBLE, FLOAT, Field, Values
from components.matrix.arrays import Array
from components.steps.call import LayerCall, rows
from storage.errors import require

_COUNTERS = ("NumElementsClipped", "NumElementsZeroed", "NumElementsProcessed", "NumZeroingBoundaries")


class BackpropTruncation(Component):
    """Scales its input, clips the derivative, and zeroes a large one where it crosses a boundary.

    A boundary comes every zeroing-interval frames, and one frame later in each next sequence.
    """

    kind = "BackpropTruncationComponent"
    fields = (
        Field("<Dim>", "dim", DIM, key="dim"),
        Field("<Scale>", "scale", FLOAT, 1.0, "scale"),
        Field("<ClippingThreshold>", "clipping", FLOAT, 30.0, "clipping-threshold"),
        Field("<ZeroingThreshold>", "zeroing", FLOAT, 15.0, "zeroing-threshold"),
        Field("<ZeroingInterval>", "interval", DIM, 20, "zeroing-interval"),
        Field("<RecurrenceInterval>", "delay", DIM, 1, "recurrence-interval"),
        *(Field(f"<{token}>", token, DOUBLE, 0.0) for token in _COUNTERS),  # Kaldi's diagnostics
    )
    scale: float
    clipping: float
    zeroing: float
    interval: int
    delay: int

    def assemble(self, values: Values) -> None:
        require(min(self.clipping, self.zeroing) >= 0, "a threshold cannot be negative")

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        call.ops.scaled_copy(rows(y), rows(x), self.scale)

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        shifted = call.times[:, None] - np.arange(x.shape[1])
        boundaries = call.arena.constant((shifted % self.interval < self.delay).ravel())
        longest = self.clipping or math.inf
        longest_crossing = self.zeroing or math.inf
        call.ops.truncate(rows(dy), rows(dx), Truncation(self.scale, longest, longest_crossing, boundaries))
