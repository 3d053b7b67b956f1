"""The chain objective: the log-probability of the numerator graph, less that of the denominator graph."""

import numpy as np

from components.backends.reference import Backend
from components.objectives.base import Objective, Scorer
from components.objectives.chain.denominator import Denominator
from components.objectives.chain.numerator import FRAME, PDF, Numerators
from components.objectives.chain.reference import ReferenceScorer, numerator_pass
from components.objectives.chain.scorer import Coefficients, DeviceNumerators
from components.objectives.cross_entropy import Labels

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
        if ops.name == "cpu":
            from components.objectives.chain.cpu import CpuScorer

            return CpuScorer(
                ops, self.graph, self.coefficients, DeviceNumerators(ops, frames, batch, capacity)
            )
        if ops.name in ("cuda-graphs", "cuda-tuned"):
            from components.objectives.chain.cuda import CudaScorer

            return CudaScorer(
                ops, self.graph, self.coefficients, DeviceNumerators(ops, frames, batch, capacity)
            )
        return ReferenceScorer(ops, self.graph, self.coefficients)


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
