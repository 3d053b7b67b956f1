"""What the implementations of the chain objective share."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from components.backends.reference import Array, Backend
from components.graph.arena import Arena
from components.layers.base import require
from components.objectives.base import Head, Scorer
from components.objectives.chain.denominator import Denominator
from components.objectives.chain.numerator import Numerators

OUTPUT_LIMIT = 30.0  # the denominator clamps outputs to this, and the excess is penalised


@dataclass(frozen=True)
class Coefficients:
    leaky_hmm: float = 0.1
    xent_regularize: float = 0.1  # 0 leaves output-xent out, so the network need not have one
    output_l2: float = 0.0
    out_of_range: float = 0.01  # Kaldi applies twice this, on a random half of the minibatches


class ChainScorer(Scorer):
    """A minibatch with a score that is not finite adds nothing to the totals, and gets NaN derivatives."""

    def __init__(self, ops: Backend, graph: Denominator, coefficients: Coefficients) -> None:
        self.ops, self.graph, self.coefficients = ops, graph, coefficients

    def record(self, arena: Arena, heads: Mapping[str, Head], totals: Array) -> None:
        for name, head in heads.items():
            dim, pdfs = head.value.shape[2], self.graph.pdf_count
            require(dim == pdfs, f"the network's {name} has {dim} pdfs, and the supervision {pdfs}")
        self.record_heads(arena, heads["output"], heads.get("output-xent"), totals)

    @abstractmethod
    def record_heads(self, arena: Arena, output: Head, xent: Head | None, totals: Array) -> None: ...


class DeviceNumerators:
    """Fixed buffers that hold one minibatch's `Numerators` after another, with room for `capacity` arcs."""

    def __init__(self, ops: Backend, frames: int, batch: int, capacity: int) -> None:
        self.ops = ops
        self.arcs, self.costs = ops.empty((capacity, 4), np.int32), ops.empty((capacity,), np.float32)
        self.first_arcs, self.lengths = (
            ops.empty((batch, frames + 1), np.int32),
            ops.empty((batch,), np.int32),
        )
        self.weights = ops.empty((batch,), np.float32)
        self.derivative_weights = ops.empty((frames, batch), np.float32)
        self.max_states = capacity + batch

    def feed(self, numerators: Numerators) -> None:
        for name, host in vars(numerators).items():
            if len(host):
                self.ops.upload(getattr(self, name)[: len(host)], host)


class CompiledScorer(ChainScorer):
    """A scorer whose kernels read the supervision from fixed buffers."""

    def __init__(
        self, ops: Backend, graph: Denominator, coefficients: Coefficients, fed: DeviceNumerators
    ) -> None:
        super().__init__(ops, graph, coefficients)
        self.fed = fed

    def feed(self, supervision: Numerators) -> None:
        self.fed.feed(supervision)
