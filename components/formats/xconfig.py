"""xconfig: Kaldi's short form for a network, one layer a line, expanded here to nnet3 config."""

import re
from collections.abc import Callable, Iterable, Iterator

from components.formats.config import parse_name
from components.graph.descriptor import Descriptor, node, parse_descriptor
from components.layers.base import require
from components.options import Options, parse_bool, parse_dim, parse_float, parse_int
from storage.errors import InputError, blame


class Layer:
    """One xconfig line while it is expanded. `value` and `dim` follow the last component added."""

    def __init__(self, options: Options, earlier: dict[str, "Layer"]) -> None:
        self.options, self.name = options, options.take("name", parse_name)
        require(self.name not in earlier, f"two layers are named {self.name}")
        self.lines: list[str] = []
        self.value, self.dim = node(self.name), 0
        if options.kind != "input":
            source = parse_descriptor(
                options.take("input", str, "[-1]"), lambda word: _shorthand(word, earlier)
            )
            for name in source.nodes():
                require(name in earlier, f"input={name} is not an earlier layer")
            self.value = source.substitute(lambda name: earlier[name].value)
            self.dim = source.dim({name: earlier[name].dim for name in source.nodes()})

    def add(self, suffix: str, kind: str, settings: str = "", dim: int | None = None) -> None:
        """A component that maps `value` to `dim` dimensions, or with None keeps the dimension."""
        name = f"{self.name}.{suffix}" if suffix else self.name
        dims = f"dim={self.dim}" if dim is None else f"input-dim={self.dim} output-dim={dim}"
        self.lines.append(f"component name={name} type={kind} {dims} {settings}")
        self.lines.append(f"component-node name={name} component={name} input={self.value}")
        self.value, self.dim = node(name), dim or self.dim

    def settings(self, **defaults: float | None) -> str:
        """The options that pass to a component as they are. One that defaults to None may be left out."""
        keys = {name.replace("_", "-"): default for name, default in defaults.items()}
        values = {key: self.options.take(key, parse_float, default) for key, default in keys.items()}
        return " ".join(f"{key}={value}" for key, value in values.items() if value is not None)


def _shorthand(word: str, earlier: dict[str, Layer]) -> Descriptor | None:
    """[-2] is the layer before last, 3 is the last layer three frames on, and x@3 is x three frames on."""
    if match := re.fullmatch(r"\[-(\d{1,6})\]", word):
        require(0 < int(match[1]) <= len(earlier), f"there is no layer {word}")
        return node(list(earlier)[-int(match[1])])
    if match := re.fullmatch(r"(?:(.+)@)?([-+]?\d{1,6})", word):
        source = parse_descriptor(match[1] or "[-1]", lambda inner: _shorthand(inner, earlier))
        return Descriptor("Offset", (source,), (int(match[2]),)) if int(match[2]) else source
    return None


def _input(layer: Layer) -> None:
    layer.dim = layer.options.take("dim", parse_dim)
    layer.lines.append(f"input-node name={layer.name} dim={layer.dim}")


def _basic(layer: Layer) -> None:
    settings = layer.settings(max_change=0.75, l2_regularize=0.0, learning_rate_factor=None, bias_stddev=None)
    layer.add("affine", "NaturalGradientAffineComponent", settings, layer.options.take("dim", parse_dim))
    repair, target_rms = layer.settings(self_repair_scale=1e-5), layer.settings(target_rms=1.0)
    for part in layer.options.kind.split("-")[:-1]:
        if part == "batchnorm":
            layer.add(part, "BatchNormComponent", target_rms)
        else:
            layer.add(part, {"relu": "RectifiedLinearComponent", "tanh": "TanhComponent"}[part], repair)


def _tdnnf(layer: Layer) -> None:
    take, source = layer.options.take, layer.value
    dim, stride = take("dim", parse_dim), take("time-stride", parse_int, 1)
    bypass, dropout = take("bypass-scale", parse_float, 0.66), take("dropout-proportion", parse_float, -1.0)
    require(not bypass or dim == layer.dim, f"a bypass needs dim={layer.dim}, the dimension of the input")
    before, after = (f"{-stride},0", f"0,{stride}") if stride else ("0", "0")
    shared = layer.settings(l2_regularize=0.0, max_change=0.75)
    constrained = f"{shared} use-bias=false time-offsets={before} orthonormal-constraint=-1.0"
    layer.add("linear", "TdnnComponent", constrained, take("bottleneck-dim", parse_dim))
    layer.add("affine", "TdnnComponent", f"{shared} time-offsets={after}", dim)
    layer.add("relu", "RectifiedLinearComponent", layer.settings(self_repair_scale=1e-5))
    layer.add("batchnorm", "BatchNormComponent")
    if dropout != -1:
        layer.add("dropout", "GeneralDropoutComponent", f"dropout-proportion={dropout} continuous=true")
    if bypass:
        layer.value = Descriptor("Sum", (Descriptor("Scale", (source,), (bypass,)), layer.value))
        layer.add("noop", "NoOpComponent")


def _prefinal(layer: Layer) -> None:
    shared = layer.settings(l2_regularize=0.0, max_change=0.75)
    big, small = (layer.options.take(key, parse_dim) for key in ("big-dim", "small-dim"))
    layer.add("affine", "NaturalGradientAffineComponent", shared, big)
    layer.add("relu", "RectifiedLinearComponent", layer.settings(self_repair_scale=1e-5))
    layer.add("batchnorm1", "BatchNormComponent")
    layer.add("linear", "LinearComponent", f"{shared} orthonormal-constraint=-1", small)
    layer.add("batchnorm2", "BatchNormComponent")


def _linear(layer: Layer) -> None:
    settings = layer.settings(
        max_change=0.75,
        orthonormal_constraint=None,
        l2_regularize=None,
        param_stddev=None,
        learning_rate_factor=None,
    )
    layer.add("", "LinearComponent", settings, layer.options.take("dim", parse_dim))


def _output(layer: Layer) -> None:
    settings = layer.settings(
        max_change=1.5, param_stddev=0.0, bias_stddev=0.0, l2_regularize=None, learning_rate_factor=None
    )
    layer.add("affine", "NaturalGradientAffineComponent", settings, layer.options.take("dim", parse_dim))
    if layer.options.take("include-log-softmax", parse_bool, True):
        layer.add("log-softmax", "LogSoftmaxComponent")
    objective = layer.options.take("objective-type", str, "linear")
    layer.lines.append(f"output-node name={layer.name} input={layer.value} objective={objective}")


LAYERS: dict[str, Callable[[Layer], None]] = {
    "input": _input,
    "relu-layer": _basic,
    "tanh-layer": _basic,
    "relu-batchnorm-layer": _basic,
    "tdnnf-layer": _tdnnf,
    "prefinal-layer": _prefinal,
    "linear-component": _linear,
    "output-layer": _output,
}


def expand(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """nnet3 config lines, each with the number of the xconfig line that it came from."""
    layers: dict[str, Layer] = {}
    for number, line in lines:
        with blame(f"line {number}"):
            options = Options(line)
            if options.kind not in LAYERS:
                raise InputError(
                    f"unsupported layer {options.kind}; the supported ones are {', '.join(LAYERS)}"
                )
            layer = Layer(options, layers)
            LAYERS[options.kind](layer)
            options.refuse_unused()
        layers[layer.name] = layer
        yield from ((number, expanded) for expanded in layer.lines)
