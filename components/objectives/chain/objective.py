"""The chain objective: the log-probability of the numerator graph, less that of the denominator graph."""

from collections.abc import Mapping

import numpy as np

from components.backends.arena import Arena
from components.backends.chain_arguments import (
    FRAME,
    PDF,
    ChainProblem,
    Coefficients,
    Denominator,
    Numerators,
)
from components.backends.chain_reference import numerator_pass
from components.backends.reference import Backend
from components.matrix.arrays import Array
from components.objectives.base import Head, Objective, Scorer
from components.objectives.cross_entropy import Labels
from storage.errors import require

_USUAL_ARCS_A_FRAME = 32


class Chain(Objective):
    """Its supervision is `Numerators`. "objective" is that of `output` alone, and "xent" is not scaled."""

    totals = ("weight", "objective", "xent", "l2")

    def __init__(self, graph: Denominator, coefficients: Coefficients) -> None:
        self.graph, self.coefficients = graph, coefficients
        self.outputs = ("output", "output-xent") if coefficients.xent_regularize else ("output",)

    def capacity(self, supervision: Numerators) -> int:
        """Room for the arcs. Each new value costs a plan, so it grows in long steps."""
        room = _USUAL_ARCS_A_FRAME * supervision.derivative_weights.size
        while room < len(supervision.arcs):
            room *= 4
        return room

    def scorer(self, ops: Backend, frames: int, batch: int, capacity: int) -> Scorer:
        return _Scorer(ops, self, Numerators.allocate(ops, frames, batch, capacity))


class _Scorer(Scorer):
    def __init__(self, ops: Backend, objective: Chain, buffers: Numerators) -> None:
        self.ops, self.objective, self.buffers = ops, objective, buffers

    def feed(self, supervision: Numerators) -> None:
        supervision.upload(self.ops, self.buffers)

    def record(self, arena: Arena, heads: Mapping[str, Head], totals: Array) -> None:
        graph, coefficients = self.objective.graph, self.objective.coefficients
        for name, head in heads.items():
            dim, pdfs = head.value.shape[2], graph.pdf_count
            require(dim == pdfs, f"the network's {name} has {dim} pdfs, and the supervision {pdfs}")
        output, xent = heads["output"], heads.get("output-xent")
        arrays = output.value, output.derivative, xent and xent.value, xent and xent.derivative
        self.ops.chain(ChainProblem(graph, coefficients, self.buffers, *arrays), totals, arena)


def frame_posteriors(numerators: Numerators) -> Labels:
    """The weight of each pdf at each frame, by the numerator graphs alone."""
    frames, batch = numerators.derivative_weights.shape
    sequences, pdfs = numerators.sequence_of_arc(), numerators.arcs[:, PDF]
    _, posteriors = numerator_pass(np, numerators, np.zeros(len(pdfs)))
    span = int(pdfs.max(initial=0)) + 1
    pairs, owners = np.unique(
        (numerators.arcs[:, FRAME] * batch + sequences) * span + pdfs, return_inverse=True
    )
    sums = np.bincount(owners, posteriors * numerators.weights[sequences])
    order = np.lexsort((-sums, pairs // span))
    rows = pairs[order] // span
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    shape = frames * batch, ranks.max(initial=0) + 1
    ids, weights = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    ids[rows, ranks], weights[rows, ranks] = pairs[order] % span, sums[order]
    return Labels(ids.reshape(frames, batch, -1), weights.reshape(frames, batch, -1))
