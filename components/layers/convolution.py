"""Convolution over time and height. A frame's columns are its heights in turn, each with all its filters.

The heights that each output reads are copied side by side. What is left is a TDNN layer over time, with a
row for each height of each sequence.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from components.backends.natural_gradient import Estimation
from components.layers import affine
from components.layers.base.component import RATE_FIELDS, random_normal
from components.layers.base.fields import DIM, FLOAT, INTS, Codec, Field, Values, marker
from components.layers.base.options import MAX_DIM, Options, parse_bool, parse_float, parse_ints
from components.matrix.arrays import Array
from components.steps.builder import Builder
from components.steps.call import LayerCall
from components.steps.spliced import InputView, Spliced
from components.steps.step import Step
from components.steps.value import Value
from components.steps.vector_gradient import precondition_by_itself
from components.steps.wiring import TimedNode
from storage.errors import require
from storage.kaldi.wire import Writer

MAX_OFFSETS = 1024
MAX_WINDOW_VALUES = 16 * MAX_DIM  # that are copied for one frame

_PAIRS = Codec(lambda reader: tuple(map(tuple, reader.int_pairs().tolist())), Writer.int_pairs)


def _parse_pairs(text: str) -> list[tuple[int, ...]]:
    pairs = [parse_ints(part) for part in text.split(";")]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("expected pairs of a time and a height, such as -1,0;0,0")
    return sorted(pairs)


def _is_rising(values: Sequence[Any]) -> bool:
    return bool(values) and all(first < second for first, second in itertools.pairwise(values))


class Convolution(affine.TrainedProduct):
    kind = "TimeHeightConvolutionComponent"
    fields = (
        *RATE_FIELDS,
        marker("<Model>"),
        marker("<ConvolutionModel>"),
        Field("<NumFiltersIn>", "filters_in", DIM, key="num-filters-in"),
        Field("<NumFiltersOut>", "filters_out", DIM, key="num-filters-out"),
        Field("<HeightIn>", "height_in", DIM, key="height-in"),
        Field("<HeightOut>", "height_out", DIM, key="height-out"),
        Field("<HeightSubsampleOut>", "subsampling", DIM, 1, "height-subsample-out"),
        Field("<Offsets>", "offsets", _PAIRS),
        Field("<RequiredTimeOffsets>", "required_offsets", INTS, (), "required-time-offsets"),
        marker("</ConvolutionModel>"),
        affine.LINEAR,
        affine.BIAS,
        Field("<MaxMemoryMb>", "max_memory", FLOAT, 200.0, "max-memory-mb"),
        affine.USE_NATURAL_GRADIENT,
        Field("<NumMinibatchesHistory>", "history", FLOAT, 4.0, "num-minibatches-history"),
        *affine.ALPHAS,
        *affine.RANKS,
    )
    filters_in: int
    filters_out: int
    height_in: int
    height_out: int
    subsampling: int
    offsets: tuple[tuple[int, int], ...]  # of time and height
    use_natural_gradient: bool
    history: float
    alpha_in: float
    alpha_out: float
    rank_in: int
    rank_out: int

    @classmethod
    def initialize(cls, values: Values, options: Options, rng: np.random.Generator) -> None:
        if "offsets" in options:
            offsets = options.take("offsets", _parse_pairs)
        else:
            times, heights = (options.take(f"{axis}-offsets", parse_ints) for axis in ("time", "height"))
            require(len(times) * len(heights) <= MAX_OFFSETS, f"there are more than {MAX_OFFSETS} offsets")
            offsets = list(itertools.product(times, heights))
        filters, deviation = values["filters_in"], options.take("param-stddev", parse_float, -1.0)
        shape = values["filters_out"], filters * len(offsets)
        linear = random_normal(rng, shape, deviation if deviation >= 0 else shape[1] ** -0.5)
        if options.take("init-unit", parse_bool, False):
            require(
                filters == shape[0] and (0, 0) in offsets, "init-unit needs equal filters, and the offset 0,0"
            )
            linear = np.eye(*shape, filters * offsets.index((0, 0)))
        bias = random_normal(rng, shape[:1], options.take("bias-stddev", parse_float, 0.0))
        values.update(offsets=tuple(offsets), linear=linear, bias=bias)

    def assemble(self, values: Values) -> None:
        require(len(self.offsets) <= MAX_OFFSETS, f"there are more than {MAX_OFFSETS} offsets")
        require(_is_rising(self.offsets), "the offsets must be in rising order, with no repeat")
        self.time_offsets = tuple(dict.fromkeys(time for time, _ in self.offsets))
        self.required_offsets = self.required_offsets or self.time_offsets
        super().assemble(values)
        require(
            self.linear.shape == (self.filters_out, self.filters_in * len(self.offsets)) and self.has_bias,
            "the parameters do not fit the filters and the offsets",
        )
        require(
            _is_rising(self.required_offsets) and set(self.required_offsets) <= set(self.time_offsets),
            "required-time-offsets must be some of the time offsets, in rising order",
        )
        require(
            max(self.input_dim, self.output_dim) <= MAX_DIM
            and self.height_out * self.columns <= MAX_WINDOW_VALUES,
            "the heights, the filters and the offsets are too many",
        )
        inside = self.heights_read([height for _, height in self.offsets]) >= 0
        is_required = np.isin([time for time, _ in self.offsets], self.required_offsets)
        require(
            inside[:, is_required].any(axis=1).all(),
            "some output height reads nothing; is height-out too large?",
        )
        require(inside.any(axis=0).all(), "some height offset lies outside the input at every height")
        self.rank_in = min(80, self.columns // 2 + 1) if self.rank_in < 0 else self.rank_in
        self.rank_out = min(80, (self.filters_out + 1) // 2) if self.rank_out < 0 else self.rank_out
        require(self.rank_in and self.rank_out, "rank-in and rank-out must be positive")
        require(self.history > 1, "num-minibatches-history must be above 1")
        require(min(self.alpha_in, self.alpha_out) >= 0, "alpha cannot be negative")

    @property
    def input_dim(self) -> int:
        return self.height_in * self.filters_in

    @property
    def output_dim(self) -> int:
        return self.height_out * self.filters_out

    def structure(self) -> tuple[Any, ...]:
        return *super().structure(), self.offsets, self.required_offsets, self.subsampling

    def heights_read(self, offsets: Sequence[int] | np.ndarray) -> np.ndarray:
        """For each output height and each offset, the input height, or -1 where that is outside."""
        heights = self.subsampling * np.arange(self.height_out)[:, None] + np.array(offsets)
        return np.where((heights >= 0) & (heights < self.height_in), heights, -1)

    def row_estimations(self) -> list[Estimation]:
        """Kaldi preconditions the gradient as if its rows, and then its columns, were a minibatch."""
        inputs, outputs, rate = self.columns + 1, self.filters_out, -math.log(1 - 1 / self.history)
        sides = [
            Estimation(inputs, self.rank_in, self.alpha_in, outputs / rate, 1),
            Estimation(outputs, self.rank_out, self.alpha_out, inputs / rate, 1),
        ]
        return sides if self.use_natural_gradient else []

    @property
    def can_recur(self) -> bool:
        return False

    def lower_to_steps(self, node: TimedNode, builder: Builder) -> Value:
        source, windows, views, column = builder.input(node), dict[tuple[int, ...], Value](), [], 0
        for offset in self.time_offsets:
            heights = tuple(height for time, height in self.offsets if time == offset)
            if heights not in windows:
                windows[heights] = builder.add(_Unfold(source, self.heights_read(heights), self.filters_in))
            for own, theirs in source.stretches(node.times + offset):
                views.append(InputView(own, column, windows[heights], theirs))
            column += windows[heights].dim
        spliced = Spliced(
            builder.arena, views, len(node.times), builder.batch * self.height_out, self.columns
        )
        return builder.add(
            _Convolve(builder.output(node), spliced, list(windows.values()), builder.call(node))
        )


class _Unfold(Step):
    backward_reads_output = False

    def __init__(self, source: Value, heights: np.ndarray, filters: int) -> None:
        (count, taps), arena = heights.shape, source.arena
        name, rows = f"the windows of {source.name}", source.shape[1] * count
        super().__init__(Value(arena, name, source.times, rows, taps * filters, False), [source])
        readers = np.full((source.dim // filters, taps), -1)
        height, tap = np.nonzero(heights >= 0)
        readers[heights[height, tap], tap] = height * taps + tap
        self._read = arena.constant(heights.ravel()).reshape(-1, 1)
        self._readers, self.repeat = arena.constant(readers.ravel()).reshape(-1, taps), self.forward

    def _by_frame(self, windows: Array) -> Array:
        return windows.reshape(*self.inputs[0].shape[:2], -1)

    def forward(self) -> None:
        self.ops.sum_blocks(self._by_frame(self.output.data), self.inputs[0].data, self._read, False)

    def backward(self, dy: Array) -> None:
        derivative = self.inputs[0].derivative
        self.ops.sum_blocks(derivative.data, self._by_frame(dy), self._readers, derivative.claim())


class _Convolve(Step):
    backward_reads_output = False

    def __init__(self, output: Value, spliced: Spliced, windows: Sequence[Value], call: LayerCall) -> None:
        super().__init__(output, windows, [call])
        self._spliced, self._call = spliced, call

    def _by_height(self, frames: Array) -> Array:
        return frames.reshape(self._spliced.length, self._spliced.batch, -1)

    def forward(self) -> None:
        self._weights = self._call.operand(self._call.parameters)
        self._spliced.multiply(self._by_height(self.output.data), self._weights)

    def backward(self, dy: Array) -> None:
        if (gradient := self._call.gradient) is not None:
            assert self._spliced.ones
            self.ops.fill(gradient, 0.0)  # an optional offset may have no frame at all
            self._spliced.correlate(gradient, self._by_height(dy))
            precondition_by_itself(self._call, gradient[:, : self._spliced.ones + 1])
        self._spliced.propagate_back(self._by_height(dy), self._weights)
