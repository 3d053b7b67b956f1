"""A network as nnet1's layers. It must be a plain chain, and compute in test mode what they do."""

from collections.abc import Iterator

import numpy as np

from components.formats.nnet1.model import NONLINEARITIES, Layer
from components.layers.affine import AffineTransform
from components.layers.base.component import Component
from components.layers.base.product import Product
from components.layers.batch_norm import BatchNorm
from components.layers.dropout import Dropout
from components.layers.general_dropout import GeneralDropout
from components.layers.no_op import NoOp
from components.layers.nonlinear import Relu
from components.layers.parametric_relu import ParametricRelu
from components.layers.per_element import PerElement
from components.network.descriptor import Descriptor
from components.network.network import Network
from storage.errors import InputError, error_context, require


def _offsets(descriptor: Descriptor) -> list[int]:
    """Return the time offsets that a descriptor splices. It may use only Append and Offset."""
    if not descriptor.function:
        return [0]
    require(descriptor.function in ("Append", "Offset"), f"nnet1 has nothing like {descriptor.function}")
    shift = int(descriptor.numbers[0]) if descriptor.function == "Offset" else 0
    return [shift + offset for part in descriptor.parts for offset in _offsets(part)]


def _element_layers(dim: int, rate: float, **vectors: np.ndarray) -> Iterator[Layer]:
    """Yield a Rescale for the "scales" and an AddShift for the "offsets", in the order given."""
    for name, vector in vectors.items():
        values = {"<LearnRateCoef>": rate, name: np.resize(vector, dim)}
        yield Layer("Rescale" if name == "scales" else "AddShift", dim, dim, values)


def _product_layer(product: Product, rate: float) -> Layer:
    values = {"<LearnRateCoef>": rate, "linear": product.linear, "bias": product.bias}
    if isinstance(product, AffineTransform):
        values |= {"<BiasLearnRateCoef>": product.bias_rate_factor, "<MaxNorm>": product.max_norm}
    else:
        values |= {"<BiasLearnRateCoef>": rate, "<MaxNorm>": 0.0}
    kind = "AffineTransform" if product.has_bias else "LinearTransform"
    return Layer(kind, product.columns, product.output_dim, values)


def _layers(component: Component) -> Iterator[Layer]:
    """Yield the nnet1 layers that compute what a component does in test mode."""
    dim = component.output_dim
    rate = getattr(component, "learning_rate_factor", 0.0)
    nonlinearity_names = {kind: name for name, kind in NONLINEARITIES.items()}
    if type(component) in nonlinearity_names:
        yield Layer(nonlinearity_names[type(component)], dim, dim, {})
    elif isinstance(component, Product):
        yield _product_layer(component, rate)
    elif isinstance(component, ParametricRelu | Relu):
        relu = component
        if not isinstance(relu, ParametricRelu):
            relu = ParametricRelu.build(dim=dim, alpha=np.ones(dim), beta=np.zeros(dim))
        rates = {"<AlphaLearnRateCoef>": relu.alpha_rate_factor, "<BetaLearnRateCoef>": relu.beta_rate_factor}
        yield Layer("ParametricRelu", dim, dim, {**rates, "alpha": relu.alpha, "beta": relu.beta})
    elif isinstance(component, PerElement):
        yield from _element_layers(dim, rate, **component.applied_vectors())
    elif isinstance(component, BatchNorm):
        yield from _element_layers(dim, 0.0, **component.applied_vectors())
    elif isinstance(component, Dropout):
        yield from _element_layers(dim, 0.0, scales=np.array([1 - component.dropout_proportion]))
    elif isinstance(component, GeneralDropout) and not component.max_masked:
        yield Layer("Dropout", dim, dim, {"<DropoutRate>": component.dropout_proportion})
    elif not isinstance(component, NoOp):
        raise InputError(f"nnet1 has nothing like {component.kind}")


def layers_of(network: Network) -> list[Layer]:
    """Return a network as nnet1's layers, or raise an InputError that says what nnet1 cannot hold."""
    require(len(network.outputs) == 1, "nnet1 cannot hold several outputs")
    layers: list[Layer] = []
    current = network.nodes[network.outputs[0]]
    while current.input:
        with error_context(f"node {current.name}"):
            source, *others = sorted(set(current.input.nodes())) or [""]
            require(current.kind != "dim-range" and not others, "nnet1 holds only a plain chain of layers")
            component = network.component_of(current)
            dim = network.dims.get(source, 0)
            shifts = component.time_offsets if isinstance(component, Product) else (0,)
            offsets = [shift + offset for shift in shifts for offset in _offsets(current.input)]
            node_layers = list(_layers(component)) if component else []
            if offsets != [0] or isinstance(component, NoOp):  # which is what a Splice is read as
                node_layers.insert(0, Layer("Splice", dim, dim * len(offsets), {"offsets": offsets}))
        layers = node_layers + layers
        current = network.nodes[source]
    require(layers, "the network has no layers")
    return layers
