"""The planner's third pass: from nodes with their times to steps. Each component lowers its own node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from components.layers.base.component import Component
from components.objectives.base import Objective
from components.steps.builder import Builder, Fusion
from components.steps.loop import Recurrence
from components.steps.step import Gather
from components.steps.term import Term
from components.steps.value import Value
from components.steps.wiring import Loop, TimedNode


@dataclass(frozen=True)
class Output:
    """The value that an output node hands to the objective."""

    value: Value
    absorbed: bool = False  # it is the input of a closing layer, which is left to the objective


def lower(
    builder: Builder, fusions: Sequence[Fusion], fed: Mapping[str, Value], objective: Objective
) -> dict[str, Output]:
    """Fill `builder.steps`, and return the outputs."""
    fusion_of = {node: fusion for fusion in fusions for node in fusion.nodes}
    outputs: dict[str, Output] = {}
    for name, node in builder.wiring.nodes.items():
        if loop := builder.wiring.loop_of.get(name):
            if name == loop.names[0]:
                _lower_loop(builder, loop)
        elif fusion := fusion_of.get(node):
            if node is fusion.nodes[-1]:
                builder.values[name] = fusion.lower(builder)
        elif isinstance(node.component, Component):
            reader = builder.wiring.sole_reader(node)
            if reader and reader.kind == "output" and objective.absorbs(node.component):
                outputs[reader.name] = Output(_unshared_input(builder, node), absorbed=True)
            else:
                builder.values[name] = node.component.lower_to_steps(node, builder)
        elif node.kind == "input":
            builder.values[name] = _feed(builder, node, fed[name])
        elif name not in outputs:
            outputs[name] = Output(_unshared_input(builder, node))
    return outputs


def _lower_loop(builder: Builder, loop: Loop) -> None:
    """Add a member for each node of the loop, and then the step that runs their turns."""
    nodes = [builder.wiring.nodes[name] for name in loop.names]
    # Members read each other, so all their values must exist before any is lowered.
    builder.values |= {node.name: builder.output(node) for node in nodes}
    members = []
    for node in nodes:
        assert isinstance(node.component, Component)
        member = node.component.lower_to_member(node, builder, loop)
        builder.add(member)
        members.append(member)
    builder.add(Recurrence(members, loop, builder))


def _unshared_input(builder: Builder, node: TimedNode) -> Value:
    """Return the node's input as a value that no other node reads.

    An objective overwrites its derivative, so no other node may add to that.
    """
    return builder.input(node, copy=builder.wiring.is_shared(node.terms[0]))


def _feed(builder: Builder, node: TimedNode, fed: Value) -> Value:
    """Return an input node's value, copying `fed` if its times or its type differ from those wanted.

    A single fed row, such as an i-vector, holds for all times.
    """
    if np.array_equal(node.times, fed.times) and fed.data.dtype == builder.arena.ops.activation_dtype:
        return fed
    times = node.times if len(fed.times) > 1 else np.repeat(fed.times, len(node.times))
    term = Term(np.arange(len(times)), times, fed.name, fed.dim)
    return builder.add(Gather(builder.output(node), [(term, fed)]))
