"""An ONNX graph being built. A tensor is its name."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

Tensor = str


class Graph:
    """The operators and constants of an ONNX graph, or of the body of a loop."""

    def __init__(self, scope: str = "", constants: list[TensorProto] | None = None) -> None:
        """Start an empty graph. The body of a loop is given the `constants` of the graph around it."""
        self.nodes: list[NodeProto] = []
        self.constants = [] if constants is None else constants
        self.scope = scope  # begins the names of new tensors. Kaldi's own names have no slash.

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> Tensor:
        """Add an operator and return its output. An input that is not a tensor becomes a constant."""
        names = [value if isinstance(value, Tensor) else self.constant(value) for value in inputs]
        name = f"{self.scope}/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def columns(self, x: Tensor, start: int, stop: int) -> Tensor:
        """Return a range of a tensor's last axis."""
        return self.add("Slice", x, [start], [stop], [-1])

    def split(self, x: Tensor, widths: Sequence[int]) -> list[Tensor]:
        """Split a tensor's last axis into parts of these widths."""
        edges = itertools.accumulate(widths, initial=0)
        return [self.columns(x, start, stop) for start, stop in itertools.pairwise(edges)]

    def constant(self, value: Any) -> Tensor:
        """Add a constant: int64 for integers, and float32 for anything else."""
        array = np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"{self.scope}/constant_{len(self.constants)}"))
        return self.constants[-1].name
