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
    """The narrowest that no term crosses. Columns that no term covers join those after them."""
    start = stop = 0
    for term in sorted(node.terms, key=lambda term: term.column):
        if start < stop <= term.column:
            yield slice(start, stop)
            start = stop
        stop = max(stop, term.column + term.dim)
    yield slice(start, node.input_dim)


class RecurrentProduct(Multiply, Member):
    def __init__(self, node: TimedNode, builder: Builder, loop: Loop, ones: int | None) -> None:
        call, inner_terms, outer = builder.call(node), [], dict[int, Value]()
        self._inner: list[tuple[slice, Gather]] = []
        for columns in _column_ranges(node):
            terms = [term for term in node.terms if columns.start <= term.column < columns.stop]
            if any(term.node in loop.names for term in terms):
                self._inner.append((columns, builder.gather(node, columns)))
                inner_terms += terms
            else:
                outer[columns.start] = builder.add(builder.gather(node, columns))

        def spliced(values: dict[int, Value], positions: np.ndarray) -> Spliced:
            stretches = list(runs(np.arange(len(positions)), positions))
            views = [
                InputView(own, at, value, theirs) for at, value in values.items() for own, theirs in stretches
            ]
            return Spliced(builder.arena, views, len(positions), builder.batch, ones)

        every, all_values = (
            np.arange(len(node.times)),
            outer | {c.start: own.output for c, own in self._inner},
        )
        live = np.flatnonzero(builder.is_live(node.times))
        self._hoisted, measured = spliced(outer, every), spliced(all_values, live if len(live) else every)
        super().__init__(builder.values[node.name], spliced(all_values, every), measured, call)
        self.inlet = Inlet(node, inner_terms, builder, call)

    def forward(self) -> None:
        self._hoisted.multiply(self.output.data, self.weights)
        self._products = [
            self.ops.repeated_gemm(self.weights[:, own].T, self.call.scratch) for own, _ in self._inner
        ]

    def advance(self, turn: slice) -> None:
        for (columns, _), add_product in zip(self._inner, self._products, strict=True):
            add_product(rows(self.output.data[turn]), rows(self.inlet.read(turn, columns)))

    def turn_around(self) -> None:
        self._products = [
            self.ops.repeated_gemm(self.weights[:, own], self.call.scratch) for own, _ in self._inner
        ]
        for _, gather in self._inner:
            self.collect(gather)

    def retreat(self, turn: slice, dy: Array) -> None:
        for (columns, _), add_product in zip(self._inner, self._products, strict=True):
            with self.inlet.derivative(turn, columns) as dx:
                add_product(dx, rows(dy))
