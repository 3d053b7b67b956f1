"""The pieces that a network is lowered to. Each makes one value, and records its own two passes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from components.backends.arguments import Array, Bypass
from components.graph.descriptor import Term
from components.graph.site import Site, rows
from components.graph.value import Accumulator, Value, time_map
from components.layers.base import Component
from components.layers.batch_norm import BatchNorm
from components.layers.general_dropout import GeneralDropout
from components.layers.nonlinear import Relu


class Step(ABC):
    def __init__(self, output: Value, inputs: Sequence[Value], sites: Sequence[Site] = ()) -> None:
        self.output, self.inputs, self.sites = output, inputs, sites
        self.arena, self.ops = output.arena, output.arena.ops
        output.needs_derivative = any(value.needs_derivative for value in inputs) or any(
            site.gradient is not None for site in sites
        )

    @abstractmethod
    def forward(self) -> None: ...

    @abstractmethod
    def backward(self, dy: Array) -> None:
        """Called only if the output needs a derivative."""

    def release(self) -> None:
        self.output.release()
        for site in self.sites:
            site.release()


class Gather(Step):
    """A descriptor that is more than a view: a sum of scaled and shifted column ranges."""

    def __init__(self, output: Value, terms: Sequence[tuple[Term, Value | None]]) -> None:
        super().__init__(output, [source for _, source in terms if source])
        self.terms = terms

    def forward(self) -> None:
        total = Accumulator(self.arena, self.output.data)
        for term, source in self.terms:
            if source:
                data = source.data[:, :, term.source_column : term.source_column + term.dim]
                positions = source.positions(term.times)
            else:
                data, positions = self._ones(term.dim), np.zeros_like(term.positions)
            columns = slice(term.column, term.column + term.dim)
            accumulate = total.claim(term.positions, columns)
            times = time_map(self.arena, term.positions, positions)
            self.ops.copy_times(total.data[:, :, columns], data, times, term.scale, accumulate)
        total.finish()

    def _ones(self, dim: int) -> Array:
        batch = self.output.shape[1]
        return self.arena.constant(np.ones(batch * dim), self.ops.activation_dtype).reshape(1, batch, dim)

    def backward(self, dy: Array) -> None:
        for term, source in self.terms:
            if source and source.needs_derivative:
                positions = source.positions(term.times)
                columns = slice(term.source_column, term.source_column + term.dim)
                accumulate = source.derivative.claim(positions, columns)
                self.ops.copy_times(
                    source.derivative.data[:, :, columns],
                    dy[:, :, term.column : term.column + term.dim],
                    time_map(self.arena, positions, term.positions),
                    term.scale,
                    accumulate,
                )


class FrameWise(Step):
    """Maps a value to another at the same times. Subclasses overwrite the input's derivative."""

    def backward(self, dy: Array) -> None:
        source = self.inputs[0]
        if source.needs_derivative and not source.derivative.claim():
            self.differentiate(dy, source.derivative.data)
            return
        dx = self.arena.take(source.shape)
        self.differentiate(dy, dx)
        if source.needs_derivative:
            self.ops.scaled_copy(rows(source.derivative.data), rows(dx), accumulate=True)
        self.arena.release(dx)

    @abstractmethod
    def differentiate(self, dy: Array, dx: Array) -> None: ...


class Apply(FrameWise):
    def __init__(self, output: Value, source: Value, component: Component, site: Site) -> None:
        super().__init__(output, [source], [site])
        self.component = component

    def forward(self) -> None:
        self.component.forward(self.sites[0], self.inputs[0].data, self.output.data)

    def differentiate(self, dy: Array, dx: Array) -> None:
        self.component.backward(self.sites[0], self.inputs[0].data, self.output.data, dy, dx)


@dataclass
class Block:
    """The components that one fused normalisation stands for."""

    norm: tuple[BatchNorm, Site]
    relu: tuple[Relu, Site] | None = None
    dropout: tuple[GeneralDropout, Site] | None = None
    bypass: tuple[Term, Value] | None = None


class Normalize(FrameWise):
    """ReLU, batch-norm, dropout and a bypass in two passes over memory, with nothing stored between them."""

    def __init__(self, output: Value, source: Value, block: Block) -> None:
        sites = [pair[1] for pair in (block.norm, block.relu, block.dropout) if pair]
        super().__init__(output, [source, *(block.bypass[1:] if block.bypass else ())], sites)
        self.block = block

    def forward(self) -> None:
        block = self.block
        self._norm = block.norm[0].normalization(block.norm[1])
        if block.relu:
            self._norm = replace(self._norm, relu=block.relu[0].activation(block.relu[1]))
        if block.dropout:
            self._norm = replace(
                self._norm, mask=block.dropout[0].mask(block.dropout[1], self.output.shape[1])
            )
        bypass = None
        if block.bypass:
            term, source = block.bypass
            bypass = Bypass(source.data, self.arena.constant(source.positions(term.times)), term.scale)
        self.ops.normalize_forward(replace(self._norm, bypass=bypass), self.inputs[0].data, self.output.data)

    def differentiate(self, dy: Array, dx: Array) -> None:
        bypass = None
        if self.block.bypass and self.block.bypass[1].needs_derivative:
            term, source = self.block.bypass
            positions = source.positions(term.times)
            accumulate = source.derivative.claim(positions)
            bypass = Bypass(source.derivative.data, self.arena.constant(positions), term.scale, accumulate)
        self.ops.normalize_backward(replace(self._norm, bypass=bypass), self.inputs[0].data, dy, dx)
