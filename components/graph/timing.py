"""The planner's first half: at which times each node is computed, and from what.

Three passes find what is wanted (backward), what is computable (forward) and what is used (backward).
Only used times are computed, because filling gaps would change batch-norm's statistics.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from components.graph.descriptor import Term
from components.graph.network import Network, Node
from storage.errors import InputError


@dataclass(frozen=True)
class Timing:
    node: Node
    times: np.ndarray
    input_times: np.ndarray  # at which its descriptor is read
    terms: list[Term]  # the descriptor at `input_times`, with dim-range nodes resolved to their sources


def by_phase(times: np.ndarray, stride: int) -> np.ndarray:
    """The order in which times are stored: by remainder, then by time.

    With frame subsampling, every third frame is then a contiguous block that BLAS reads in place.
    """
    return times[np.lexsort((times, times % stride))]


def plan_times(
    network: Network, outputs: tuple[str, ...], times: np.ndarray, supplied: Mapping[str, range], stride: int
) -> list[Timing]:
    """The nodes to compute, in order. An input that `supplied` omits exists at every time."""
    wanted = network.wanted(dict.fromkeys(outputs, times))
    computable: dict[str, np.ndarray] = {}

    def available(name: str, asked: np.ndarray) -> np.ndarray:
        return np.isin(asked, computable[name])

    for node in (node for node in network.order if node.name in wanted):
        asked = wanted[node.name]
        if node.input is None:
            span = supplied.get(node.name)
            computable[node.name] = asked[(asked >= span.start) & (asked < span.stop)] if span else asked
            continue
        offsets = network.components[node.component].time_offsets if node.kind == "component" else (0,)
        masks = [node.input.computable(asked + offset, available) for offset in offsets]
        computable[node.name] = asked[np.all(masks, axis=0)]
    for name in outputs:
        if len(computable[name]) < len(times):
            raise InputError(f"the output {name} cannot be computed from the frames around it")

    used = {name: [times] for name in outputs}
    timings = []
    for node in reversed(network.order):
        if node.name not in used:
            continue
        own = by_phase(np.unique(np.concatenate(used[node.name])), stride)
        input_times = by_phase(network.input_times(node, own), stride)
        terms = node.input.terms(input_times, available, network.dims) if node.input else []
        terms = [_through_dim_ranges(network, term) for term in terms]
        for term in terms:
            if term.node:
                used.setdefault(term.node, []).append(term.times)
        timings.append(Timing(node, own, input_times, terms))
    return timings[::-1]


def _through_dim_ranges(network: Network, term: Term) -> Term:
    while term.node and (node := network.nodes[term.node]).kind == "dim-range":
        assert node.input
        term = replace(term, node=node.input.name, source_column=term.source_column + node.dim_offset)
    return term
