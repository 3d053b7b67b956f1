"""The planner's second pass: which nodes are lowered together. Components propose, and this chooses."""

from components.layers.base.component import Component
from components.steps.builder import Fusion
from components.steps.wiring import TimedNode, Wiring


def choose_fusions(wiring: Wiring) -> list[Fusion]:
    """For each node in turn, its best proposal that overlaps none already chosen."""
    chosen: list[Fusion] = []
    taken: set[TimedNode] = {wiring.nodes[name] for name in wiring.loop_of}
    for node in wiring.nodes.values():
        proposals = node.component.fusions(node, wiring) if isinstance(node.component, Component) else ()
        if fusion := next((each for each in proposals if taken.isdisjoint(each.nodes)), None):
            chosen.append(fusion)
            taken.update(fusion.nodes)
    return chosen
