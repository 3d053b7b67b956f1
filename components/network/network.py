"""A network: named nodes in a graph, their components, and the flat buffers."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from components.layers.base.component import MAX_PARAMETERS, Component
from components.layers.base.options import MAX_DIM
from components.matrix.arrays import Array
from components.network.cycles import sort_nodes
from components.network.descriptor import MAX_CONTEXT, Descriptor, Link
from components.network.weights import Weights
from components.rounding import padded
from storage.errors import InputError, error_context, require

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


class Computable(dict[str, np.ndarray]):
    """For each node, the times at which it can be computed."""

    def has(self, name: str, times: np.ndarray) -> np.ndarray:
        return np.isin(times, self.get(name, ()))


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
        order, self.cycles = sort_nodes({name: self._links(node) for name, node in self.nodes.items()})
        self.order = [self.nodes[name] for name in order]
        self.cycle_of = {name: cycle for cycle in self.cycles for name in cycle.links}
        self.dims = {node.name: self._own_dim(node) for node in self.order if node.kind != "output"}
        for node in self.order:
            with error_context(f"node {node.name}"):
                self._check(node)
        self.inputs = [node.name for node in nodes if node.kind == "input"]
        self.outputs = [node.name for node in nodes if node.kind == "output"]
        require(self.outputs, "the network has no output")
        self._contexts: dict[tuple[str, ...], tuple[int, int]] = {}
        self._starts: dict[str, tuple[int, int]] = {}
        self.weights = self._flatten()

    def __reduce__(self) -> tuple[Any, ...]:
        """Copying would turn the components' views into separate arrays, so build the network again."""
        return Network, (list(self.nodes.values()), self.components)

    def _links(self, node: Node) -> list[Link]:
        require(
            node.kind != "component" or node.component in self.components,
            f"node {node.name}: there is no component {node.component}",
        )
        links = list(node.input.links()) if node.input else []
        for source, *_ in links:
            require(source in self.nodes, f"node {node.name} reads {source}, which does not exist")
            require(self.nodes[source].kind != "output", f"node {node.name} reads the output {source}")
        return links if not node.component or self.components[node.component].input_dim else []

    def _own_dim(self, node: Node) -> int:
        return self.components[node.component].output_dim if node.component else node.dim

    def _check(self, node: Node) -> None:
        if node.input is None:
            return
        given = node.input.dim(self.dims)
        require(given <= MAX_DIM, f"its input has {given} dimensions, and the limit is {MAX_DIM}")
        if node.kind == "dim-range":
            require(0 <= node.dim_offset <= given - node.dim, f"the range is outside the {given} dimensions")
        elif node.kind == "output":
            self.dims[node.name] = given
        else:
            component = self.components[node.component]
            expected = component.input_dim or component.output_dim  # Kaldi checks even what is never read
            require(given == expected, f"its input has dimension {given}, not {expected}")
            if node.name in self.cycle_of and not component.can_recur:
                raise InputError(
                    f"this {component.kind} takes many frames at once, so it cannot be in a cycle"
                )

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

    def up_to(self, outputs: Sequence[Node]) -> "Network":
        """A copy with these outputs, and with only what they read."""
        needed, waiting = set[str](), list(outputs)
        while waiting:
            read = waiting.pop().input
            new = set(read.nodes() if read else ()) - needed
            waiting += [self.nodes[name] for name in new]
            needed |= new
        nodes = [node for node in self.nodes.values() if node.name in needed]
        used = {node.component for node in nodes}
        return Network(
            [*nodes, *outputs], {n: copy.deepcopy(c) for n, c in self.components.items() if n in used}
        )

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
        self,
        requests: dict[str, np.ndarray],
        optional: bool = True,
        max_reads: float = math.inf,
        reach: int = 0,
    ) -> dict[str, np.ndarray]:
        """The sorted times at which each node may be read, for the outputs and times in `requests`.

        A cycle could read without end, so it is followed for `reach` frames.
        """
        found = {name: [times] for name, times in requests.items()}
        wanted: dict[str, np.ndarray] = {}
        reads, limit = 0, 2 * MAX_CONTEXT + reach * len(self.cycles)
        limit += max(int(abs(asked).max()) for asked in requests.values())
        for node in reversed(self.order):
            cycle = self.cycle_of.get(node.name) if optional else None
            if cycle and node.name == next(reversed(list(cycle.links))):
                asked = np.concatenate(
                    [np.zeros(0, int), *(t for name in cycle.links for t in found.get(name, ()))]
                )
                found |= {name: [cycle.history(asked, reach)] for name in cycle.links if len(asked)}
            if node.name in found:
                times = wanted[node.name] = np.unique(np.concatenate(found.pop(node.name)))
                require(abs(times).max(initial=0) <= limit, f"the context exceeds {MAX_CONTEXT} frames")
                if node.input:
                    input_times = self.input_times(node, times, optional)
                    splices = self.components[node.component].reads_per_frame if node.component else 1
                    reads += splices * len(times) + node.input.size * len(input_times)
                    require(reads <= max_reads, f"an output frame reads over {MAX_READS} frames of nodes")
                    for source, needed in node.input.reads(input_times, optional):
                        if not (cycle and source in cycle.links):
                            found.setdefault(source, []).append(needed)
        return wanted

    def computable(self, wanted: Mapping[str, np.ndarray], supplied: Mapping[str, range]) -> Computable:
        """Which of the wanted times can be had. An input that `supplied` omits exists at every time."""
        known = Computable()
        for node in (node for node in self.order if node.name in wanted):
            asked = wanted[node.name]
            if node.input is None:
                span = supplied.get(node.name)
                known[node.name] = asked[(asked >= span.start) & (asked < span.stop)] if span else asked
                continue
            present = partial(node.input.computable, available=known.has)
            component = self.components.get(node.component)
            known[node.name] = asked[component.computable(asked, present) if component else present(asked)]
        return known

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
        pools = any(self.components[node.component].pools for node in self.order if node.component)
        return self._least_context(outputs, left + right) if pools else (left, right)

    def _least_context(self, outputs: tuple[str, ...], enough: int) -> tuple[int, int]:
        """Pooling needs no frame in particular, so this finds the outputs that a stretch of input gives."""
        width, left, right = enough + 2 * self.modulus, 0, 0
        wanted = self.wanted(dict.fromkeys(outputs, np.arange(width + self.modulus)))
        for start in range(self.modulus):
            known, times = self.computable(wanted, {"input": range(start, start + width)}), np.arange(width)
            given = times[np.all([known.has(name, start + times) for name in outputs], axis=0)]
            if len(given):
                left, right = max(left, int(given[0])), max(right, width - 1 - int(given[-1]))
        return left, right

    def optional_reach(self, outputs: tuple[str, ...] = ("output",)) -> tuple[bool, bool]:
        """Whether they would read frames beyond their context, on the left and on the right."""
        (left, right), times = self.context(outputs), np.arange(self.modulus)
        read = self.wanted(dict.fromkeys(outputs, times), reach=left + right).get("input", times)
        return bool((read < -left).any()), bool((read > times[-1] + right).any())
