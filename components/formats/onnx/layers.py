"""What each component computes in test mode, as ONNX operators on a (frames, dim) tensor."""

from functools import singledispatch

import numpy as np

from components.formats.onnx.graph import Graph, Tensor
from components.layers import nonlinear
from components.layers.attention import Attention
from components.layers.base.component import Component
from components.layers.base.product import Product
from components.layers.batch_norm import BatchNorm
from components.layers.block_affine import BlockAffine
from components.layers.columns import ElementwiseProduct, Permute, Pnorm, SumBlock, SumGroup
from components.layers.convolution import Convolution
from components.layers.dropout import Dropout, SpecAugmentTimeMask
from components.layers.general_dropout import GeneralDropout
from components.layers.gru import Gru, GruNonlinearity
from components.layers.lstm import Lstm
from components.layers.no_op import NoOp
from components.layers.normalize import Normalize
from components.layers.parametric_relu import ParametricRelu
from components.layers.per_element import PerElement
from components.layers.truncation import BackpropTruncation
from storage.errors import InputError

_OPERATORS: dict[type[Component], str] = {
    nonlinear.Relu: "Relu",
    nonlinear.Sigmoid: "Sigmoid",
    nonlinear.Tanh: "Tanh",
    nonlinear.Softmax: "Softmax",
    nonlinear.LogSoftmax: "LogSoftmax",
}


@singledispatch
def apply(component: Component, graph: Graph, x: Tensor) -> Tensor:
    """Add a component's operators to the graph, and return its output.

    x holds the input at each of the component's time offsets, side by side.
    """
    if type(component) not in _OPERATORS:
        raise InputError(f"{component.kind} cannot be exported to ONNX")
    y = graph.add(_OPERATORS[type(component)], x)
    return graph.add("Max", y, component.floor) if isinstance(component, nonlinear.Softmax) else y


@apply.register
def _unchanged(component: NoOp | GeneralDropout | SpecAugmentTimeMask, graph: Graph, x: Tensor) -> Tensor:
    return x


@apply.register
def _dropout(component: Dropout, graph: Graph, x: Tensor) -> Tensor:
    return graph.add("Mul", x, 1.0 - component.dropout_proportion)


@apply.register
def _product(component: Product, graph: Graph, x: Tensor) -> Tensor:
    if component.has_bias:
        return graph.add("Gemm", x, component.linear, component.bias, transB=1)
    return graph.add("Gemm", x, component.linear, transB=1)


@apply.register
def _block_affine(component: BlockAffine, graph: Graph, x: Tensor) -> Tensor:
    blocks = graph.add("Reshape", x, [0, component.blocks, component.columns])
    weights = component.linear.reshape(component.blocks, -1, component.columns).transpose(0, 2, 1)
    y = graph.add("MatMul", graph.add("Transpose", blocks, perm=[1, 0, 2]), weights)
    y = graph.add("Reshape", graph.add("Transpose", y, perm=[1, 0, 2]), [0, component.output_dim])
    return graph.add("Add", y, component.bias)


@apply.register
def _per_element(component: PerElement | BatchNorm, graph: Graph, x: Tensor) -> Tensor:
    for name, vector in component.applied_vectors().items():
        x = graph.add("Mul" if name == "scales" else "Add", x, np.resize(vector, component.dim))
    return x


@apply.register
def _parametric_relu(component: ParametricRelu, graph: Graph, x: Tensor) -> Tensor:
    positive = graph.add("Mul", graph.add("Relu", x), component.alpha)
    return graph.add("Add", positive, graph.add("Mul", graph.add("Min", x, 0.0), component.beta))


@apply.register
def _normalize(component: Normalize, graph: Graph, x: Tensor) -> Tensor:
    blocks = graph.add("Reshape", x, [0, -1, component.block])
    mean_square = graph.add("Div", graph.add("ReduceSumSquare", blocks, axes=[2]), float(component.block))
    rms = graph.add("Sqrt", graph.add("Max", mean_square, component.floor * component.target_rms**2))
    y = graph.add("Mul", blocks, graph.add("Div", float(component.target_rms), rms))
    if component.adds_log:
        y = graph.add("Concat", y, graph.add("Log", rms), axis=2)
    return graph.add("Reshape", y, [0, component.output_dim])


@apply.register
def _pnorm(component: Pnorm, graph: Graph, x: Tensor) -> Tensor:
    return graph.add("ReduceL2", graph.add("Reshape", x, [0, component.outputs, -1]), axes=[2], keepdims=0)


@apply.register
def _elementwise_product(component: ElementwiseProduct, graph: Graph, x: Tensor) -> Tensor:
    return graph.add("ReduceProd", graph.add("Reshape", x, [0, -1, component.outputs]), axes=[1], keepdims=0)


