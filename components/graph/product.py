"""Affine and TDNN layers as GEMMs on views of their input, and what natural gradient measures there."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from components.backends.arguments import Array
from components.graph.arena import Arena
from components.graph.site import Site, rows
from components.graph.steps import Step
from components.graph.value import Accumulator, Value
from components.natural_gradient import Preconditioner


@dataclass(frozen=True)
class Piece:
    """The times `times` and the columns from `column` of a spliced matrix are `source[source_times]`."""

    times: slice
    column: int
    source: Value
    source_times: slice

    @property
    def columns(self) -> slice:
        return slice(self.column, self.column + self.source.dim)


@dataclass(frozen=True)
class Spliced:
    """A matrix X that exists only as pieces of other arrays. What no piece covers is zero."""

    arena: Arena
    pieces: Sequence[Piece]
    length: int  # in times
    batch: int
    ones: int | None  # the column that is all ones, for the bias

    def _two_taps(self) -> slice | None:
        """The times of the source, if X is just two overlapping stretches of it, the earlier first."""
        if [piece.times for piece in self.pieces] != [slice(0, self.length)] * 2:
            return None
        first, second = self.pieces
        overlap = first.source_times.start < second.source_times.start < first.source_times.stop
        span = slice(first.source_times.start, second.source_times.stop)
        return span if overlap and first.source is second.source else None

    def multiply(self, target: Array, matrix: Array) -> None:
        """target = X matrixᵀ."""
        ops, total = self.arena.ops, Accumulator(self.arena, target)
        bias = None if self.ones is None else matrix[:, self.ones : self.ones + 1]
        if span := self._two_taps():
            first, second = (matrix[:, piece.columns].T for piece in self.pieces)
            return ops.convolve(rows(target), rows(self.pieces[0].source.data[span]), (first, second), bias)
        products = [
            (piece.times, rows(piece.source.data[piece.source_times]), matrix[:, piece.columns].T)
            for piece in self.pieces
        ]
        if bias is not None:
            total.claim()
            if products and products[0][0] == slice(0, self.length):
                ops.affine(rows(target), *products.pop(0)[1:], bias)
            else:
                ops.set_rows(rows(target), bias)
        for times, x, weights in products:
            ops.gemm(rows(target[times]), x, weights, beta=float(total.claim(times)))
        total.finish()

    def correlate(self, target: Array, left: Array) -> None:
        """target = leftᵀ X. Columns that no piece covers are left alone."""
        ops, written = self.arena.ops, set()
        for piece in self.pieces:
            x = rows(piece.source.data[piece.source_times])
            beta = float(piece.column in written)
            ops.gemm(target[:, piece.columns], rows(left[piece.times]).T, x, beta=beta)
            written.add(piece.column)
        if self.ones is not None:
            ops.column_sums(target[:, self.ones : self.ones + 1], rows(left))

    def sum_squares(self, total: Array) -> None:
        """Reads each source once, however many pieces overlap in it."""
        uses: dict[Value, np.ndarray] = {}
        for piece in self.pieces:
            uses.setdefault(piece.source, np.zeros(len(piece.source.times)))[piece.source_times] += 1
        start: float | None = float(self.ones is not None) * self.length * self.batch
        for source, counts in uses.items():
            self.arena.ops.sum_squares(total, source.data, self.arena.constant(counts, np.float32), start)
            start = None

    def propagate_back(self, dy: Array, matrix: Array) -> None:
        """Add dy matrix to the sources' derivatives."""
        if (span := self._two_taps()) and (source := self.pieces[0].source).needs_derivative:
            first, second = (matrix[:, piece.columns] for piece in self.pieces)
            accumulate, dx = source.derivative.claim(span), rows(source.derivative.data[span])
            return self.arena.ops.convolve_back(dx, rows(dy), (first, second), accumulate)
        for piece in self.pieces:
            if piece.source.needs_derivative:
                beta = float(piece.source.derivative.claim(piece.source_times))
                dx = rows(piece.source.derivative.data[piece.source_times])
                self.arena.ops.gemm(dx, rows(dy[piece.times]), matrix[:, piece.columns], beta=beta)


@dataclass(frozen=True)
class Survey:
    """What a layer measures for natural gradient at this step."""

    inputs: Preconditioner | None
    outputs: Preconditioner | None
    spliced: Spliced  # the layer's input as the preconditioner sees it
    starting: bool  # fit the estimates to this minibatch before using them
    refreshing: bool

    @property
    def rows(self) -> int:
        return self.spliced.length * self.spliced.batch


class Multiply(Step):
    def __init__(self, output: Value, spliced: Spliced, site: Site, survey: Survey | None) -> None:
        super().__init__(output, [piece.source for piece in spliced.pieces], [site])
        self.spliced, self.site, self.survey = spliced, site, survey

    def _operand(self, matrix: Array) -> Array:
        """`matrix` in the activations' type, since a GEMM takes two of a kind."""
        if matrix.dtype == self.ops.activation_dtype:
            return matrix
        rounded = self.site.scratch(matrix.shape, self.ops.activation_dtype)
        self.ops.scaled_copy(rounded, matrix)
        return rounded

    def forward(self) -> None:
        self._matrix = self._operand(self.site.parameters)
        self.spliced.multiply(self.output.data, self._matrix)

    def backward(self, dy: Array) -> None:
        if self.site.gradient is not None:
            self.spliced.correlate(self.site.gradient, dy)
        if survey := self.survey:
            length, batch, dim = dy.shape
            derivative = Value(self.arena, "", self.output.times, batch, dim, needs_derivative=False)
            derivative.data, everything = dy, slice(0, length)
            outputs = Spliced(self.arena, [Piece(everything, 0, derivative, everything)], length, batch, None)
            for side, spliced in ((survey.inputs, survey.spliced), (survey.outputs, outputs)):
                if side:
                    self._measure(survey, side, spliced)
        self.spliced.propagate_back(dy, self._matrix)

    def _measure(self, survey: Survey, side: Preconditioner, spliced: Spliced) -> None:
        along = self.arena.take((spliced.length, spliced.batch, side.rank))
        spliced.sum_squares(side.energy)
        for _ in range(survey.starting * (3 if survey.rows > side.rank else 1)):
            spliced.multiply(along, self._operand(side.basis))
            spliced.correlate(side.product, along)
            self.ops.refresh([(side, survey.rows)])
        spliced.multiply(along, self._operand(side.basis))
        self.ops.gemm(side.gram, rows(along).T, rows(along), precise=True)
        if survey.refreshing:
            spliced.correlate(side.product, along)
        self.arena.release(along)
