"""A case like those of `operations`, for the chain objective."""

from collections.abc import Iterator

import numpy as np

from components.backends.arena import Arena
from components.backends.chain_arguments import ChainProblem, Coefficients, Denominator, Numerators
from components.checks.agreement import Bench, Result
from components.objectives.chain.numerator import Trellis, merge_numerators

_WIDTH = 2  # numerator states at each inner frame


def _denominator(rng: np.random.Generator, states: int, pdfs: int) -> Denominator:
    sources = np.repeat(np.arange(states, dtype=np.int32), 4)
    targets = rng.integers(states, size=len(sources), dtype=np.int32)
    labels = rng.integers(pdfs, size=len(sources), dtype=np.int32)
    # Real graphs have busy states, and arcs that share a target and a pdf.
    targets[::3] = 0
    labels[::6] = 0
    initial = rng.dirichlet(np.ones(states))
    probabilities = rng.uniform(0.1, 0.4, len(sources))
    return Denominator(pdfs, initial, sources, targets, labels, probabilities)


def _trellis(rng: np.random.Generator, frames: int, pdfs: int) -> Trellis:
    """Return a random numerator in which every state of one frame leads to every state of the next."""
    firsts = np.cumsum([0, 1, *[_WIDTH] * (frames - 1), 1])
    arcs = [
        (frame, source, target, rng.integers(pdfs))
        for frame in range(frames)
        for source in range(firsts[frame], firsts[frame + 1])
        for target in range(firsts[frame + 1], firsts[frame + 2])
    ]
    return Trellis(np.array(arcs, np.int32), rng.random(len(arcs), np.float32), rng.choice([1.0, 0.5]))


def chain(bench: Bench) -> Iterator[Result]:
    """Check chain on a full sequence, an empty one and short ones, with some outputs out of range."""
    frames, batch, pdfs = bench.shape
    ops = bench.ops
    rng = bench.rng
    lengths = [frames, 0, *rng.integers(1, frames + 1, batch)][:batch]
    trellises = [_trellis(rng, length, pdfs) if length else None for length in lengths]
    numerators = merge_numerators(trellises, frames, rng.choice([1.0, 0.5], (frames, batch)))
    buffers = Numerators.allocate(ops, frames, batch, len(numerators.arcs) + 5)
    numerators.upload(ops, buffers)
    graph = _denominator(rng, states=21, pdfs=pdfs)
    coefficients = Coefficients(leaky_hmm=0.1, xent_regularize=0.2, output_l2=0.003, out_of_range=0.05)
    values = rng.standard_normal(bench.shape) - 40 * (rng.random(bench.shape) < 0.01)
    for trains in (True, False):
        y = bench.activations(values=values)
        dy, z, dz = (bench.activations() for _ in range(3))
        arrays = (y, dy, z, dz) if trains else (y, None, None, None)
        totals = bench.put([1, 2, 3, 4], np.float64)
        ops.chain(ChainProblem(graph, coefficients, buffers, *arrays), totals, Arena(ops))
        yield from map(bench.result, (totals, dy, dz))
