"""nnet1 model files: a list of layers, each of which becomes the nnet3 component that does the same."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from components.layers.affine import AffineTransform, Linear
from components.layers.base.component import Budget, Component
from components.layers.base.fields import DIM, FLOAT, INTS, MATRIX, VECTOR, Codec, Values
from components.layers.general_dropout import GeneralDropout
from components.layers.no_op import NoOp
from components.layers.nonlinear import Sigmoid, Softmax, Tanh
from components.layers.parametric_relu import ParametricRelu
from components.layers.per_element import PerElementOffset, PerElementScale
from components.network.descriptor import MAX_CONTEXT, Descriptor, delayed, node
from components.network.network import MAX_NODES, Network, Node
from storage.errors import error_context, require
from storage.kaldi.wire import Reader, Writer

_RATE = {"<LearnRateCoef>": 1.0}

# For each kind of layer: its settings with their defaults, and the arrays that follow them.
LAYOUTS: dict[str, tuple[dict[str, float], dict[str, Codec]]] = {
    "AffineTransform": (
        {**_RATE, "<BiasLearnRateCoef>": 1.0, "<MaxNorm>": 0.0},
        {"linear": MATRIX, "bias": VECTOR},
    ),
    "LinearTransform": (_RATE, {"linear": MATRIX}),
    "ParametricRelu": (
        {"<AlphaLearnRateCoef>": 0.0, "<BetaLearnRateCoef>": 0.0},
        {"alpha": VECTOR, "beta": VECTOR},
    ),
    "Sigmoid": ({}, {}),
    "Tanh": ({}, {}),
    "Softmax": ({}, {}),
    "Splice": ({}, {"offsets": INTS}),
    "AddShift": (_RATE, {"offsets": VECTOR}),
    "Rescale": (_RATE, {"scales": VECTOR}),
    "Dropout": ({"<DropoutRate>": 0.5}, {}),
}
NONLINEARITIES: dict[str, type[Component]] = {"Sigmoid": Sigmoid, "Tanh": Tanh, "Softmax": Softmax}
_KINDS = {f"<{kind.lower()}>": kind for kind in LAYOUTS}
_END = "<!EndOfComponent>"


@dataclass
class Layer:
    """One nnet1 layer, as its file holds it."""

    kind: str
    inputs: int
    outputs: int
    values: Values  # by the names in LAYOUTS


def is_marker(token: str) -> bool:
    """Return whether a token opens a supported nnet1 layer, such as <AffineTransform>, in any case."""
    return token.lower() in _KINDS


def kind_of(marker: str) -> str:
    """Return the key in LAYOUTS of the layer that this token opens, or raise an InputError."""
    require(marker != "<NumComponents>", "this is an nnet2 model, which is not supported")
    require(is_marker(marker), f"the nnet1 layer {marker[:60]!r} is not supported: use {', '.join(LAYOUTS)}")
    return _KINDS[marker.lower()]


def _component(layer: Layer) -> Component:
    """Return the nnet3 component for a layer. A Splice becomes a NoOp, whose descriptor splices."""
    values = layer.values
    dim = layer.outputs
    rate = values.get("<LearnRateCoef>")
    if layer.kind == "AffineTransform":
        require(len(values["bias"]) == dim, f"{len(values['bias'])} biases for {dim} outputs")
        require(values["<BiasLearnRateCoef>"] >= 0, "<BiasLearnRateCoef> cannot be negative")
        return AffineTransform.build(
            linear=values["linear"],
            bias=values["bias"],
            learning_rate_factor=rate,
            bias_rate_factor=values["<BiasLearnRateCoef>"],
            max_norm=values["<MaxNorm>"],
        )
    if layer.kind == "LinearTransform":
        return Linear.build(linear=values["linear"], learning_rate_factor=rate, use_natural_gradient=False)
    if layer.kind == "ParametricRelu":
        return ParametricRelu.build(
            dim=dim,
            alpha=values["alpha"],
            beta=values["beta"],
            alpha_rate_factor=values["<AlphaLearnRateCoef>"],
            beta_rate_factor=values["<BetaLearnRateCoef>"],
        )
    if layer.kind == "AddShift":
        offsets = values["offsets"]
        return PerElementOffset.build(offsets=offsets, learning_rate_factor=rate, use_natural_gradient=False)
    if layer.kind == "Rescale":
        return PerElementScale.build(scales=values["scales"], learning_rate_factor=rate)
    if layer.kind == "Dropout":
        return GeneralDropout.build(dim=dim, time_period=1, dropout_proportion=values["<DropoutRate>"])
    return NONLINEARITIES.get(layer.kind, NoOp).build(dim=dim)


def _spliced(source: str, offsets: tuple[int, ...]) -> Descriptor:
    require(0 < len(offsets) <= MAX_CONTEXT, f"there must be 1 to {MAX_CONTEXT} offsets")
    require(max(map(abs, offsets)) <= MAX_CONTEXT, f"the context exceeds {MAX_CONTEXT} frames")
    parts = tuple(delayed(node(source), offset) for offset in offsets)
    return Descriptor("Append", parts) if len(parts) > 1 else parts[0]


def network_of(layers: Iterable[Layer]) -> Network:
    """Build a network of these layers. Nodes are named by kind and place: splice1, affinetransform2."""
    nodes: list[Node] = []
    components: dict[str, Component] = {}
    budget = Budget()
    dim = 0
    for number, layer in enumerate(layers, 1):
        require(number < MAX_NODES, f"the network has more than {MAX_NODES} nodes")
        with error_context(f"layer {number} ({layer.kind})"):
            if not nodes:
                dim = layer.inputs
                nodes.append(Node("input", "input", dim=dim))
            require(layer.inputs == dim, f"it takes {layer.inputs} inputs, but the layer before gives {dim}")
            name = f"{layer.kind.lower()}{number}"
            component = budget.admit(_component(layer))
            offsets = layer.values["offsets"] if layer.kind == "Splice" else (0,)
            fits = (component.input_dim, component.output_dim) == (dim * len(offsets), layer.outputs)
            require(fits, f"it does not map {layer.inputs} inputs to {layer.outputs} outputs")
            nodes.append(Node("component", name, _spliced(nodes[-1].name, offsets), name))
            components[name] = component
            dim = layer.outputs
    require(nodes, "the network has no layers")
    return Network([*nodes, Node("output", "output", node(nodes[-1].name))], components)


def _read_layers(reader: Reader) -> Iterator[Layer]:
    """Yield a file's layers. Early files have no <Nnet> around them, and no marker after each."""
    enclosed = reader.accept("<Nnet>")
    while (enclosed or reader.peek_token()) and not reader.accept("</Nnet>"):
        kind = kind_of(reader.token())
        settings, arrays = LAYOUTS[kind]
        with error_context(f"<{kind}>"):
            outputs = DIM.read(reader)
            inputs = DIM.read(reader)
            values: Values = dict(settings)
            while reader.peek_token() in settings:
                token = reader.token()
                values[token] = FLOAT.read(reader)
            if kind == "Dropout" and reader.accept("<DropoutRetention>"):
                values["<DropoutRate>"] = 1 - FLOAT.read(reader)
            values |= {name: codec.read(reader) for name, codec in arrays.items()}
        reader.accept(_END)
        yield Layer(kind, inputs, outputs, values)


def read_network(reader: Reader) -> Network:
    """Read an nnet1 model as a network."""
    return network_of(_read_layers(reader))


def write_layers(writer: Writer, layers: list[Layer]) -> None:
    """Write these layers as an nnet1 model."""
    writer.token("<Nnet>")
    writer.newline()
    for layer in layers:
        settings, arrays = LAYOUTS[layer.kind]
        writer.token(f"<{layer.kind}>")
        writer.int(layer.outputs)
        writer.int(layer.inputs)
        writer.newline()
        for token in settings:
            writer.token(token)
            writer.float(layer.values[token])
        for name, codec in arrays.items():
            codec.write(writer, layer.values[name])
        writer.token(_END)
        writer.newline()
    writer.token("</Nnet>")
    writer.newline()
