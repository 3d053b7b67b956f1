"""A network: named nodes in a graph without cycles, their components, and the flat buffers."""

import graphlib
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from components.graph.descriptor import MAX_CONTEXT, Descriptor
from components.graph.weights import Weights
from components.layers.base.component import MAX_PARAMETERS, Component
from components.layers.base.options import MAX_DIM
from components.matrix.arrays import Array
from components.rounding import padded
from storage.errors import InputError, blame, require

MAX_NODES = 10_000
MAX_NETWORK_PARTS = 50_000  # of all descriptors, counted once for each frame of the network's modulus
MAX_READS = 5_000_000  # frames of nodes that are read for one output frame, summed likewise


@dataclass(frozen=True)
class Node:
    kind: Literal["input", "component", "dim-range", "output"]
    name: str
    input: Descriptor | None = None
    component: str = ""
    dim: int = 0  # of an input or a dim-range
    dim_offset: int = 0
    objective: str = "linear"


class Network:
    """Its structure is fixed. It takes over the components, whose arrays become views of `weights`."""

    def __init__(self, nodes: list[Node], components: dict[str, Component]) -> None:
        require(len(nodes) <= MAX_NODES, f"the network has more than {MAX_NODES} nodes")
        self.nodes: dict[str, Node] = {}
        for node in nodes:
            require(node.name not in self.nodes, f"two nodes are named {node.name}")
            self.nodes[node.name] = node
        self.components = components
        self._parts = sum(node.input.size for node in nodes if node.input)
        require(self._parts <= MAX_NETWORK_PARTS, f"the descriptors have more than {MAX_NETWORK_PARTS} parts")
        self.order = self._sort()
        self.dims: dict[str, int] = {}
        for node in self.order:
            with blame(f"node {node.name}"):
                self.dims[node.name] = self._check(node)
        self.inputs = [node.name for node in nodes if node.kind == "input"]
        self.outputs = [node.name for node in nodes if node.kind == "output"]
        require(self.outputs, "the network has no output")
        self._contexts: dict[tuple[str, ...], tuple[int, int]] = {}
        self._starts: dict[str, tuple[int, int]] = {}
        self.weights = self._flatten()

    def __reduce__(self) -> tuple[Any, ...]:
        """Copying would turn the components' views into separate arrays, so build the network again."""
        return Network, (list(self.nodes.values()), self.components)

    def _sort(self) -> list[Node]:
        sources = {name: list(node.input.nodes()) if node.input else [] for name, node in self.nodes.items()}
        for name, needed in sources.items():
            for source in needed:
                require(source in self.nodes, f"node {name} reads {source}, which does not exist")
                require(self.nodes[source].kind != "output", f"node {name} reads the output {source}")
        try:
            return [self.nodes[name] for name in graphlib.TopologicalSorter(sources).static_order()]
        except graphlib.CycleError as error:
            cycle = " -> ".join(error.args[1])[:400]
            raise InputError(
                f"recurrent networks are not supported, and this one has a cycle: {cycle}"
            ) from None

    def _check(self, node: Node) -> int:
        """The node's dimension."""
        if node.input is None:
            return node.dim
        given = node.input.dim(self.dims)
        require(given <= MAX_DIM, f"its input has {given} dimensions, and the limit is {MAX_DIM}")
        if node.kind == "dim-range":
            require(0 <= node.dim_offset <= given - node.dim, f"the range is outside the {given} dimensions")
            return node.dim
        if node.kind == "output":
            return given
        require(node.component in self.components, f"there is no component {node.component}")
        component = self.components[node.component]
        require(given == component.input_dim, f"its input has dimension {given}, not {component.input_dim}")
        return component.output_dim

    def _flatten(self) -> Weights:
        parameters = statistics = 0
        for name, component in self.components.items():
            self._starts[name] = parameters, statistics
            parameters += padded(component.parameters.size)
            statistics += component.statistics.size
        require(parameters <= MAX_PARAMETERS, f"the network has more than {MAX_PARAMETERS} parameters")
        weights = Weights(np.zeros(parameters, np.float32), np.zeros(statistics))
        for name, component in self.components.items():
            views = self.parameters_of(name, weights.parameters), self.statistics_of(name, weights.statistics)
            views[0][...], views[1][...] = component.parameters, component.statistics
            component.parameters, component.statistics = views
        return weights

    def parameter_span(self, name: str) -> slice:
        start = self._starts[name][0]
        return slice(start, start + self.components[name].parameters.size)

    def parameters_of(self, name: str, flat: Array) -> Array:
        """A component's part of any array that is laid out like `weights.parameters`."""
        return flat[self.parameter_span(name)].reshape(self.components[name].parameters.shape)

    def statistics_of(self, name: str, flat: Array) -> Array:
        start = self._starts[name][1]
        return flat[start : start + self.components[name].statistics.size]

    @property
    def parameter_count(self) -> int:
        return sum(component.parameter_count for component in self.components.values())

    def input_times(self, node: Node, times: np.ndarray, optional: bool = True) -> np.ndarray:
        """The times at which a node may read its descriptor, to give `times`."""
        return self.components[node.component].input_times(times, optional) if node.component else times

    def wanted(
        self, requests: dict[str, np.ndarray], optional: bool = True, max_reads: float = math.inf
    ) -> dict[str, np.ndarray]:
        """The sorted times at which each node may be read, for the outputs and times in `requests`."""
        found = {name: [times] for name, times in requests.items()}
        wanted, reads = {}, 0
        limit = 2 * MAX_CONTEXT + max(int(abs(asked).max()) for asked in requests.values())
        for node in reversed(self.order):
            if node.name in found:
                times = wanted[node.name] = np.unique(np.concatenate(found.pop(node.name)))
                require(abs(times).max(initial=0) <= limit, f"the context exceeds {MAX_CONTEXT} frames")
                if node.input:
                    input_times = self.input_times(node, times, optional)
                    splices = self.components[node.component].reads_per_frame if node.component else 1
                    reads += splices * len(times) + node.input.size * len(input_times)
                    require(reads <= max_reads, f"an output frame reads over {MAX_READS} frames of nodes")
                    for source, needed in node.input.reads(input_times, optional):
                        found.setdefault(source, []).append(needed)
        return wanted

    @cached_property
    def modulus(self) -> int:
        """The network computes the same thing when shifted in time by a multiple of this."""
        parts = [part for node in self.order if node.input for part in node.input.walk()]
        periods = [int(part.numbers[0]) for part in parts if part.function == "Round"]
        periods += [self.components[node.component].modulus for node in self.order if node.component]
        modulus = math.lcm(*periods, *(len(part.parts) for part in parts if part.function == "Switch"))
        require(modulus <= 1000, "Round and Switch repeat only after more than 1000 frames")
        require(
            modulus * self._parts <= MAX_NETWORK_PARTS,
            f"Round and Switch repeat after {modulus} frames, which is too long for a network this large",
        )
        return modulus

    def context(self, outputs: tuple[str, ...] = ("output",)) -> tuple[int, int]:
        """How many frames of `input` these outputs need on the left and on the right."""
        outputs = tuple(outputs)
        if outputs not in self._contexts:
            self._contexts[outputs] = self._find_context(outputs)
        return self._contexts[outputs]

    def _find_context(self, outputs: tuple[str, ...]) -> tuple[int, int]:
        for name in outputs:
            require(
                name in self.outputs, f"the network has no output named {name}: {', '.join(self.outputs)}"
            )
        left = right = 0
        for time in range(self.modulus):
            requests, max_reads = dict.fromkeys(outputs, np.array([time])), MAX_READS / self.modulus
            self.wanted(requests, True, max_reads)  # the planner also follows the optional reads
            needed = self.wanted(requests, False, max_reads).get("input")
            if needed is not None and len(needed):
                left, right = max(left, time - int(needed[0])), max(right, int(needed[-1]) - time)
        require(max(left, right) <= MAX_CONTEXT, f"the context exceeds {MAX_CONTEXT} frames")
        return left, right
