"""The chain objective on a GPU: launches alone, so a CUDA graph can hold it and the host never waits."""

from dataclasses import astuple
from typing import Any

import numpy as np

from components.backends.arguments import Workspace
from components.backends.chain_arguments import ChainProblem, Denominator
from components.backends.cuda.launcher import Launcher
from components.backends.cuda.source import KERNELS
from components.matrix.arrays import Array
from components.rounding import ceil_div

_TILE = 32
_BLOCK = _TILE, 16  # the second is ROWS in the source
_BLOCKS_A_MULTIPROCESSOR = 2  # as in the source's launch bounds
_THREADS = (128,)


def _lists(graph: Denominator, owners: Array, count: int, first: Array, second: Array) -> tuple[Array, Array]:
    """Where each owner's list starts, and all the lists, as the source's struct Link."""
    order = np.lexsort((first, owners))
    floats = (
        a.astype(np.float32).view(np.int32) for a in (graph.probabilities, graph.initial[graph.sources])
    )
    return np.searchsorted(owners[order], np.arange(count + 1)), np.stack([first, second, *floats], 1)[order]


def _layout(graph: Denominator) -> tuple[tuple[Array, Array], ...]:
    states = len(graph.initial)
    return (
        _lists(graph, graph.targets, states, graph.sources, graph.pdfs),
        _lists(graph, graph.sources, states, graph.targets, graph.pdfs),
        _lists(graph, graph.pdfs, graph.pdf_count, graph.sources, graph.targets),
    )


def record_chain(ops: Launcher, problem: ChainProblem, totals: Array, arena: Workspace) -> None:
    graph, fed, launch = problem.graph, problem.numerators, ops.kernels(KERNELS / "chain.cu").launch
    y, dy, z, dz = problem.arrays
    (frames, batch, pdfs), states = y.shape, len(graph.initial)
    leak, _, l2, _ = coefficients = astuple(problem.coefficients)
    by_target, by_source, by_pdf = (tuple(map(arena.constant, pair)) for pair in graph.arranged(_layout))
    initial, taken = arena.constant(graph.initial, np.float32), []

    def take(*shape: int, dtype: Any = np.float32) -> Array:
        taken.append(arena.take(shape, dtype))
        return taken[-1]

    columns = ceil_div(batch, _TILE)
    resident = _BLOCKS_A_MULTIPROCESSOR * ops.device.multiprocessors
    sweep = columns, max(min(resident // columns, ceil_div(states, _BLOCK[1])), 1)
    tiles = ceil_div(pdfs, _TILE), columns, frames
    x, squares, parts = take(frames, pdfs, batch), take(frames, batch), take(2, sweep[1], batch)
    alphas, masses, betas, restarts = take(frames + 1, states, batch), take(frames + 1, batch), None, None
    launch("exponentiate", tiles, _BLOCK, y, fed.lengths, batch, pdfs, x)
    launch("row_squares", (frames * batch,), _THREADS, y, pdfs, squares)
    common = frames, batch, states, pdfs, leak, initial
    for time in range(frames + 2):
        launch("denominator_forward", sweep, _BLOCK, time, *common, *by_target, x, alphas, parts, masses)
    if dy is not None:
        betas, restarts = take(*alphas.shape), take(*masses.shape)
        rest = *by_source, x, fed.lengths, masses, betas, parts, restarts
        for time in range(frames, -2, -1):
            launch("denominator_backward", sweep, _BLOCK, time, *common, *rest)

    sizes = len(fed.arcs), fed.max_states, fed.max_states, 2 * batch
    posteriors, *log_sums, results = (take(size, dtype=np.float64) for size in sizes)
    graphs = frames, batch, pdfs, fed.arcs, fed.costs, fed.first_arcs, fed.lengths
    launch("numerator", (batch,), _THREADS, *graphs, y, z, posteriors, *log_sums, results)
    sums, spoiler = (fed.lengths, fed.weights, results, masses, restarts, squares), take(1)
    launch("add_totals", (1,), _THREADS, batch, leak, l2, *sums, totals, spoiler)
    if dy is not None or dz is not None:
        denominator = batch, states, pdfs, *coefficients, *by_pdf, x, alphas, betas, masses, restarts
        numerator = fed.arcs, posteriors, fed.first_arcs, fed.lengths, fed.weights, fed.derivative_weights
        launch("derivatives", tiles, _BLOCK, *denominator, *numerator, spoiler, y, dy, dz)
    for buffer in taken:
        arena.release(buffer)