@apply.register
def _permute(component: Permute, graph: Graph, x: Tensor) -> Tensor:
    return graph.add("Gather", x, component.column_map, axis=1)


@apply.register
def _sum_group(component: SumGroup, graph: Graph, x: Tensor) -> Tensor:
    """Sum the groups of each size together, and then put the sums back in order."""
    sizes = np.array(component.sizes)
    starts = np.cumsum(sizes) - sizes
    sums = []
    for size in np.unique(sizes):
        members = graph.add("Gather", x, starts[sizes == size, None] + np.arange(size), axis=1)
        sums.append(graph.add("ReduceSum", members, [2], keepdims=0))
    return graph.add(
        "Gather", graph.add("Concat", *sums, axis=1), np.argsort(np.argsort(sizes, stable=True)), axis=1
    )


@apply.register
def _sum_block(component: SumBlock, graph: Graph, x: Tensor) -> Tensor:
    total = graph.add("ReduceSum", graph.add("Reshape", x, [0, -1, component.outputs]), [1], keepdims=0)
    return graph.add("Mul", total, float(component.scale))


@apply.register
def _truncation(component: BackpropTruncation, graph: Graph, x: Tensor) -> Tensor:
    return graph.add("Mul", x, float(component.scale))


@apply.register
def _convolution(component: Convolution, graph: Graph, x: Tensor) -> Tensor:
    """Stack the time offsets as more heights, after a height of zeros for the outside, and gather windows."""
    times, heights = np.array(component.offsets).T
    read = component.heights_read(heights)
    blocks = np.where(
        read < 0, 0, 1 + read + component.height_in * np.searchsorted(component.time_offsets, times)
    )
    stacked = graph.add(
        "Reshape", graph.add("Pad", x, [0, component.filters_in, 0, 0]), [0, -1, component.filters_in]
    )
    windows = graph.add("Reshape", graph.add("Gather", stacked, blocks, axis=1), [-1, component.columns])
    return graph.add("Reshape", _product(component, graph, windows), [-1, component.output_dim])


@apply.register
def _attention(component: Attention, graph: Graph, x: Tensor) -> Tensor:
    add = graph.add
    positions = len(component.time_offsets)
    x = add("Transpose", add("Reshape", x, [0, positions, component.heads, -1]), perm=[0, 2, 1, 3])
    keys, values, queries, biases = graph.split(
        x, [component.key_dim, component.value_dim, component.key_dim, positions]
    )
    query = add("Gather", queries, [component.left], axis=2)  # the output frame's own
    bias = add("Gather", biases, [component.left], axis=2)
    scores = add("MatMul", query, add("Transpose", keys, perm=[0, 1, 3, 2]))
    weights = add("Softmax", add("Add", add("Mul", scores, float(component.key_scale)), bias))
    parts = [add("MatMul", weights, values)]
    if component.outputs_context:
        parts.append(weights)
    mixed = add("Concat", *parts, axis=3)
    return add("Reshape", mixed, [0, component.output_dim])


@apply.register
def _lstm(component: Lstm, graph: Graph, x: Tensor) -> Tensor:
    add = graph.add
    widths = [component.dim] * 5
    if component.takes_dropout:
        widths += [1, 1, 1]
    input_gate, forget_gate, candidate, output_gate, previous, *scales = graph.split(x, widths)

    def gated(index: int, gate_input: Tensor, cell_value: Tensor, value: Tensor) -> Tensor:
        gate = add("Sigmoid", add("Add", gate_input, add("Mul", cell_value, component.peepholes[index])))
        return add("Mul", add("Mul", gate, scales[index]) if scales else gate, value)

    added = gated(0, input_gate, previous, add("Tanh", candidate))
    kept = gated(1, forget_gate, previous, previous)
    value = add("Add", added, kept)
    return add("Concat", value, gated(2, output_gate, value, add("Tanh", value)), axis=1)


@apply.register
def _gru(component: GruNonlinearity, graph: Graph, x: Tensor) -> Tensor:
    def part(columns: slice) -> Tensor:
        return graph.columns(x, columns.start, columns.stop)

    add = graph.add
    previous = part(component.previous)
    if isinstance(component, Gru):
        recurrent = add(
            "MatMul", add("Mul", part(component.reset), part(component.state)), component.parameters.T
        )
    else:
        recurrent = add("Mul", previous, component.parameters)
    candidate = add("Tanh", add("Add", part(component.input_part), recurrent))
    kept = add("Mul", graph.columns(x, 0, component.dim), add("Sub", previous, candidate))
    return add("Concat", candidate, add("Add", candidate, kept), axis=1)
