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
    """Its nodes are in the order in which one frame passes through them."""

    links: Mapping[str, Sequence[tuple[str, int]]]  # for each node, the others that it reads, and the delays

    @property
    def delays(self) -> list[int]:
        return [delay for own in self.links.values() for _, delay in own if delay]

    @property
    def direction(self) -> int:
        """1 if it runs forward in time, and -1 if backward."""
        return 1 if self.delays[0] < 0 else -1

    def history(self, times: np.ndarray, reach: int) -> np.ndarray:
        """The sorted times that can lead to these, from `reach` frames before the first of them."""
        step, ahead = math.gcd(*self.delays), self.direction * times
        span = np.arange(ahead.min() - reach - max(map(abs, self.delays)), ahead.max() + 1)
        return np.sort(self.direction * span[np.isin(span % step, ahead % step)])

    def closure(
        self, needed: Mapping[str, np.ndarray], computable: Callable[[str], np.ndarray]
    ) -> dict[str, np.ndarray]:
        """The times at which each node is computed, to give those that are needed outside."""
        used = {name: set(needed[name].tolist() if name in needed else ()) for name in self.links}
        exists = {name: set(computable(name).tolist()) for name in self.links}
        for time in sorted(set[int]().union(*exists.values()), reverse=self.direction > 0):
            for name in reversed(list(self.links)):
                for source, delay in self.links[name] if time in used[name] else ():
                    if time + delay in exists[source]:
                        used[source].add(time + delay)
        return {name: np.array(sorted(times)) for name, times in used.items() if times}


def _cycle(names: Sequence[str], links: Mapping[str, Sequence[Link]]) -> Cycle:
    inside: dict[str, list[tuple[str, int]]] = {name: [] for name in names}
    for name in names:
        for source, delay, is_optional in links[name]:
            if source not in inside:
                continue
            if delay is None or (delay and not is_optional):
                raise InputError(
                    f"{name} and {source} form a cycle, where only IfDefined(Offset(...)) may shift time"
                )
            inside[name].append((source, delay))
    try:
        order = _sorted(
            {name: [source for source, delay in own if not delay] for name, own in inside.items()}
        )
    except graphlib.CycleError as error:
        raise InputError(
            f"there is a cycle with no delay in it: {' -> '.join(error.args[1])[:400]}"
        ) from None
    cycle = Cycle({name: inside[name] for name in order})
    require(
        len({delay > 0 for delay in cycle.delays}) == 1,
        f"the cycle through {names[0]} reads both earlier and later frames of itself",
    )
    return cycle


def _sorted(sources: Mapping[str, Iterable[str]]) -> list[str]:
    return list(graphlib.TopologicalSorter(sources).static_order())


def sort_nodes(links: Mapping[str, Sequence[Link]]) -> tuple[list[str], list[Cycle]]:
    """Each node comes after those that it reads at the same frame, and a cycle's nodes lie together."""
    with suppress(graphlib.CycleError):
        return _sorted({name: [link.source for link in own] for name, own in links.items()}), []
    from scipy.sparse import coo_array, csgraph

    numbers = {name: number for number, name in enumerate(links)}
    edges = np.array([(numbers[name], numbers[link.source]) for name, own in links.items() for link in own])
    matrix = coo_array((np.ones(len(edges)), tuple(edges.T)), (len(numbers),) * 2)
    labels = dict(zip(links, csgraph.connected_components(matrix, connection="strong")[1], strict=True))
    groups = defaultdict(list)
    for name, label in labels.items():
        groups[label].append(name)
    members = {names[0]: names for names in groups.values()}
    sources = {
        first: [groups[labels[link.source]][0] for name in names for link in links[name]]
        for first, names in members.items()
    }
    cycles = {first: _cycle(names, links) for first, names in members.items() if first in sources[first]}
    firsts = _sorted({first: [other for other in own if other != first] for first, own in sources.items()})
    order = [name for first in firsts for name in (cycles[first].links if first in cycles else [first])]
    return order, list(cycles.values())
