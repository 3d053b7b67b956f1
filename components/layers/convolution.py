"""Convolution over time and height. A frame's columns are its heights in turn, each with all its filters.

The heights that each output reads are copied side by side, as its windows. What is left is a TDNN layer over
time, with a row for each height of each sequence. Windows are made a few times at once, and are never kept.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from components.backends.natural_gradient import Estimation
from components.layers import affine
from components.layers.base.component import RATE_FIELDS, random_normal
from components.layers.base.fields import DIM, FLOAT, INTS, Codec, Field, Values, marker
from components.layers.base.options import MAX_DIM, Options, parse_bool, parse_float, parse_ints
from components.matrix.arrays import Array
from components.steps.builder import Builder
from components.steps.call import LayerCall
from components.steps.step import Step
from components.steps.value import Accumulator, Value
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
    """A convolution whose taps are pairs of a time offset and a height offset."""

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
            times = options.take("time-offsets", parse_ints)
            heights = options.take("height-offsets", parse_ints)
            require(len(times) * len(heights) <= MAX_OFFSETS, f"there are more than {MAX_OFFSETS} offsets")
            offsets = list(itertools.product(times, heights))
        filters = values["filters_in"]
        deviation = options.take("param-stddev", parse_float, -1.0)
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
        """Return the input height for each output height and each offset, or -1 where it is outside."""
        heights = self.subsampling * np.arange(self.height_out)[:, None] + np.array(offsets)
        return np.where((heights >= 0) & (heights < self.height_in), heights, -1)

    def row_estimations(self) -> list[Estimation]:
        """Return settings for preconditioning the gradient's rows and then its columns, as Kaldi does."""
        inputs = self.columns + 1
        outputs = self.filters_out
        rate = -math.log(1 - 1 / self.history)
        sides = [
            Estimation(inputs, self.rank_in, self.alpha_in, outputs / rate, 1),
            Estimation(outputs, self.rank_out, self.alpha_out, inputs / rate, 1),
        ]
        return sides if self.use_natural_gradient else []

    @property
    def can_recur(self) -> bool:
        return False

    def lower_to_steps(self, node: TimedNode, builder: Builder) -> Value:
        return builder.add(_Convolve(self, builder.output(node), builder.input(node), builder.call(node)))


class _Piece(NamedTuple):
    """A run of the input's times, seen through one set of height offsets."""

    times: slice
    read: Array  # for each block of the windows, the height that it copies
    readers: Array  # for each input height, the blocks that copy it
    # For each time offset: its columns of the weights, the output's times, and the times within the piece.
    taps: list[tuple[slice, slice, slice]]


class _Convolve(Step):
    """The step that computes a convolution, a piece of its input at a time."""

    backward_reads_output = False

    def __init__(self, layer: Convolution, output: Value, source: Value, call: LayerCall) -> None:
        super().__init__(output, [source], [call])
        self._layer = layer
        self._call = call
        self._source = source
        by_heights: dict[tuple[int, ...], list[tuple[int, slice]]] = {}
        for time, group in itertools.groupby(enumerate(layer.offsets), lambda entry: entry[1][0]):
            places, heights = zip(*((place, height) for place, (_, height) in group), strict=True)
            columns = slice(places[0] * layer.filters_in, (places[-1] + 1) * layer.filters_in)
            by_heights.setdefault(heights, []).append((time, columns))
        self._pieces = [
            piece for heights, offsets in by_heights.items() for piece in self._cut(heights, offsets)
        ]

    def _table(self, table: np.ndarray) -> Array:
        return self.arena.constant(table.ravel()).reshape(table.shape)

    def _cut(self, heights: tuple[int, ...], offsets: list[tuple[int, slice]]) -> Iterator[_Piece]:
        """Cut the input into pieces whose windows fit the cache.

        `offsets` has the time offsets that use these `heights`, each with its columns of the weights.
        """
        read = self._layer.heights_read(heights)
        readers = np.full((self._layer.height_in, len(heights)), -1)
        height, tap = np.nonzero(read >= 0)
        readers[read[height, tap], tap] = height * len(heights) + tap
        read_table = self._table(read.reshape(-1, 1))
        readers_table = self._table(readers)
        count, batch, _ = self._source.shape
        time_bytes = 4 * batch * read.size * self._layer.filters_in
        step = max(1, self.ops.cache_bytes // time_bytes)
        for start in range(0, count, step):
            times = slice(start, min(start + step, count))
            taps = [
                (columns, output_times, piece_times)
                for time, columns in offsets
                for piece_times, output_times in self.output.stretches(self._source.times[times] - time)
            ]
            yield _Piece(times, read_table, readers_table, taps)

    def _take_windows(self, piece: _Piece) -> Array:
        """Take a buffer for a piece's windows from the arena. The caller releases it."""
        count, batch, _ = self._source.data[piece.times].shape
        return self.arena.take((count, batch, len(piece.read) * self._layer.filters_in))

    def _unfold(self, piece: _Piece) -> Array:
        """Record the copying of a piece's windows, and return their buffer."""
        windows = self._take_windows(piece)
        self.ops.sum_blocks(windows, self._source.data[piece.times], piece.read, accumulate=False)
        return windows

    def _by_height(self, frames: Array) -> Array:
        """Return a view with one row for each output height of each frame."""
        return frames.reshape(-1, frames.shape[2] // self._layer.height_out)

    def forward(self) -> None:
        self._weights = self._call.operand(self._call.parameters)
        y = self.output.data
        self.ops.set_rows(self._by_height(y), self._weights[:, self._layer.columns :][:, :1])
        for piece in self._pieces:
            windows = self._unfold(piece)
            for columns, times, piece_times in piece.taps:
                x = self._by_height(windows[piece_times])
                self.ops.gemm(self._by_height(y[times]), x, self._weights[:, columns].T, beta=1.0)
            self.arena.release(windows)

    def backward(self, dy: Array) -> None:
        gradient = self._call.gradient
        bias_column = self._layer.columns
        if gradient is not None:
            self.ops.fill(gradient, 0.0)
            self.ops.column_sums(gradient[:, bias_column : bias_column + 1], self._by_height(dy))
        for piece in self._pieces:
            if gradient is not None:
                self._correlate(piece, dy, gradient)
            if self._source.needs_derivative:
                self._pass_back(piece, dy)
        if gradient is not None:
            precondition_by_itself(self._call, gradient[:, : bias_column + 1])

    def _correlate(self, piece: _Piece, dy: Array, gradient: Array) -> None:
        """Record the addition of one piece's part to the gradient of the weights."""
        windows = self._unfold(piece)
        for columns, times, piece_times in piece.taps:
            x = self._by_height(windows[piece_times])
            self.ops.gemm(gradient[:, columns], self._by_height(dy[times]).T, x, beta=1.0)
        self.arena.release(windows)

    def _pass_back(self, piece: _Piece, dy: Array) -> None:
        """Record the addition of one piece's part to the derivative of the input."""
        total = Accumulator(self.arena, self._take_windows(piece))
        derivative = self._source.derivative
        for columns, times, piece_times in piece.taps:
            dx = self._by_height(total.data[piece_times])
            beta = float(total.claim(piece_times))
            self.ops.gemm(dx, self._by_height(dy[times]), self._weights[:, columns], beta=beta)
        accumulate = derivative.claim(piece.times)
        self.ops.sum_blocks(derivative.data[piece.times], total.finish(), piece.readers, accumulate)
        self.arena.release(total.data)
