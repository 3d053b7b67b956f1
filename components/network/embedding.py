"""Networks that give one vector for a whole utterance, such as x-vectors."""

from dataclasses import dataclass

import numpy as np

from components.layers.base.product import Product
from components.layers.nonlinear import LogSoftmax, Softmax
from components.layers.statistics import Pooling
from components.network.descriptor import node as descriptor_of
from components.network.network import Network, Node
from storage.errors import require

_WHOLE = 100  # frames from the first; any other window serves a network that has an output for each frame


def _after_pooling(network: Network, output: str) -> list[Node] | None:
    """The nodes from the pooling to the output, in order. None if the input can reach it by another way."""
    found, waiting, pools = set[str](), [output], False
    while waiting:
        if (name := waiting.pop()) == "input":
            return None
        node = network.nodes[name]
        component = network.components.get(node.component)
        if isinstance(component, Pooling) and not component.left and component.right >= _WHOLE:
            pools = True
        elif name not in found:
            waiting += node.input.nodes() if node.input else ()
        found.add(name)
    return [node for node in network.order if node.name in found] if pools else None


def pools_utterances(network: Network, output: str = "output") -> bool:
    return output in network.outputs and _after_pooling(network, output) is not None


def embedder(network: Network, name: str | None = None) -> Network:
    """A copy whose output is the node `name`.

    By default that is the first affine layer after the pooling, or the output if it has no softmax.
    """
    require(
        pools_utterances(network),
        "this is not a speaker model: its output does not come from statistics that pool a whole utterance",
    )
    after = _after_pooling(network, "output") or []
    if name is None:
        components = [(node.name, network.components.get(node.component)) for node in after]
        classifies = any(isinstance(each, Softmax | LogSoftmax) for _, each in components)
        name = next((own for own, each in components if classifies and isinstance(each, Product)), "output")
    names = [node.name for node in after]
    require(name in names, f"{name[:80]} is not a node after the pooling; those are {', '.join(names)}")
    return network.up_to(
        [Node("output", "output", network.nodes[name].input if name == "output" else descriptor_of(name))]
    )


@dataclass(frozen=True)
class Lengths:
    """Of the stretches of input that such a network takes."""

    shortest: int
    longest: int
    context: tuple[int, int]  # which a minibatch with one output has anyway

    @classmethod
    def of(cls, network: Network) -> "Lengths":
        needed = network.wanted({"output": np.zeros(1, int)}, optional=False)["input"]
        pools = [network.components.get(node.component) for node in _after_pooling(network, "output") or ()]
        longest = min(pool.right for pool in pools if isinstance(pool, Pooling))
        period = network.modulus - 1  # the first frame that is pooled may lie so much further in
        return cls(int(needed[-1] - needed[0]) + 1 + period, longest, network.context())

    def extra_context(self, frames: int) -> tuple[int, int]:
        """For a minibatch whose one output pools so many frames."""
        return 0, frames - sum(self.context) - 1
