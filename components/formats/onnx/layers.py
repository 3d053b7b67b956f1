"""What each component computes in test mode, as ONNX operators on a (frames, dim) tensor."""

from functools import singledispatch

import numpy as np

from components.formats.onnx.graph import Graph, Tensor
from components.layers import nonlinear
from components.layers.base.component import Component
from components.layers.base.product import Product
from components.layers.batch_norm import BatchNorm
from components.layers.block_affine import BlockAffine
from components.layers.columns import ElementwiseProduct, Permute, Pnorm, SumGroup
from components.layers.dropout import Dropout, SpecAugmentTimeMask
from components.layers.general_dropout import GeneralDropout
from components.layers.no_op import NoOp
from components.layers.normalize import Normalize
from components.layers.parametric_relu import ParametricRelu
from components.layers.per_element import PerElement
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
    """x holds the input at each of the component's time offsets, side by side."""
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
    return graph.add("Gemm", x, component.linear, *[component.bias] * component.has_bias, transB=1)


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
    """Groups of one size are summed together, and the sums then put back in order."""
    sizes = np.array(component.sizes)
    starts, sums = np.cumsum(sizes) - sizes, []
    for size in np.unique(sizes):
        members = graph.add("Gather", x, starts[sizes == size, None] + np.arange(size), axis=1)
        sums.append(graph.add("ReduceSum", members, [2], keepdims=0))
    return graph.add(
        "Gather", graph.add("Concat", *sums, axis=1), np.argsort(np.argsort(sizes, stable=True)), axis=1
    )
