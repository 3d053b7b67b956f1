"""The planner's first pass: at which times each node is computed, and from what.

Three sweeps find what is wanted (backward), what is computable (forward) and what is used (backward).
Only used times are computed, because filling gaps would change batch-norm's statistics.
"""

import functools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from components.graph.descriptor import Availability
from components.graph.network import Network, Node
from components.steps.term import Term
from components.steps.wiring import TimedNode, Wiring, by_phase
from storage.errors import require


def plan_times(
    network: Network, outputs: tuple[str, ...], times: np.ndarray, supplied: Mapping[str, range], stride: int
) -> Wiring:
    """The nodes to compute. An input that `supplied` omits exists at every time."""
    available = _availability(network, network.wanted(dict.fromkeys(outputs, times)), supplied)
    for name in outputs:
        require(
            available(name, times).all(), f"the output {name} cannot be computed from the frames around it"
        )
    used = {name: [times] for name in outputs}
    nodes = []
    for node in reversed(network.order):
        if node.name in used:
            own = by_phase(np.unique(np.concatenate(used[node.name])), stride)
            nodes.append(_timed(network, node, own, available, stride))
            for term in nodes[-1].terms:
                if term.node:
                    used.setdefault(term.node, []).append(term.times)
    return Wiring(nodes[::-1])


def _availability(
    network: Network, wanted: Mapping[str, np.ndarray], supplied: Mapping[str, range]
) -> Availability:
    computable: dict[str, np.ndarray] = {}

    def available(name: str, asked: np.ndarray) -> np.ndarray:
        return np.isin(asked, computable[name])

    for node in (node for node in network.order if node.name in wanted):
        asked = wanted[node.name]
        if node.input is None:
            span = supplied.get(node.name)
            computable[node.name] = asked[(asked >= span.start) & (asked < span.stop)] if span else asked
            continue
        present = functools.partial(node.input.computable, available=available)
        component = network.components.get(node.component)
        computable[node.name] = asked[component.computable(asked, present) if component else present(asked)]
    return available


def _timed(
    network: Network, node: Node, times: np.ndarray, available: Availability, stride: int
) -> TimedNode:
    dim, component = network.dims[node.name], network.components.get(node.component)
    if node.input is None:
        return TimedNode(node.name, node.kind, None, dim, 0, times, times, [])
    asked = network.input_times(node, times)
    read = by_phase(asked[node.input.computable(asked, available)], stride)
    terms = [_through_dim_ranges(network, term) for term in node.input.terms(read, available, network.dims)]
    return TimedNode(node.name, node.kind, component, dim, node.input.dim(network.dims), times, read, terms)


def _through_dim_ranges(network: Network, term: Term) -> Term:
    while term.node and (node := network.nodes[term.node]).kind == "dim-range":
        assert node.input
        term = replace(term, node=node.input.name, source_column=term.source_column + node.dim_offset)
    return term
