"""nnet1 prototypes: one line for each layer, as `<Kind> <InputDim> N <OutputDim> N <Setting> value`."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from components.formats.nnet1.model import LAYOUTS, Layer, kind_of, network_of
from components.layers.base.component import random_normal
from components.layers.base.fields import Values, finite
from components.layers.base.options import Options, parse_dim, parse_float, parse_int
from components.network.descriptor import MAX_CONTEXT
from components.network.network import Network
from storage.errors import error_context, require
from storage.kaldi.wire import read_matrix_file

_SETTING = re.compile(r"(?<!\S)<(\w+)>(?!\S)")


def is_prototype(words: list[str]) -> bool:
    """Return whether a file that begins with these words is a prototype. Two words are enough."""
    return words[:1] == ["<NnetProto>"] or words[1:2] == ["<InputDim>"]


def _listed_offsets(text: str) -> tuple[int, ...]:
    return tuple(map(parse_int, text.removeprefix("[").removesuffix("]").split()))


def _ranges_of_offsets(text: str) -> tuple[int, ...]:
    """Parse a <BuildVector>, where each word is N, FIRST:LAST or FIRST:STEP:LAST."""
    offsets: list[int] = []
    for word in text.removesuffix("</BuildVector>").split():
        numbers = [parse_int(part) for part in word.split(":")]
        first = numbers[0]
        step = numbers[1] if len(numbers) == 3 else 1
        last = numbers[-1]
        if len(numbers) > 3 or step <= 0 or last < first:
            raise ValueError("expected N, FIRST:LAST or FIRST:STEP:LAST, counting upward")
        if len(offsets) + (last - first) // step >= MAX_CONTEXT:
            raise ValueError(f"more than {MAX_CONTEXT} offsets")
        offsets += range(first, last + 1, step)
    return tuple(offsets)


def _initial_arrays(
    kind: str, inputs: int, outputs: int, options: Options, rng: np.random.Generator
) -> Values:
    """Return a layer's initial arrays, with nnet1's defaults for the options that its line leaves out."""

    def filled(key: str, default: float) -> np.ndarray:
        return np.full(outputs, options.take(key, parse_float, default))

    if kind == "LinearTransform" and "ReadMatrix" in options:
        return {"linear": finite(options.take("ReadMatrix", read_matrix_file))}
    if kind in ("AffineTransform", "LinearTransform"):
        linear = random_normal(rng, (outputs, inputs), options.take("ParamStddev", parse_float, 0.1))
        if kind == "LinearTransform":
            return {"linear": linear}
        bias = filled("BiasMean", -2.0) + filled("BiasRange", 2.0) * (rng.random(outputs) - 0.5)
        return {"linear": linear, "bias": finite(bias)}
    if kind == "ParametricRelu":
        return {"alpha": filled("Alpha", 1.0), "beta": filled("Beta", 0.0)}
    if kind == "Splice":
        if "ReadVector" in options:
            return {"offsets": options.take("ReadVector", _listed_offsets)}
        return {"offsets": options.take("BuildVector", _ranges_of_offsets)}
    return {name: filled("InitParam", 0.0) for name in LAYOUTS[kind][1]}


def _layers(lines: Iterable[tuple[int, str]], rng: np.random.Generator) -> Iterator[Layer]:
    for number, line in lines:
        marker, *rest = line.split(None, 1)
        if marker in ("<NnetProto>", "</NnetProto>"):
            continue
        with error_context(f"line {number}"):
            kind = kind_of(marker)
            settings = "".join(rest)
            require(_SETTING.match(settings), f"expected <InputDim> after {marker}")
            options = Options(kind + _SETTING.sub(r" \1=", settings))
            inputs = options.take("InputDim", parse_dim)
            outputs = options.take("OutputDim", parse_dim)
            values = {
                token: options.take(token.strip("<>"), parse_float, default)
                for token, default in LAYOUTS[kind][0].items()
            }
            values |= _initial_arrays(kind, inputs, outputs, options, rng)
            options.refuse_unused()
        yield Layer(kind, inputs, outputs, values)


def build_network(lines: Iterable[tuple[int, str]], rng: np.random.Generator) -> Network:
    """Return a freshly initialised network, from a prototype's lines and their line numbers."""
    return network_of(_layers(lines, rng))
