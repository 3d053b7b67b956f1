"""The order in which nodes are computed, and the cycles among them, which are a network's recurrences."""

import graphlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from components.network.descriptor import Link
from storage.errors import InputError, require


@dataclass(frozen=True, eq=False)
class Cycle:
    """A recurrence: nodes that read each other's values, some of them with a delay."""

    # For each node, the nodes of the cycle that it reads, and the delay of each read.
    # The keys are in the order in which one frame passes through the nodes.
    links: Mapping[str, Sequence[tuple[str, int]]]

    @property
    def delays(self) -> list[int]:
        """The delays of the links that read another frame. They all have the same sign."""
        return [delay for node_links in self.links.values() for _, delay in node_links if delay]

    @property
    def direction(self) -> int:
        """1 if the cycle runs forward in time, and -1 if it runs backward."""
        return 1 if self.delays[0] < 0 else -1

    @property
    def last_node(self) -> str:
        """The node that a frame passes through last."""
        return list(self.links)[-1]

    def history(self, times: np.ndarray, reach: int) -> np.ndarray:
        """Return the sorted times whose values can flow through the cycle into `times`.

        They begin `reach` frames, and one more delay, before the first of `times` that the cycle comes to.
        """
        step = math.gcd(*self.delays)
        longest_delay = max(map(abs, self.delays))
        forward_times = self.direction * times  # mirrored, if the cycle runs backward
        span = np.arange(forward_times.min() - reach - longest_delay, forward_times.max() + 1)
        in_phase = np.isin(span % step, forward_times % step)
        return np.sort(self.direction * span[in_phase])

    def closure(
        self, needed: Mapping[str, np.ndarray], computable: Callable[[str], np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Return the times at which each node must be computed, to give those `needed` outside the cycle.

        `computable` gives the times at which a node can be computed. Links are followed only to those.
        """
        used_times = {name: set(needed[name].tolist() if name in needed else ()) for name in self.links}
        computable_times = {name: set(computable(name).tolist()) for name in self.links}
        all_times = set[int]().union(*computable_times.values())
        # Against the flow, so that a value's readers are all visited before it is.
        for time in sorted(all_times, reverse=self.direction > 0):
            for name in reversed(list(self.links)):
                if time not in used_times[name]:
                    continue
                for source, delay in self.links[name]:
                    if time + delay in computable_times[source]:
                        used_times[source].add(time + delay)
        return {name: np.array(sorted(times)) for name, times in used_times.items() if times}


def _topological_order(sources: Mapping[str, Iterable[str]]) -> list[str]:
    return list(graphlib.TopologicalSorter(sources).static_order())


def _links_within(
    names: Sequence[str], links: Mapping[str, Sequence[Link]]
) -> dict[str, list[tuple[str, int]]]:
    """Return the links among the nodes of one cycle, and refuse any that a cycle may not have."""
    within: dict[str, list[tuple[str, int]]] = {name: [] for name in names}
    for name in names:
        for source, delay, is_optional in links[name]:
            if source not in within:
                continue
            if delay is None or (delay and not is_optional):
                raise InputError(
                    f"{name} and {source} form a cycle, where only IfDefined(Offset(...)) may shift time"
                )
            within[name].append((source, delay))
    return within


def _build_cycle(names: Sequence[str], links: Mapping[str, Sequence[Link]]) -> Cycle:
    """Make a `Cycle` of nodes that all depend on each other, if they can be computed a frame at a time."""
    within = _links_within(names, links)
    same_frame_sources = {name: [source for source, delay in within[name] if not delay] for name in names}
    try:
        order = _topological_order(same_frame_sources)
    except graphlib.CycleError as error:
        path = " -> ".join(error.args[1])
        raise InputError(f"there is a cycle with no delay in it: {path[:400]}") from None
    cycle = Cycle({name: within[name] for name in order})
    require(
        max(cycle.delays) < 0 or min(cycle.delays) > 0,
        f"the cycle through {names[0]} reads both earlier and later frames of itself",
    )
    return cycle


def _strongly_connected_groups(links: Mapping[str, Sequence[Link]]) -> dict[str, list[str]]:
    """Group the nodes that depend on each other, under the name of each group's first node."""
    from scipy.sparse import coo_array, csgraph

    numbers = {name: number for number, name in enumerate(links)}
    edges = np.array([(numbers[name], numbers[link.source]) for name in links for link in links[name]])
    adjacency = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(len(numbers), len(numbers)))
    _, labels = csgraph.connected_components(adjacency, connection="strong")
    groups = defaultdict(list)
    for name, label in zip(links, labels, strict=True):
        groups[label].append(name)
    return {names[0]: names for names in groups.values()}


def sort_nodes(links: Mapping[str, Sequence[Link]]) -> tuple[list[str], list[Cycle]]:
    """Return the nodes in the order in which they are computed, and the cycles among them.

    Each node comes after those that it reads at the same frame, and a cycle's nodes lie together.
    """
    with suppress(graphlib.CycleError):  # a network with no cycle is spared the import of SciPy
        return _topological_order({name: [link.source for link in links[name]] for name in links}), []

    groups = _strongly_connected_groups(links)
    group_of = {name: group for group, names in groups.items() for name in names}
    cycles: dict[str, Cycle] = {}
    source_groups: dict[str, list[str]] = {}
    for group, names in groups.items():
        sources = [group_of[link.source] for name in names for link in links[name]]
        if group in sources:
            cycles[group] = _build_cycle(names, links)
        source_groups[group] = [source for source in sources if source != group]

    order: list[str] = []
    for group in _topological_order(source_groups):
        if group in cycles:
            order.extend(cycles[group].links)
        else:
            order.append(group)
    return order, list(cycles.values())
