"""A network as an ONNX model that takes one whole utterance, and repeats its edge frames for context.

Each node is computed on an evenly spaced grid of times that covers those at which it is read. The grid's
end follows the utterance's length, so times are tensors, and descriptors are gathers of rows.
"""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
from onnx import ModelProto, TensorProto, helper

from components.formats.onnx import layers as onnx_layers
from components.formats.onnx.graph import Graph, Tensor
from components.graph.descriptor import Descriptor
from components.graph.network import Network, Node
from components.layers.base.product import Product
from storage.errors import blame, require

OPSET = 17
MAX_BYTES = 2_000_000_000  # a protocol buffer holds 2 GiB


@dataclass(frozen=True)
class _Grid:
    first: int
    step: int  # 0 for a node that is read at one time only
    beyond: int  # how far it reaches past the last output


def _grids(network: Network, output: str, stride: int) -> dict[str, _Grid]:
    period = math.lcm(stride, network.modulus)
    reads = {time: network.wanted({output: np.array([time])}) for time in range(0, period + 1, stride)}
    grids = {}
    for name in reads[0]:
        by_output = {time: read[name] for time, read in reads.items() if len(read[name])}
        if by_output:
            times = np.concatenate(list(by_output.values()))
            beyond = max(int(read[-1]) - time for time, read in by_output.items())
            first = int(times.min())
            grids[name] = _Grid(first, int(np.gcd.reduce(times - first)), max(beyond, first))
    return grids


