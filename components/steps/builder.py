"""The builder, with which a component turns its node into steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from components.backends.arena import Arena
from components.steps.call import LayerCall
from components.steps.step import Gather, Step
from components.steps.term import Term
from components.steps.value import Value
from components.steps.wiring import TimedNode, Wiring


@dataclass
class Builder:
    """Collects the steps of one program, and the value of each node that has been lowered."""

    wiring: Wiring
    arena: Arena
    batch: int
    stride: int  # between the times of the network's outputs
    call: Callable[[TimedNode], LayerCall]  # makes the call of a node's component; use it once a node
    live: range | None = None  # the times that have derivatives, if not all do
    steps: list[Step] = field(default_factory=list)
    values: dict[str, Value] = field(default_factory=dict)  # of the nodes lowered so far

    def add(self, step: Step) -> Value:
        """Append a step to the program, and return its output."""
        self.steps.append(step)
        return step.output

    def output(self, node: TimedNode) -> Value:
        """Return a new value, for the step that computes the node."""
        return Value(self.arena, node.name, node.times, self.batch, node.dim, needs_derivative=False)

    def is_live(self, times: np.ndarray) -> np.ndarray:
        """Return a mask of the times at which derivatives are computed."""
        if not self.live:
            return np.ones(len(times), bool)
        return (times >= self.live.start) & (times < self.live.stop)

    def source(self, term: Term) -> Value:
        """Return the value of the node that a term reads."""
        return self.values[term.node or ""]

    def input(self, node: TimedNode, copy: bool = False) -> Value:
        """Return the node's descriptor as one contiguous value, adding a step to gather it if need be.

        With `copy` it is always gathered, so that no other node has the same value.
        """
        if not copy and len(node.terms) == 1 and self.wiring.is_identity(node.terms[0], node):
            return self.source(node.terms[0])
        return self.add(self.gather(node, slice(0, node.input_dim)))

    def gather(self, node: TimedNode, columns: slice) -> Gather:
        """Return a step that copies these columns of the node's descriptor. No term may cross their ends."""
        terms = [
            (replace(term, column=term.column - columns.start), self.values.get(term.node or ""))
            for term in node.terms
            if columns.start <= term.column < columns.stop
        ]
        name = f"the input of {node.name}"
        width = columns.stop - columns.start
        output = Value(self.arena, name, node.input_times, self.batch, width, needs_derivative=False)
        return Gather(output, terms)


@dataclass(frozen=True)
class Fusion:
    """Nodes that are lowered together. Only the last is stored, so nothing outside may read the others."""

    nodes: Sequence[TimedNode]
    lower: Callable[[Builder], Value]
