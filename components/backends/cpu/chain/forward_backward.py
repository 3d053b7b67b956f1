"""The chain objective on the CPU. Threads take whole blocks of sequences, so any number gives one result."""

from dataclasses import astuple
from functools import partial
from typing import Any

import numpy as np

from components.backends.algebra import Algebra
from components.backends.arguments import Workspace
from components.backends.chain_arguments import ChainProblem
from components.backends.cpu.chain import kernels
from components.backends.cpu.chain.denominator import lay_out
from components.backends.cpu.chain.lanes import LANES
from components.backends.cpu.team import Team
from components.backends.cpu.values import for_kernel
from components.matrix.arrays import Array
from components.rounding import round_up


def record_chain(ops: Algebra, team: Team, problem: ChainProblem, totals: Array, arena: Workspace) -> None:
    """Record the chain objective, with the blocks of `LANES` sequences shared among the threads."""
    taken = []

    def take(*shape: int, dtype: Any = np.float32) -> Array:
        taken.append(arena.take(shape, dtype))
        return taken[-1]

    fed = problem.numerators
    frames, batch, pdfs = problem.output.shape
    pdfs = round_up(pdfs, LANES)
    states = len(problem.graph.initial)
    absent = np.zeros((0, 0, 0), problem.output.dtype)
    heads = tuple(for_kernel(absent if array is None else array) for array in problem.arrays)
    coefficients = tuple(map(float, astuple(problem.coefficients)))
    common = problem.graph.arranged(lay_out), fed.arrays, coefficients, heads
    scores = take(batch, 4, dtype=np.float64)
    numerator_work = (
        take(len(fed.arcs)),  # posteriors
        take(len(fed.arcs), dtype=np.float64),  # terms
        take(fed.max_states, dtype=np.float64),  # log_sums
        take(fed.max_states),  # sums
        take(fed.max_states, dtype=np.float64),  # visits
    )
    blocks = np.arange(0, batch, LANES)
    shares = []
    for thread_blocks in np.array_split(blocks, min(team.threads, len(blocks))):
        buffers = kernels.Buffers(
            alphas=take(frames + 1, states, LANES),
            masses=take(frames + 1, LANES),
            betas=take(2, states, LANES),
            extra=take(1, LANES),
            x=take(pdfs, LANES),
            occupancy=take(pdfs, LANES),
            rows=take(LANES, pdfs),
        )
        shares.append(partial(kernels.score_blocks, thread_blocks, *common, buffers, numerator_work, scores))
    ops.emit(team.run, shares)
    l2 = float(problem.coefficients.output_l2)
    ops.emit(kernels.add_totals, scores, fed.lengths, fed.weights, l2, totals, heads)
    for buffer in taken:
        arena.release(buffer)
