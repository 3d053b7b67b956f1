"""The chain objective on the CPU. Threads take whole blocks of sequences, so any number gives one result."""

from dataclasses import astuple
from functools import partial

import numpy as np

from components.backends.algebra import Algebra
from components.backends.arguments import Workspace
from components.backends.chain_arguments import ChainProblem, Denominator
from components.backends.cpu.chain import kernels
from components.backends.cpu.chain.lanes import LANES
from components.backends.cpu.team import Team
from components.matrix.arrays import Array

_ABSENT = np.zeros((0, 0, 0), np.float32)


def _layout(graph: Denominator) -> tuple[Array, ...]:
    """The arcs in bundles that share a target and a pdf, which are then looked up once for the bundle.

    A row of bundles is: the end of its arcs, its target, its pdf. Bundles of one size lie together, so that
    the processor foresees where each ends.
    """
    _, owners, sizes = np.unique(
        graph.targets.astype(np.int64) * graph.pdf_count + graph.pdfs, return_inverse=True, return_counts=True
    )
    order = np.lexsort((graph.sources, owners, sizes[owners]))
    targets, pdfs = graph.targets[order], graph.pdfs[order]
    last = np.flatnonzero(np.append(np.diff(owners[order]) != 0, True))
    bundles = np.stack([last + 1, targets[last], pdfs[last]], axis=1).astype(np.uint32)
    initial, probabilities = graph.initial.astype(np.float32), graph.probabilities[order].astype(np.float32)
    return initial, bundles, graph.sources[order].astype(np.uint32), probabilities


def record_chain(ops: Algebra, team: Team, problem: ChainProblem, totals: Array, arena: Workspace) -> None:
    fed, (frames, batch, pdfs), states = problem.numerators, problem.output.shape, len(problem.graph.initial)
    heads = tuple(_ABSENT if array is None else array for array in problem.arrays)
    common = (
        problem.graph.arranged(_layout),
        fed.arrays,
        tuple(map(float, astuple(problem.coefficients))),
        heads,
    )
    scores, log_sums = arena.take((batch, 4), np.float64), arena.take((2, fed.max_states), np.float64)
    blocks, shares, taken = np.arange(0, batch, LANES), [], [scores, log_sums]
    for own in np.array_split(blocks, min(team.threads, len(blocks))):
        shapes = (frames + 1, states), (frames + 1,), (pdfs,), (pdfs,), (states,), (states,)
        work, scales = tuple(arena.take((*shape, LANES)) for shape in shapes), arena.take((frames,))
        shares.append(partial(kernels.score_blocks, own, *common, work, scales, log_sums, scores))
        taken += [*work, scales]
    ops.emit(team.run, shares)
    l2 = float(problem.coefficients.output_l2)
    ops.emit(kernels.add_totals, scores, fed.lengths, fed.weights, l2, totals, heads)
    for buffer in taken:
        arena.release(buffer)
