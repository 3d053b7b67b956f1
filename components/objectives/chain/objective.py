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

_USUAL_ARCS_PER_FRAME = 32


class Chain(Objective):
    """Lattice-free MMI on `Numerators`. "objective" is that of `output` alone, and "xent" is not scaled."""

    totals = ("weight", "objective", "xent", "l2")

    def __init__(self, graph: Denominator, coefficients: Coefficients) -> None:
        self.graph = graph
        self.coefficients = coefficients
        self.outputs = ("output", "output-xent") if coefficients.xent_regularize else ("output",)

    def capacity(self, supervision: Numerators) -> int:
        """Return the room to make for the arcs. Each new value costs a plan, so it grows in long steps."""
        room = _USUAL_ARCS_PER_FRAME * supervision.derivative_weights.size
        while room < len(supervision.arcs):
            room *= 4
        return room

    def scorer(self, ops: Backend, frames: int, batch: int, capacity: int) -> Scorer:
        return _Scorer(ops, self, Numerators.allocate(ops, frames, batch, capacity))


class _Scorer(Scorer):
    def __init__(self, ops: Backend, objective: Chain, buffers: Numerators) -> None:
        self.ops = ops
        self.objective = objective
        self.buffers = buffers

    def feed(self, supervision: Numerators) -> None:
        supervision.upload(self.ops, self.buffers)

    def record(self, arena: Arena, heads: Mapping[str, Head], totals: Array) -> None:
        graph = self.objective.graph
        coefficients = self.objective.coefficients
        for name, head in heads.items():
            dim = head.value.shape[2]
            pdfs = graph.pdf_count
            require(dim == pdfs, f"the network's {name} has {dim} pdfs, and the supervision {pdfs}")
        output = heads["output"]
        xent = heads.get("output-xent")
        arrays = output.value, output.derivative, xent and xent.value, xent and xent.derivative
        self.ops.chain(ChainProblem(graph, coefficients, self.buffers, *arrays), totals, arena)


def frame_posteriors(numerators: Numerators) -> Labels:
    """Compute the weight of each pdf at each frame, by the numerator graphs alone."""
    frames, batch = numerators.derivative_weights.shape
    sequences = numerators.sequence_of_arc()
    pdfs = numerators.arcs[:, PDF]
    _, posteriors = numerator_pass(np, numerators, np.zeros(len(pdfs)))
    span = int(pdfs.max(initial=0)) + 1
    pairs, pair_of_arc = np.unique(
        (numerators.arcs[:, FRAME] * batch + sequences) * span + pdfs, return_inverse=True
    )
    sums = np.bincount(pair_of_arc, posteriors * numerators.weights[sequences])
    order = np.lexsort((-sums, pairs // span))
    rows = pairs[order] // span
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    shape = frames * batch, ranks.max(initial=0) + 1
    ids = np.zeros(shape, np.int32)
    weights = np.zeros(shape, np.float32)
    ids[rows, ranks] = pairs[order] % span
    weights[rows, ranks] = sums[order]
    return Labels(ids.reshape(frames, batch, -1), weights.reshape(frames, batch, -1))
