"""One xconfig line while it is expanded, and what it can see of the lines before it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from components.formats.config import parse_name
from components.layers.base.component import MAX_PARAMETERS
from components.layers.base.options import MAX_DIM, Options, parse_dim, parse_float
from components.network.descriptor import Descriptor, delayed, node, parse_descriptor
from components.network.network import MAX_NETWORK_PARTS
from storage.errors import InputError, require


@dataclass(frozen=True)
class MissingTransform:
    """A fixed-affine-layer whose file does not exist."""

    name: str
    path: str
    config: list[str]  # the nnet3 config of the layers before it
    source: Descriptor  # the frames to pair with the labels
    input_dim: int
    output_dim: int


# Gives the matrix with its bias column, or None to go on with random numbers of the right shape.
Estimator = Callable[[MissingTransform], np.ndarray | None]


@dataclass
class Scope:
    """What the layers so far have declared, the config that they have written, and their total sizes."""

    estimate: Estimator
    names: list[str] = field(default_factory=list)  # of the layers, in order
    results: dict[str, Descriptor | None] = field(default_factory=dict)  # of each layer; None for outputs
    dims: dict[str, int] = field(default_factory=dict)  # of the nodes
    config: list[str] = field(default_factory=list)
    parameters: int = 0
    descriptor_parts: int = 0
    computed_values: int = 0  # in IDCT matrices and column maps

    def shorthand(self, word: str) -> Descriptor | None:
        """Expand one word of a descriptor.

        [-2] is the layer before last, x@3 is x three frames on, and 3 is short for [-1]@3.
        """
        name, at, offset = word.partition("@")
        if re.fullmatch(r"[-+]?\d+", word):
            name = "[-1]"
            at = "@"
            offset = word
        if match := re.match(r"\[-(\d{1,6})\]", name):
            require(0 < int(match[1]) <= len(self.names), f"there is no layer {match[0]}")
            name = self.names[-int(match[1])] + name[match.end() :]
        source = node(parse_name(name))
        return delayed(source, int(offset)) if at else source

    def resolve(self, name: str) -> Descriptor:
        """Return what a name stands for: a layer's result, or else a node such as output.affine."""
        require(name in self.results or name in self.dims, f"{name[:80]} is not an earlier layer")
        result = self.results.get(name, node(name))
        if result is None:
            raise InputError(f"{name} is an output, which other layers cannot read")
        return result


class Layer:
    """One xconfig line, and the means to write its nnet3 config.

    `value` and `dim` begin as the layer's input, and follow the last component added.
    """

    def __init__(self, options: Options, scope: Scope) -> None:
        self.options = options
        self.scope = scope
        self.name = options.take("name", parse_name)
        require(self.name not in scope.results, f"two layers are named {self.name}")
        require(not options.repeated, f"{''.join(options.repeated[:1])[:80]} is given twice")
        self.value = node(self.name)
        self.dim = 0
        if options.kind != "input":
            text = "@".join(part.strip() for part in options.take("input", str, "[-1]").split("@"))
            self.value = parse_descriptor(text, scope.shorthand).substitute(scope.resolve)
            self.dim = self.value.dim(scope.dims)
            scope.descriptor_parts += self.value.size
            require(
                scope.descriptor_parts <= MAX_NETWORK_PARTS,
                f"the descriptors have more than {MAX_NETWORK_PARTS} parts",
            )

    def take_dim(self) -> int:
        """Return the layer's dim=, which is that of its input if it is left out or -1."""
        return self.options.take("dim", parse_optional_dim, None) or self.dim

    def settings(self, **defaults: float | None) -> str:
        """Take numeric options, and return them as `key=value` text for a component.

        Each keyword is an option and its default. One whose default is None is left out if it is missing or
        empty.
        """
        pairs = []
        for name, default in defaults.items():
            key = name.replace("_", "-")
            if default is None and not self.options.take(key, str, ""):
                continue
            pairs.append(f"{key}={self.options.take(key, parse_float, default)}")
        return " ".join(pairs)

    def passed_on(self, *keys: str) -> str:
        """Return those of these options that are given as `key=value` text, for the component to check."""
        given = ((key, self.options.take(key, _parse_word, "")) for key in keys)
        return " ".join(f"{key}={value}" for key, value in given if value)

    def quoted_settings(self, key: str, default: str = "") -> str:
        """Return the text of an option that holds options, such as ng-affine-options="rank-in=10".

        Of a repeated key the first value counts, so a caller puts this text first to let it win.
        """
        text = self.options.take(key, str, default)
        Options(f"{key} {text}")  # refuses text that is not key=value pairs
        return text

    def input_node(self) -> str:
        """Return the name of the node that is the input, which may not be any other descriptor."""
        require(not self.value.function, f"the input of {self.options.kind} must be one layer's name")
        return self.value.name

    def declare(self, kind: str, name: str, dim: int, details: str) -> None:
        """Write the line of a node of this `kind`, and make it the layer's value."""
        require(dim <= MAX_DIM, f"{name} has {dim} dimensions, and the limit is {MAX_DIM}")
        self.scope.config.append(f"{kind}-node name={name} {details}")
        self.scope.dims[name] = dim
        self.value = node(name)
        self.dim = dim

    def define(self, name: str, kind: str, settings: str) -> None:
        """Write the line of a component."""
        self.scope.config.append(f"component name={name} type={kind} {settings}".rstrip())

    def count(self, parameters: int) -> None:
        """Count parameters toward the limit, so that an absurd network is refused before it is allocated."""
        self.scope.parameters += parameters
        require(self.scope.parameters <= MAX_PARAMETERS, f"there are more than {MAX_PARAMETERS} parameters")

    def component(self, name: str, kind: str, settings: str, dim: int) -> None:
        """Write a component and a node of the same name, which reads the layer's value and gives `dim`."""
        self.define(name, kind, settings)
        self.declare("component", name, dim, f"component={name} input={self.value}")

    def add(
        self, suffix: str, kind: str, settings: str = "", dim: int | None = None, splices: int = 1
    ) -> None:
        """Write a component named after the layer, and its node, with its dimensions filled in.

        It maps the layer's value to `dim` dimensions, or keeps the dimension if that is None. `splices` is
        the number of its time offsets.
        """
        self.count(self.dim * (splices * dim if dim else 1))
        dims = f"dim={self.dim}" if dim is None else f"input-dim={self.dim} output-dim={dim}"
        name = f"{self.name}.{suffix}" if suffix else self.name
        self.component(name, kind, f"{dims} {settings}", dim or self.dim)


def _parse_word(text: str) -> str:
    if len(text.split()) > 1:
        raise ValueError("expected one value, with no spaces")
    return text


def parse_optional_dim(text: str) -> int | None:
    """Parse a dimension, or return None for Kaldi's -1, which means that it is not set."""
    return None if text == "-1" else parse_dim(text)
