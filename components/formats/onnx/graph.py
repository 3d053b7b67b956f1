"""An ONNX graph being built. A tensor is its name."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

Tensor = str


class Graph:
    def __init__(self, scope: str = "", constants: list[TensorProto] | None = None) -> None:
        """The body of a loop keeps its constants with those of the graph around it."""
        self.nodes: list[NodeProto] = []
        self.constants = [] if constants is None else constants
        self.scope = scope  # begins the names of new tensors. Kaldi's own names have no slash.

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> Tensor:
        """An input that is not a tensor becomes a constant, of int64 or of float32."""
        names = [each if isinstance(each, Tensor) else self.constant(each) for each in inputs]
        name = f"{self.scope}/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def columns(self, x: Tensor, start: int, stop: int) -> Tensor:
        return self.add("Slice", x, [start], [stop], [-1])

    def split(self, x: Tensor, widths: Sequence[int]) -> list[Tensor]:
        edges = itertools.accumulate(widths, initial=0)
        return [self.columns(x, start, stop) for start, stop in itertools.pairwise(edges)]

    def constant(self, value: Any) -> Tensor:
        array = np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"{self.scope}/constant_{len(self.constants)}"))
        return self.constants[-1].name
