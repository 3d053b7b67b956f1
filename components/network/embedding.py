"""Networks that give one vector for a whole utterance, such as x-vectors."""

from dataclasses import dataclass

import numpy as np

from components.layers.base.component import Component
from components.layers.base.product import Product
from components.layers.nonlinear import LogSoftmax, Softmax
from components.layers.statistics import Pooling
from components.network.descriptor import node as descriptor_of
from components.network.network import Network, Node
from storage.errors import require

# A pooling window that begins at frame 0 and is at least this long is taken to cover a whole utterance.
# Any other window belongs to a network that has an output for each frame.
_MIN_UTTERANCE_WINDOW = 100


def _is_utterance_pooling(component: Component | None) -> bool:
    return isinstance(component, Pooling) and component.left == 0 and component.right >= _MIN_UTTERANCE_WINDOW


def _nodes_from_pooling(network: Network, output: str) -> list[Node]:
    """Return the nodes from the utterance's pooling to `output`, in order.

    The list is empty if there is no such pooling, or if the input can reach the output around it.
    """
    visited: set[str] = set()
    pending = [output]
    has_pooling = False
    while pending:
        name = pending.pop()
        if name == "input":
            return []
        if name in visited:
            continue
        visited.add(name)
        node = network.nodes[name]
        if _is_utterance_pooling(network.component_of(node)):
            has_pooling = True
        elif node.input:
            pending.extend(node.input.nodes())
    if not has_pooling:
        return []
    return [node for node in network.order if node.name in visited]


def pools_utterances(network: Network, output: str = "output") -> bool:
    """Return whether `output` exists and sees the input only through statistics of a whole utterance."""
    return output in network.outputs and bool(_nodes_from_pooling(network, output))


def _default_embedding_node(network: Network, nodes: list[Node]) -> str:
    """Return the first affine layer among `nodes` if they end in a classifier, and otherwise the output."""
    if any(isinstance(network.component_of(node), Softmax | LogSoftmax) for node in nodes):
        for node in nodes:
            if isinstance(network.component_of(node), Product):
                return node.name
    return "output"


def embedder(network: Network, name: str | None = None) -> Network:
    """Return a copy of a speaker model whose output is the node `name`.

    By default that is the first affine layer after the pooling, or the output if there is no softmax.
    """
    require(
        pools_utterances(network),
        "this is not a speaker model: its output does not come from statistics that pool a whole utterance",
    )
    nodes = _nodes_from_pooling(network, "output")
    if name is None:
        name = _default_embedding_node(network, nodes)
    names = [node.name for node in nodes]
    require(name in names, f"{name[:80]} is not a node after the pooling; those are {', '.join(names)}")
    source = network.nodes[name].input if name == "output" else descriptor_of(name)
    return network.up_to([Node(kind="output", name="output", input=source)])


@dataclass(frozen=True)
class PoolingLengths:
    """How many frames of input a speaker model can pool into one embedding."""

    shortest: int
    longest: int
    context: tuple[int, int]  # the network's left and right context, which every minibatch has

    @classmethod
    def of(cls, network: Network) -> "PoolingLengths":
        """Measure a network for which `pools_utterances` is true."""
        needed = network.wanted({"output": np.zeros(1, int)}, optional=False)["input"]
        needed_frames = int(needed[-1] - needed[0]) + 1
        alignment = network.modulus - 1  # the first frame that is pooled may lie this much further in
        components = [network.component_of(node) for node in _nodes_from_pooling(network, "output")]
        longest = min(component.right for component in components if isinstance(component, Pooling))
        return cls(shortest=needed_frames + alignment, longest=longest, context=network.context())

    def extra_context(self, frames: int) -> tuple[int, int]:
        """Return the extra left and right context that gives a minibatch with one output `frames` inputs."""
        return 0, frames - sum(self.context) - 1
