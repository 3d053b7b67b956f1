"""The nodes of one plan, with their times, and who reads whom."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from components.steps.term import Term


def by_phase(times: np.ndarray, stride: int) -> np.ndarray:
    """Sort times into the order in which they are stored: by remainder under `stride`, then by time.

    With frame subsampling, every third frame is then a contiguous block that BLAS reads in place.
    """
    return times[np.lexsort((times, times % stride))]


@dataclass(frozen=True, eq=False)
class TimedNode:
    """A node of the network, with the times at which one plan computes it and reads its input."""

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
    window: int  # the number of neighbouring times that do not depend on each other


class Wiring:
    """The timed nodes of one plan, and which of them read which.

    Each node comes after those that it reads, except for the delayed reads within a loop.
    """

    def __init__(self, nodes: Sequence[TimedNode], loops: Sequence[Loop] = ()) -> None:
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
        """Return the only node that reads this one, or None.

        It is also None unless the reader has exactly `terms` terms, and takes this node unchanged.
        """
        readers = self._readers[node.name]
        if len(readers) != 1:
            return None
        reader = readers[0]
        is_unchanged = any(term.node == node.name and self.is_identity(term, reader) for term in reader.terms)
        return reader if is_unchanged and len(reader.terms) == terms else None

    def sole_source(self, node: TimedNode) -> TimedNode | None:
        """Return the node whose sole reader this one is, or None."""
        source = self.nodes.get(node.terms[0].node or "") if node.terms else None
        return source if source and self.sole_reader(source) is node else None
