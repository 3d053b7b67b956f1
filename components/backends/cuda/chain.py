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
_NUMERATOR_THREADS = (512,)


def _links(first: Array, second: Array, probabilities: Array, initial: Array) -> Array:
    """As the source's struct Link."""
    floats = (each.astype(np.float32).view(np.int32) for each in (probabilities, initial))
    return np.stack([first, second, *floats], 1)


def _tasks(owners: Array, states: int, first_bundles: Array | int = 0) -> Array:
    """The source's struct Task for each state, given the arcs' sorted owners. The busiest come first."""
    edges = np.searchsorted(owners, np.arange(states + 1))
    tasks = np.stack(np.broadcast_arrays(np.arange(states), edges[:-1], edges[1:], first_bundles), 1)
    return tasks[np.argsort(-np.diff(edges), kind="stable")]


def _layout(graph: Denominator) -> tuple[tuple[Array, Array], ...]:
    """The lists by target, by source and by pdf. A bundle is the arcs that share a target and a pdf."""
    states, order = len(graph.initial), np.lexsort((graph.sources, graph.pdfs, graph.targets))
    sources, targets, pdfs, probabilities = (
        each[order] for each in (graph.sources, graph.targets, graph.pdfs, graph.probabilities)
    )
    closes = np.append((np.diff(targets) != 0) | (np.diff(pdfs) != 0), True)
    arriving = _links(sources, np.where(closes, pdfs, -1), probabilities, graph.initial[sources])
    by_source, by_pdf = np.argsort(sources, kind="stable"), np.argsort(pdfs[closes], kind="stable")
    return (
        (_tasks(targets, states, np.searchsorted(targets[closes], np.arange(states))), arriving),
        (_tasks(sources[by_source], states), _links(targets, pdfs, probabilities, 0 * sources)[by_source]),
        (
            np.searchsorted(pdfs[closes][by_pdf], np.arange(graph.pdf_count + 1)),
            np.stack([by_pdf, targets[closes][by_pdf]], 1),
        ),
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
    alphas, masses, betas, restarts = take(2, states, batch), take(frames + 1, batch), None, None
    bundles = len(by_pdf[1])
    flows = None if dy is None else take(frames, bundles, batch)
    launch("exponentiate", tiles, _BLOCK, y, fed.lengths, batch, pdfs, x)
    launch("row_squares", (frames * batch,), _THREADS, y, pdfs, squares)
    common = frames, batch, states, pdfs, leak, initial
    for time in range(frames + 2):
        rest: tuple = *by_target, x, alphas[1 - time % 2], alphas[time % 2], bundles, flows, parts, masses
        launch("denominator_forward", sweep, _BLOCK, time, *common, *rest)
    if dy is not None:
        betas, restarts = take(frames + 1, states, batch), take(*masses.shape)
        for time in range(frames, -2, -1):
            later, own = betas[min(time + 1, frames)], betas[max(time, 0)]
            rest = *by_source, x, fed.lengths, masses, later, own, parts, restarts
            launch("denominator_backward", sweep, _BLOCK, time, *common, *rest)

    posteriors = take(len(fed.arcs), dtype=np.float64)
    log_sums = take(2, fed.max_states, 2, dtype=np.int64)  # alpha and beta, as the source's struct LogSum
    results = take(2 * batch, dtype=np.float64)
    graphs = frames, batch, pdfs, fed.arcs, fed.costs, fed.first_arcs, fed.lengths
    launch("numerator", (batch,), _NUMERATOR_THREADS, *graphs, y, z, posteriors, *log_sums, results)
    sums, spoiler = (fed.lengths, fed.weights, results, masses, restarts, squares), take(1)
    launch("add_totals", (1,), _THREADS, batch, leak, l2, *sums, totals, spoiler)
    if dy is not None or dz is not None:
        denominator = batch, states, pdfs, *coefficients, *by_pdf, bundles, flows, betas, masses, restarts
        numerator = fed.arcs, posteriors, fed.first_arcs, fed.lengths, fed.weights, fed.derivative_weights
        launch("derivatives", tiles, _BLOCK, *denominator, *numerator, spoiler, y, dy, dz)
    for buffer in taken:
        arena.release(buffer)
