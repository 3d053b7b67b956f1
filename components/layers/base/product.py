"""What affine and TDNN layers share: a matrix times the input at some time offsets, read in place."""

from typing import Any, ClassVar

import numpy as np

from components.backends.arena import Arena
from components.layers.base.component import FixedOffsetComponent, random_normal
from components.layers.base.fields import Values, finite
from components.layers.base.options import MAX_DIM, Options, parse_dim, parse_float, parse_matrix
from components.matrix.arrays import Array
from components.rounding import padded
from components.steps.builder import Builder
from components.steps.loop import Member
from components.steps.recurrent_product import RecurrentProduct
from components.steps.single_product import multiply_step
from components.steps.spliced import InputView, Spliced
from components.steps.term import Term
from components.steps.value import Value, runs
from components.steps.wiring import Loop, TimedNode, by_phase
from storage.errors import require

# A GEMM over fewer columns than this is slower than copying them next to their neighbours.
MIN_VIEW_COLUMNS = 64


class Product(FixedOffsetComponent):
    """A component that multiplies its input, spliced at `time_offsets`, by a matrix, and may add a bias.

    `parameters` is one matrix: the weights, the bias as one more column, then zeros to align the rows.
    """

    orthonormal = 0.0  # Kaldi's orthonormal-constraint: 0 for none, and negative to let the scale float
    biased: ClassVar[bool] = True  # whether the file form has a bias
    columns: int  # of the weights, so all time offsets together
    has_bias: bool

    def assemble(self, values: Values) -> None:
        linear = values["linear"]
        bias = values.get("bias", ())
        require(linear.size, "the weight matrix is empty")
        require(len(bias) in (0, len(linear)), f"{len(bias)} biases for {len(linear)} outputs")
        self.columns = linear.shape[1]
        self.has_bias = len(bias) > 0
        self.parameters = np.zeros((len(linear), padded(self.columns_with_bias)), np.float32)
        self.linear[:] = linear
        self.bias[:] = bias

    @property
    def columns_with_bias(self) -> int:
        return self.columns + 1 if self.has_bias else self.columns

    @property
    def linear(self) -> np.ndarray:
        return self.parameters[:, : self.columns]

    @property
    def bias(self) -> np.ndarray:
        return self.parameters[:, self.columns] if self.has_bias else np.zeros(0, np.float32)

    @property
    def input_dim(self) -> int:
        return self.columns // len(self.time_offsets)

    @property
    def output_dim(self) -> int:
        return len(self.parameters)

    def structure(self) -> tuple[Any, ...]:
        return *super().structure(), self.time_offsets

    @classmethod
    def initialize(cls, values: Values, options: Options, rng: np.random.Generator) -> None:
        if "matrix" not in options:
            values.update(random_weights(options, rng, 1, cls.biased))
            return
        matrix = finite(options.take("matrix", parse_matrix))
        bias_columns = 1 if cls.biased else 0
        require(matrix.size and matrix.shape[1] > bias_columns, "the matrix is empty")
        require(max(matrix.shape) <= MAX_DIM, f"a dimension may not exceed {MAX_DIM}")
        linear = matrix[:, :-1] if cls.biased else matrix
        values.update(linear=linear, bias=matrix[:, -1] if cls.biased else ())
        for key, size in zip(("output-dim", "input-dim"), linear.shape, strict=True):
            require(options.take(key, parse_dim, size) == size, f"{key} differs from the matrix's {size}")

    @property
    def is_constrained(self) -> bool:
        return bool(self.orthonormal)

    def constrain(self, arena: Arena, parameters: Array) -> None:
        """Record a step that brings the weights nearer to being semi-orthogonal (Povey et al., 2018)."""
        ops = arena.ops
        matrix = parameters[:, : self.columns]
        rank = min(matrix.shape)
        before = arena.take(matrix.shape, ops.dtype)
        gram = arena.take((rank, rank), ops.dtype)
        ops.scaled_copy(before, matrix)
        if len(matrix) <= self.columns:
            ops.gemm(gram, before, before.T, precise=True)
            ops.orthonormal_step(gram, self.orthonormal)
            ops.gemm(matrix, gram, before, beta=1.0, precise=True)
        else:
            ops.gemm(gram, before.T, before, precise=True)
            ops.orthonormal_step(gram, self.orthonormal)
            ops.gemm(matrix, before, gram, beta=1.0, precise=True)

    def lower_to_steps(self, node: TimedNode, builder: Builder) -> Value:
        sources = _sources(node, builder)
        # Kaldi's TdnnComponent fills gaps in its times with rows that only natural gradient notices.
        grid = _without_gaps(node.times) if len(self.time_offsets) > 1 else node.times
        is_live = builder.is_live(grid)
        if is_live.any():
            grid = grid[is_live]
        grid = by_phase(grid, builder.stride)
        spliced = self._spliced(node, builder, sources, node.times)
        measured = spliced
        if not np.array_equal(grid, node.times):
            measured = self._spliced(node, builder, sources, grid)
        return builder.add(multiply_step(builder.output(node), spliced, measured, builder.call(node)))

    def lower_to_member(self, node: TimedNode, builder: Builder, loop: Loop) -> Member:
        return RecurrentProduct(node, builder, loop, self.columns if self.has_bias else None)

    def _spliced(
        self, node: TimedNode, builder: Builder, sources: list[tuple[Term, Value]], times: np.ndarray
    ) -> Spliced:
        """Return the input for outputs at `times`, as views of the sources at each time offset."""
        order = np.argsort(node.input_times)
        views = []
        for index, offset in enumerate(self.time_offsets):
            present = np.flatnonzero(np.isin(times + offset, node.input_times))
            read = order[np.searchsorted(node.input_times, times[present] + offset, sorter=order)]
            for term, source in sources:
                for output_run, source_run in runs(present, source.positions(term.times[read])):
                    views.append(
                        InputView(output_run, index * self.input_dim + term.column, source, source_run)
                    )
        return Spliced(
            builder.arena, views, len(times), builder.batch, self.columns if self.has_bias else None
        )


