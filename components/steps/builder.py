"""What a component is given to turn its node into steps."""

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
    wiring: Wiring
    arena: Arena
    batch: int
    stride: int  # between the times of the network's outputs
    call: Callable[[TimedNode], LayerCall]  # makes the call of a node's component; use it once a node
    live: range | None = None  # the times that have derivatives, if not all do
    steps: list[Step] = field(default_factory=list)
    values: dict[str, Value] = field(default_factory=dict)  # of the nodes lowered so far

    def add(self, step: Step) -> Value:
        self.steps.append(step)
        return step.output

    def output(self, node: TimedNode) -> Value:
        """A new value, for the step that computes the node."""
        return Value(self.arena, node.name, node.times, self.batch, node.dim, False)

    def is_live(self, times: np.ndarray) -> np.ndarray:
        return (
            (times >= self.live.start) & (times < self.live.stop) if self.live else np.ones(len(times), bool)
        )

    def source(self, term: Term) -> Value:
        return self.values[term.node or ""]

    def input(self, node: TimedNode, copy: bool = False) -> Value:
        """The node's descriptor as one contiguous value. With `copy`, no other node has the same one."""
        if not copy and len(node.terms) == 1 and self.wiring.is_identity(node.terms[0], node):
            return self.source(node.terms[0])
        return self.add(self.gather(node, slice(0, node.input_dim)))

    def gather(self, node: TimedNode, columns: slice) -> Gather:
        """The step that copies these columns of the node's descriptor. No term may cross their ends."""
        name, width = f"the input of {node.name}", columns.stop - columns.start
        terms = [
            (replace(term, column=term.column - columns.start), self.values.get(term.node or ""))
            for term in node.terms
            if columns.start <= term.column < columns.stop
        ]
        return Gather(Value(self.arena, name, node.input_times, self.batch, width, False), terms)


@dataclass(frozen=True)
class Fusion:
    """Nodes that are lowered together. Only the last is stored, so nothing outside may read the others."""

    nodes: Sequence[TimedNode]
    lower: Callable[[Builder], Value]
