"""The planner's first pass: at which times each node is computed, and from what.

Three sweeps find what is wanted (backward), what is computable (forward) and what is used (backward).
Only used times are computed, because filling gaps would change batch-norm's statistics.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from components.network.cycles import Cycle
from components.network.descriptor import Availability
from components.network.network import Computable, Network, Node
from components.steps.term import Term
from components.steps.wiring import Loop, TimedNode, Wiring, by_phase
from storage.errors import require


def plan_times(
    network: Network, outputs: tuple[str, ...], times: np.ndarray, supplied: Mapping[str, range], stride: int
) -> Wiring:
    """The nodes to compute. An input that `supplied` omits exists at every time."""
    wanted = network.wanted(dict.fromkeys(outputs, times), reach=max(map(len, supplied.values()), default=0))
    known = network.computable(wanted, supplied)
    for name in outputs:
        require(
            known.has(name, times).all(), f"the output {name} cannot be computed from the frames around it"
        )
    used = {name: [times] for name in outputs}
    nodes, loops = [], dict[Cycle, Loop]()
    for node in reversed(network.order):
        if (cycle := network.cycle_of.get(node.name)) and cycle not in loops and node.name in wanted:
            used |= _used_in(cycle, used, known, wanted[node.name])
            names = [name for name in cycle.links if name in used and network.nodes[name].component]
            loops[cycle] = Loop(names, cycle.direction, min(map(abs, cycle.delays)))
        if node.name in used and node.kind != "dim-range":
            own = by_phase(np.unique(np.concatenate(used[node.name])), stride)
            nodes.append(_timed(network, node, own, known.has, stride))
            for term in nodes[-1].terms:
                if term.node:
                    used.setdefault(term.node, []).append(term.times)
    return Wiring(nodes[::-1], list(loops.values()))


def _used_in(
    cycle: Cycle, used: Mapping[str, list[np.ndarray]], known: Computable, wanted: np.ndarray
) -> dict[str, list[np.ndarray]]:
    needed = {name: np.concatenate(used[name]) for name in cycle.links if name in used}
    closure, farthest = cycle.closure(needed, known.__getitem__), wanted[0 if cycle.direction > 0 else -1]
    for name, own in closure.items():
        require(
            abs(own - farthest).min() >= min(map(abs, cycle.delays)),
            f"the cycle through {name} has no beginning, since it does not depend on the frames of the input",
        )
    return {name: [own] for name, own in closure.items()}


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