def random_weights(options: Options, rng: np.random.Generator, splices: int, biased: bool) -> Values:
    """Draw the `linear` and `bias` fields that a config line asks for, for `splices` time offsets."""
    rows = options.take("output-dim", parse_dim)
    columns = splices * options.take("input-dim", parse_dim)
    deviation = options.take("param-stddev", parse_float, -1.0)
    linear = random_normal(rng, (rows, columns), deviation if deviation >= 0 else columns**-0.5)
    if not biased:
        return {"linear": linear, "bias": ()}
    bias = random_normal(rng, (rows,), options.take("bias-stddev", parse_float, 1.0))
    return {"linear": linear, "bias": bias + options.take("bias-mean", parse_float, 0.0)}


def _without_gaps(times: np.ndarray) -> np.ndarray:
    """Return the coarsest evenly spaced times that include all of `times`."""
    return np.arange(times.min(), times.max() + 1, np.gcd.reduce(times - times.min()) or 1)


def _sources(node: TimedNode, builder: Builder) -> list[tuple[Term, Value]]:
    """Return the node's input as values that lie side by side: its terms if they allow it, or one copy."""
    terms = node.terms
    in_place = (
        all(builder.wiring.is_whole(term, node) and term.scale == 1 for term in terms)
        and sum(term.dim for term in terms) == node.input_dim
        and len({term.column for term in terms}) == len(terms)
        and (len(terms) == 1 or min(term.dim for term in terms) >= MIN_VIEW_COLUMNS)
        and all(len(np.unique(term.times)) == len(term.times) for term in terms)
    )
    if in_place:
        return [(term, builder.source(term)) for term in terms]
    return [(Term(np.arange(len(node.input_times)), node.input_times), builder.input(node))]
