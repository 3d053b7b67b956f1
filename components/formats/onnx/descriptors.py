"""Descriptors as ONNX operators.

A node's grid depends on the utterance's length, so its times are a tensor, and reading it is a Gather.
"""

from collections.abc import Mapping
from functools import reduce

from components.formats.onnx.graph import Graph, Tensor
from components.formats.onnx.grids import Grid
from components.network.descriptor import Descriptor
from components.network.network import Network


class Descriptors:
    """The ONNX graph so far, with the tensors of the network's nodes, and the operators that read them."""

    def __init__(self, network: Network, grids: Mapping[str, Grid], stride: int) -> None:
        self.network = network
        self.grids = grids
        self.graph = Graph()
        self.times: dict[Grid, Tensor] = {}
        self.values: dict[str, Tensor] = {}  # by node, with a row for each time of its grid
        self.defined: dict[str, Tensor] = {}  # likewise, as `is_defined` gives them
        self.in_turn: dict[
            tuple[str, int], Tensor
        ] = {}  # within a loop: the cycle's nodes, by name and delay
        last_frame = self.last_row("input")
        self.last_output = self.graph.add("Sub", last_frame, self.graph.add("Mod", last_frame, stride))

    def last_row(self, tensor: Tensor) -> Tensor:
        """Return the index of a tensor's last row."""
        return self.graph.add("Sub", self.graph.add("Gather", self.graph.add("Shape", tensor), 0), 1)

    def rows(self, tensor: Tensor, rows: Tensor) -> Tensor:
        """Gather rows, repeating the edge past either end: that is an input's context, or is never used."""
        return self.graph.add("Gather", tensor, self.graph.add("Clip", rows, 0, self.last_row(tensor)))

    def times_of(self, grid: Grid) -> Tensor:
        """Return the tensor of a grid's times."""
        if grid not in self.times:
            stop = self.graph.add("Add", self.last_output, grid.beyond + 1) if grid.step else grid.first + 1
            self.times[grid] = self.graph.add("Range", grid.first, stop, grid.step or 1)
        return self.times[grid]

    def shifted(self, times: Tensor, offset: int) -> Tensor:
        return self.graph.add("Add", times, offset) if offset else times

    def _look_up(self, table: dict[str, Tensor], name: str, times: Tensor) -> Tensor:
        """Return the rows for `times` of the tensor that `table` holds for a node."""
        grid = self.grids[name]
        if times == self.times_of(grid):
            return table[name]
        return self.rows(table[name], self.graph.add("Div", self.shifted(times, -grid.first), grid.step or 1))

    def filled(self, times: Tensor, value: float, dim: int) -> Tensor:
        """Return a tensor that is `value` throughout, with a row for each time and `dim` columns."""
        shape = self.graph.add("Concat", self.graph.add("Shape", times), [dim], axis=0)
        return self.graph.add("Expand", float(value), shape)

    def _part_times(self, descriptor: Descriptor, times: Tensor) -> Tensor:
        """Return the times at which a descriptor's parts are read, like `Descriptor.part_times`."""
        add = self.graph.add
        function = descriptor.function
        if function == "Offset":
            return self.shifted(times, int(descriptor.numbers[0]))
        if function == "Round":
            return add("Sub", times, add("Mod", times, int(descriptor.numbers[0])))
        if descriptor.replaces_time:
            return add("Expand", int(descriptor.numbers[0]), add("Shape", times))
        return times

    def column(self, vector: Tensor) -> Tensor:
        return self.graph.add("Unsqueeze", vector, [1])

    def either(self, defined: Tensor, value: Tensor, otherwise: Tensor | float = 0.0) -> Tensor:
        """Return `value` in the rows that are `defined`, and `otherwise` in the rest."""
        return self.graph.add("Where", self.graph.add("Greater", defined, 0.0), value, otherwise)

    def _switched(self, parts: list[Tensor], times: Tensor) -> Tensor:
        phase = self.column(self.graph.add("Mod", times, len(parts)))
        chosen = parts[0]
        for index, part in enumerate(parts[1:], 1):
            chosen = self.graph.add("Where", self.graph.add("Equal", phase, index), part, chosen)
        return chosen

    def is_defined(self, descriptor: Descriptor, times: Tensor) -> Tensor:
        """Return a column with 1 where the utterance and its context give the descriptor, and else 0."""
        function = descriptor.function
        if function in ("Const", "IfDefined") or (not function and descriptor.name not in self.grids):
            return self.filled(times, 1, 1)
        if not function:
            return self._look_up(self.defined, descriptor.name, times)
        parts = [self.is_defined(part, self._part_times(descriptor, times)) for part in descriptor.parts]
        if function == "Switch":
            return self._switched(parts, times)
        return self.graph.add("Max" if function == "Failover" else "Min", *parts)

    def value(self, descriptor: Descriptor, times: Tensor, delay: int = 0) -> Tensor:
        """Return the descriptor's value at `times`. `delay` is the sum of the enclosing Offsets."""
        add = self.graph.add
        function = descriptor.function
        if function == "Const":
            return self.filled(times, descriptor.numbers[0], int(descriptor.numbers[1]))
        if not function:
            if descriptor.name not in self.grids:  # behind a branch of a Switch that is never taken
                return self.filled(times, 0, self.network.dims[descriptor.name])
            if (descriptor.name, delay) in self.in_turn:
                return self.in_turn[descriptor.name, delay]
            return self._look_up(self.values, descriptor.name, times)
        if function == "Offset":
            delay += int(descriptor.numbers[0])
        parts = [self.value(part, self._part_times(descriptor, times), delay) for part in descriptor.parts]
        if function == "Append":
            return add("Concat", *parts, axis=1)
        if function == "Scale":
            return add("Mul", parts[0], float(descriptor.numbers[0]))
        if function == "Switch":
            return self._switched(parts, times)
        if function in ("IfDefined", "Failover"):
            defined = self.is_defined(descriptor.parts[0], times)
            return self.either(defined, parts[0], parts[1] if function == "Failover" else 0.0)
        return reduce(lambda total, part: add("Add", total, part), parts)
