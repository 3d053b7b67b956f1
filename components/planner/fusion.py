"""The planner's second pass: which nodes are lowered together. Components propose, and this chooses."""

from components.layers.base.component import Component
from components.steps.builder import Fusion
from components.steps.wiring import TimedNode, Wiring


def choose_fusions(wiring: Wiring) -> list[Fusion]:
    """Choose for each node in turn its first proposal that overlaps no loop and no earlier choice."""
    chosen: list[Fusion] = []
    taken: set[TimedNode] = {wiring.nodes[name] for name in wiring.loop_of}
    for node in wiring.nodes.values():
        if not isinstance(node.component, Component):
            continue
        for fusion in node.component.fusions(node, wiring):
            if taken.isdisjoint(fusion.nodes):
                chosen.append(fusion)
                taken.update(fusion.nodes)
                break
    return chosen
