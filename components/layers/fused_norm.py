"""ReLU, batch-norm, dropout and a bypass in two passes over memory, with nothing stored between them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from components.backends.arguments import Bypass, Normalization
from components.layers.general_dropout import GeneralDropout
from components.layers.no_op import NoOp
from components.layers.nonlinear import Relu
from components.matrix.arrays import Array
from components.steps.builder import Builder, Fusion
from components.steps.call import LayerCall
from components.steps.step import FrameWise
from components.steps.term import Term
from components.steps.value import Value
from components.steps.wiring import TimedNode, Wiring


@dataclass(frozen=True)
class _Block:
    """The nodes that one fused step stands for."""

    norm: TimedNode
    normalization: Callable[[LayerCall], Normalization]
    relu: tuple[TimedNode, Relu] | None = None
    dropout: tuple[TimedNode, GeneralDropout] | None = None
    bypass: tuple[TimedNode, Term] | None = None  # the sum, and its other term

    @property
    def nodes(self) -> list[TimedNode]:
        """The nodes, in the order in which they are computed."""
        nodes = [self.norm]
        if self.relu:
            nodes.insert(0, self.relu[0])
        if self.dropout:
            nodes.append(self.dropout[0])
        if self.bypass:
            nodes.append(self.bypass[0])
        return nodes

    def lower(self, builder: Builder) -> Value:
        return builder.add(FusedNormalization(self, builder))


def fuse_around(
    norm: TimedNode, normalization: Callable[[LayerCall], Normalization], wiring: Wiring
) -> Iterator[Fusion]:
    """Yield the fusions of [ReLU,] batch-norm [, dropout] [, sum with a bypass], the longest first.

    The form without the sum is always offered too, since another block may have taken the sum.
    """
    block = _Block(norm, normalization)
    before = wiring.sole_source(norm)
    after = wiring.sole_reader(norm)
    if before and isinstance(before.component, Relu):
        block = replace(block, relu=(before, before.component))
    if after and isinstance(after.component, GeneralDropout) and after.component.fusable:
        block = replace(block, dropout=(after, after.component))
    if bypass := _bypass(block, wiring):
        summed = replace(block, bypass=bypass)
        yield Fusion(summed.nodes, summed.lower)
    yield Fusion(block.nodes, block.lower)


def _bypass(block: _Block, wiring: Wiring) -> tuple[TimedNode, Term] | None:
    """Return the node that adds a bypass to the block, and the bypass's term, if they can be fused."""
    first = block.nodes[0]
    last = block.nodes[-1]
    total = wiring.sole_reader(last, terms=2)
    if not total or not isinstance(total.component, NoOp) or not total.component.is_plain:
        return None
    (term,) = (term for term in total.terms if term.node != last.name)
    # The fused backward pass writes the input's and the bypass's derivatives at once: they must differ.
    apart = all(term.node != other.node for other in first.terms)
    distinct = len(np.unique(term.times)) == len(term.times)
    if wiring.is_whole(term, total) and term.dim == total.dim and distinct and apart:
        return total, term
    return None


class FusedNormalization(FrameWise):
    """The step that computes a whole block with one operation in each pass."""

    def __init__(self, block: _Block, builder: Builder) -> None:
        parts = block.nodes[:-1] if block.bypass else block.nodes
        self.block = block
        self.call_of = {node: builder.call(node) for node in parts}
        self.bypass: tuple[Term, Value] | None = None
        if block.bypass:
            _, term = block.bypass
            self.bypass = term, builder.source(term)
        inputs = [builder.input(block.nodes[0])]
        if self.bypass:
            inputs.append(self.bypass[1])
        super().__init__(builder.output(block.nodes[-1]), inputs, list(self.call_of.values()))
        self.norm: Normalization | None = None  # the forward pass leaves it for the backward one

    def forward(self) -> None:
        norm = self.block.normalization(self.call_of[self.block.norm])
        if self.block.relu:
            node, relu = self.block.relu
            norm = replace(norm, relu=relu.activation(self.call_of[node]))
        if self.block.dropout:
            node, dropout = self.block.dropout
            norm = replace(norm, mask=dropout.mask(self.call_of[node], self.output.shape[1]))
        self.norm = norm
        bypass = None
        if self.bypass:
            term, source = self.bypass
            bypass = Bypass(source.data, self.arena.constant(source.positions(term.times)), term.scale)
        self._normalize(replace(norm, bypass=bypass, energy=self.output.tally.take()))
        self.repeat = partial(self._normalize, replace(norm, bypass=bypass, repeated=True))

    def _normalize(self, norm: Normalization) -> None:
        self.ops.normalize_forward(norm, self.inputs[0].data, self.output.data)

    def backward(self, dy: Array) -> None:
        if self.inputs[0].needs_derivative:  # a processor reads a fresh buffer before it writes to it
            self.output.pass_derivative_to(self.inputs[0])
        super().backward(dy)

    def differentiate(self, dy: Array, dx: Array) -> None:
        assert self.norm
        bypass = None
        if self.bypass and self.bypass[1].needs_derivative:
            term, source = self.bypass
            positions = source.positions(term.times)
            accumulate = source.derivative.claim(positions)
            bypass = Bypass(source.derivative.data, self.arena.constant(positions), term.scale, accumulate)
        source = self.inputs[0]
        is_whole = source.needs_derivative and dx is source.derivative.data
        energy = source.derivative_tally.take() if is_whole else None
        self.ops.normalize_backward(replace(self.norm, bypass=bypass, energy=energy), source.data, dy, dx)
