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
    """Return the nodes that the outputs need at these times, each with its own times.

    `supplied` gives the times of each input. An input that it omits exists at every time.
    """
    wanted = network.wanted(dict.fromkeys(outputs, times), reach=max(map(len, supplied.values()), default=0))
    computable = network.computable(wanted, supplied)
    for name in outputs:
        require(
            computable.has(name, times).all(),
            f"the output {name} cannot be computed from the frames around it",
        )
    used = {name: [times] for name in outputs}
    nodes = []
    loops: dict[Cycle, Loop] = {}
    for node in reversed(network.order):
        cycle = network.cycle_of.get(node.name)
        if cycle and cycle not in loops and node.name in wanted:
            used |= _used_in(cycle, used, computable, wanted[node.name])
            names = [name for name in cycle.links if name in used and network.nodes[name].component]
            loops[cycle] = Loop(names, cycle.direction, window=_shortest_delay(cycle))
        if node.name in used and node.kind != "dim-range":
            node_times = by_phase(np.unique(np.concatenate(used[node.name])), stride)
            timed = _timed(network, node, node_times, computable.has, stride)
            nodes.append(timed)
            for term in timed.terms:
                if term.node:
                    used.setdefault(term.node, []).append(term.times)
    return Wiring(nodes[::-1], list(loops.values()))


def _shortest_delay(cycle: Cycle) -> int:
    return min(abs(delay) for delay in cycle.delays)


def _used_in(
    cycle: Cycle, used: Mapping[str, list[np.ndarray]], computable: Computable, wanted: np.ndarray
) -> dict[str, list[np.ndarray]]:
    """Return the times at which a cycle's nodes are used, by later nodes and by the cycle itself.

    A cycle that reaches the far end of the `wanted` times would go on for ever, and is refused.
    """
    needed = {name: np.concatenate(used[name]) for name in cycle.links if name in used}
    closure = cycle.closure(needed, computable.__getitem__)
    farthest = wanted[0] if cycle.direction > 0 else wanted[-1]
    for name, times in closure.items():
        require(
            abs(times - farthest).min() >= _shortest_delay(cycle),
            f"the cycle through {name} has no beginning, since it does not depend on the frames of the input",
        )
    return {name: [times] for name, times in closure.items()}


def _timed(
    network: Network, node: Node, times: np.ndarray, available: Availability, stride: int
) -> TimedNode:
    """Resolve a node's descriptor into terms, for computing the node at these times."""
    dim = network.dims[node.name]
    if node.input is None:
        return TimedNode(
            node.name,
            node.kind,
            component=None,
            dim=dim,
            input_dim=0,
            times=times,
            input_times=times,
            terms=[],
        )
    asked = network.input_times(node, times)
    input_times = by_phase(asked[node.input.computable(asked, available)], stride)
    terms = node.input.terms(input_times, available, network.dims)
    return TimedNode(
        node.name,
        node.kind,
        component=network.components.get(node.component),
        dim=dim,
        input_dim=node.input.dim(network.dims),
        times=times,
        input_times=input_times,
        terms=[_through_dim_ranges(network, term) for term in terms],
    )


def _through_dim_ranges(network: Network, term: Term) -> Term:
    """Rewrite a term that reads a dim-range node, so that it reads the columns of that node's source."""
    while term.node and network.nodes[term.node].kind == "dim-range":
        node = network.nodes[term.node]
        assert node.input
        term = replace(term, node=node.input.name, source_column=term.source_column + node.dim_offset)
    return term
