"""The nodes of one plan, with their times, and who reads whom."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from components.steps.term import Term


def by_phase(times: np.ndarray, stride: int) -> np.ndarray:
    """The order in which times are stored: by remainder, then by time.

    With frame subsampling, every third frame is then a contiguous block that BLAS reads in place.
    """
    return times[np.lexsort((times, times % stride))]


@dataclass(frozen=True, eq=False)
class TimedNode:
    name: str
    kind: str  # input, component or output
    component: object  # None unless it is a component's node
    dim: int
    input_dim: int
    times: np.ndarray  # at which it is computed, in the order in which they are stored
    input_times: np.ndarray  # at which its descriptor is read: those that it asks for and that exist
    terms: list[Term]  # the descriptor at `input_times`, with dim-range nodes resolved to their sources


@dataclass(frozen=True, eq=False)
class Loop:
    """The nodes of a cycle, which take turns."""

    names: Sequence[str]
    direction: int  # 1 for forward in time, and -1 for backward
    window: int  # so many neighbouring times do not depend on each other


class Wiring:
    def __init__(self, nodes: Sequence[TimedNode], loops: Sequence[Loop] = ()) -> None:
        """Each node comes after those that it reads, but for the delayed reads within a loop."""
        self.nodes = {node.name: node for node in nodes}
        self.loop_of = {name: loop for loop in loops for name in loop.names}
        self._readers: dict[str | None, list[TimedNode]] = defaultdict(list)
        for node in nodes:
            for term in node.terms:
                self._readers[term.node].append(node)

    def is_shared(self, term: Term) -> bool:
        """Whether any other term reads the same node."""
        return len(self._readers[term.node]) > 1

    def is_whole(self, term: Term, reader: TimedNode) -> bool:
        """Whether the term takes every column of its node, at every time that `reader` reads."""
        return (
            term.node is not None
            and term.dim == self.nodes[term.node].dim
            and len(term.positions) == len(reader.input_times)
        )

    def is_identity(self, term: Term, reader: TimedNode) -> bool:
        """Whether the term is its node's value just as it is stored."""
        return (
            self.is_whole(term, reader)
            and term.scale == 1
            and term.dim == reader.input_dim
            and np.array_equal(term.times, self.nodes[term.node or ""].times)
        )

    def sole_reader(self, node: TimedNode, terms: int = 1) -> TimedNode | None:
        """The one node that reads this one, if it takes it unchanged as one of so many terms."""
        if len(readers := self._readers[node.name]) != 1 or len((reader := readers[0]).terms) != terms:
            return None
        return (
            reader if any(t.node == node.name and self.is_identity(t, reader) for t in reader.terms) else None
        )

    def sole_source(self, node: TimedNode) -> TimedNode | None:
        """The node whose sole reader this is."""
        source = self.nodes.get(node.terms[0].node or "") if node.terms else None
        return source if source and self.sole_reader(source) is node else None
