"""An affine layer in a cycle. Only the columns that the cycle feeds are multiplied turn by turn."""

from collections.abc import Iterator

import numpy as np

from components.matrix.arrays import Array
from components.steps.builder import Builder
from components.steps.call import rows
from components.steps.inlet import Inlet
from components.steps.loop import Member
from components.steps.multiply import Multiply
from components.steps.spliced import InputView, Spliced
from components.steps.step import Gather
from components.steps.value import Value, runs
from components.steps.wiring import Loop, TimedNode


def _column_ranges(node: TimedNode) -> Iterator[slice]:
    """Cut the node's input into the narrowest ranges of columns that no term crosses.

    Columns that no term covers join the range after them, or at the end the last one.
    """
    start = stop = 0
    for term in sorted(node.terms, key=lambda term: term.column):
        if start < stop <= term.column:
            yield slice(start, stop)
            start = stop
        stop = max(stop, term.column + term.dim)
    yield slice(start, node.input_dim)


def _splice(builder: Builder, values: dict[int, Value], positions: np.ndarray, ones: int | None) -> Spliced:
    """Return these positions of the values side by side. `values` is keyed by first column."""
    stretches = list(runs(np.arange(len(positions)), positions))
    views = [
        InputView(times, column, value, source_times)
        for column, value in values.items()
        for times, source_times in stretches
    ]
    return Spliced(builder.arena, views, len(positions), builder.batch, ones)


class RecurrentProduct(Multiply, Member):
    """Multiplies the columns from outside the cycle for all times at once, and adds the rest at each turn.

    `ones` is the column of the bias, if there is one.
    """

    def __init__(self, node: TimedNode, builder: Builder, loop: Loop, ones: int | None) -> None:
        call = builder.call(node)
        self._recurrent: list[tuple[slice, Gather]] = []  # the ranges of columns that the cycle feeds
        recurrent_terms = []
        outer_values: dict[int, Value] = {}
        for columns in _column_ranges(node):
            terms = [term for term in node.terms if columns.start <= term.column < columns.stop]
            gather = builder.gather(node, columns)
            if any(term.node in loop.names for term in terms):
                self._recurrent.append((columns, gather))
                recurrent_terms += terms
            else:
                outer_values[columns.start] = builder.add(gather)

        all_values = outer_values | {columns.start: gather.output for columns, gather in self._recurrent}
        positions = np.arange(len(node.times))
        live = np.flatnonzero(builder.is_live(node.times))
        self._outer = _splice(builder, outer_values, positions, ones)
        measured = _splice(builder, all_values, live if len(live) else positions, ones)
        spliced = _splice(builder, all_values, positions, ones)
        super().__init__(builder.values[node.name], spliced, measured, call)
        self.inlet = Inlet(node, recurrent_terms, builder, call)

    def forward(self) -> None:
        self._outer.multiply(self.output.data, self.weights)
        self._products = [
            self.ops.repeated_gemm(self.weights[:, columns].T, self.call.scratch)
            for columns, _ in self._recurrent
        ]

    def advance(self, turn: slice) -> None:
        for (columns, _), add_product in zip(self._recurrent, self._products, strict=True):
            add_product(rows(self.output.data[turn]), rows(self.inlet.read(turn, columns)))

    def begin_backward(self) -> None:
        self._products = [
            self.ops.repeated_gemm(self.weights[:, columns], self.call.scratch)
            for columns, _ in self._recurrent
        ]
        for _, gather in self._recurrent:
            self.collect(gather)

    def retreat(self, turn: slice, dy: Array) -> None:
        for (columns, _), add_product in zip(self._recurrent, self._products, strict=True):
            with self.inlet.derivative(turn, columns) as dx:
                add_product(dx, rows(dy))