class _Exporter:
    def __init__(self, network: Network, output: str, stride: int) -> None:
        self.network, self.graph = network, Graph()
        self.context = network.context((output,))
        self.grids = _grids(network, output, stride)
        self.needed = [node for node in network.order if node.name in self.grids]
        self.inputs = [name for name in network.inputs if name in self.grids or name == "input"]
        self.times: dict[_Grid, Tensor] = {}
        self.values: dict[str, Tensor] = {}
        self.defined: dict[str, Tensor] = {}
        last_frame = self._last_row("input")
        self.last_output = self.graph.add("Sub", last_frame, self.graph.add("Mod", last_frame, stride))

    def _last_row(self, tensor: Tensor) -> Tensor:
        return self.graph.add("Sub", self.graph.add("Gather", self.graph.add("Shape", tensor), 0), 1)

    def _rows(self, tensor: Tensor, rows: Tensor) -> Tensor:
        """Past either end it repeats the edge: that is an input's context, or a time nobody reads."""
        return self.graph.add("Gather", tensor, self.graph.add("Clip", rows, 0, self._last_row(tensor)))

    def _times_of(self, grid: _Grid) -> Tensor:
        if grid not in self.times:
            stop = self.graph.add("Add", self.last_output, grid.beyond + 1) if grid.step else grid.first + 1
            self.times[grid] = self.graph.add("Range", grid.first, stop, grid.step or 1)
        return self.times[grid]

    def _shifted(self, times: Tensor, offset: int) -> Tensor:
        return self.graph.add("Add", times, offset) if offset else times

    def _look_up(self, table: dict[str, Tensor], name: str, times: Tensor) -> Tensor:
        grid = self.grids[name]
        if times == self._times_of(grid):
            return table[name]
        return self._rows(
            table[name], self.graph.add("Div", self._shifted(times, -grid.first), grid.step or 1)
        )

    def _filled(self, times: Tensor, value: float, dim: int) -> Tensor:
        shape = self.graph.add("Concat", self.graph.add("Shape", times), [dim], axis=0)
        return self.graph.add("Expand", float(value), shape)

    def _moved(self, descriptor: Descriptor, times: Tensor) -> Tensor:
        add, function = self.graph.add, descriptor.function
        if function == "Offset":
            return self._shifted(times, int(descriptor.numbers[0]))
        if function == "Round":
            return add("Sub", times, add("Mod", times, int(descriptor.numbers[0])))
        if function == "ReplaceIndex" and descriptor.name == "t":
            return add("Expand", int(descriptor.numbers[0]), add("Shape", times))
        return times

    def _column(self, vector: Tensor) -> Tensor:
        return self.graph.add("Unsqueeze", vector, [1])

    def _switched(self, parts: list[Tensor], times: Tensor) -> Tensor:
        phase, chosen = self._column(self.graph.add("Mod", times, len(parts))), parts[0]
        for index, part in enumerate(parts[1:], 1):
            chosen = self.graph.add("Where", self.graph.add("Equal", phase, index), part, chosen)
        return chosen

    def _is_defined(self, descriptor: Descriptor, times: Tensor) -> Tensor:
        """A column of 1.0 where the descriptor can be computed from the utterance and its context, else 0."""
        function = descriptor.function
        if function in ("Const", "IfDefined") or (not function and descriptor.name not in self.grids):
            return self._filled(times, 1, 1)
        if not function:
            return self._look_up(self.defined, descriptor.name, times)
        parts = [self._is_defined(part, self._moved(descriptor, times)) for part in descriptor.parts]
        if function == "Switch":
            return self._switched(parts, times)
        return self.graph.add("Max" if function == "Failover" else "Min", *parts)

    def _value(self, descriptor: Descriptor, times: Tensor) -> Tensor:
        add, function = self.graph.add, descriptor.function
        if function == "Const":
            return self._filled(times, descriptor.numbers[0], int(descriptor.numbers[1]))
        if not function:
            if descriptor.name not in self.grids:  # behind a branch of a Switch that is never taken
                return self._filled(times, 0, self.network.dims[descriptor.name])
            return self._look_up(self.values, descriptor.name, times)
        parts = [self._value(part, self._moved(descriptor, times)) for part in descriptor.parts]
        if function == "Append":
            return add("Concat", *parts, axis=1)
        if function == "Scale":
            return add("Mul", parts[0], float(descriptor.numbers[0]))
        if function == "Switch":
            return self._switched(parts, times)
        if function in ("IfDefined", "Failover"):
            defined = add("Greater", self._is_defined(descriptor.parts[0], times), 0.0)
            return add("Where", defined, parts[0], parts[1] if function == "Failover" else 0.0)
        return reduce(lambda total, part: add("Add", total, part), parts)

    def _offsets(self, node: Node) -> tuple[int, ...]:
        component = self.network.components.get(node.component)
        return component.time_offsets if isinstance(component, Product) else (0,)

    def _node_is_defined(self, node: Node, times: Tensor) -> Tensor:
        add, (left, right) = self.graph.add, self.context
        if node.input:
            shifted = [self._shifted(times, offset) for offset in self._offsets(node)]
            return add("Min", *(self._is_defined(node.input, each) for each in shifted))
        if node.name != "input":
            return self._filled(times, 1, 1)
        inside = add("Equal", times, add("Clip", times, -left, self._shifted(self.last_output, right)))
        return self._column(add("Cast", inside, to=TensorProto.FLOAT))

    def _node_value(self, node: Node, times: Tensor) -> Tensor:
        if not node.input:
            return self._rows(node.name, times)
        parts = [self._value(node.input, self._shifted(times, offset)) for offset in self._offsets(node)]
        x = self.graph.add("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
        if node.kind == "component":
            return onnx_layers.apply(self.network.components[node.component], self.graph, x)
        if node.kind == "dim-range":
            return self.graph.add("Slice", x, [node.dim_offset], [node.dim_offset + node.dim], [1])
        return x

    def add_nodes(self) -> None:
        functions = {part.function for node in self.needed if node.input for part in node.input.walk()}
        for node in self.needed:
            self.graph.scope, times = node.name, self._times_of(self.grids[node.name])
            with blame(f"node {node.name}"):
                self.values[node.name] = self._node_value(node, times)
            if functions & {"IfDefined", "Failover"}:
                self.defined[node.name] = self._node_is_defined(node, times)


def export_network(network: Network, output: str = "output", stride: int = 1) -> ModelProto:
    """`input` is (frames, dim). Any other input has one row for each frame, or one row for them all."""
    require("input" in network.inputs, "the network has no input named input")
    exporter = _Exporter(network, output, stride)
    used = [network.components[node.component] for node in exporter.needed if node.kind == "component"]
    size = sum(component.parameters.nbytes for component in used)
    require(size <= MAX_BYTES, f"an ONNX file cannot hold {size} bytes of parameters")
    exporter.add_nodes()
    exporter.graph.nodes.append(helper.make_node("Identity", [exporter.values[output]], [output]))

    axes = {name: "frames" if name == "input" else f"{name}_rows" for name in exporter.inputs}
    axes[output] = "frames" if stride == 1 else "output_frames"
    *inputs, result = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [axis, network.dims[name]])
        for name, axis in axes.items()
    )
    graph = helper.make_graph(exporter.graph.nodes, output, inputs, [result], exporter.graph.constants)
    model = helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", OPSET)], producer_name="descant"
    )
    facts = zip(("left_context", "right_context"), exporter.context, strict=True)
    helper.set_model_props(
        model, {key: str(value) for key, value in (*facts, ("frame_subsampling_factor", stride))}
    )
    return model
