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
_BLOCKS_PER_MULTIPROCESSOR = 2  # as in the source's launch bounds
_THREADS = (128,)
_NUMERATOR_THREADS = (512,)


def _links(first: Array, second: Array, probabilities: Array, initial: Array) -> Array:
    """Return a row for each arc, laid out as the source's struct Link."""
    probability_bits = probabilities.astype(np.float32).view(np.int32)
    initial_bits = initial.astype(np.float32).view(np.int32)
    return np.stack([first, second, probability_bits, initial_bits], 1)


def _tasks(owners: Array, states: int, first_bundles: Array | int = 0) -> Array:
    """Return the source's struct Task for each state, busiest first, given each arc's state in order."""
    edges = np.searchsorted(owners, np.arange(states + 1))
    tasks = np.stack(np.broadcast_arrays(np.arange(states), edges[:-1], edges[1:], first_bundles), 1)
    return tasks[np.argsort(-np.diff(edges), kind="stable")]


def _layout(graph: Denominator) -> tuple[tuple[Array, Array], ...]:
    """Return the arcs listed by target and by source, and the bundles by pdf, each with its index first.

    A bundle is the arcs that share a target and a pdf.
    """
    states = len(graph.initial)
    order = np.lexsort((graph.sources, graph.pdfs, graph.targets))
    sources = graph.sources[order]
    targets = graph.targets[order]
    pdfs = graph.pdfs[order]
    probabilities = graph.probabilities[order]
    ends_bundle = np.append((np.diff(targets) != 0) | (np.diff(pdfs) != 0), True)
    bundle_targets = targets[ends_bundle]
    bundle_pdfs = pdfs[ends_bundle]

    arriving = _links(sources, np.where(ends_bundle, pdfs, -1), probabilities, graph.initial[sources])
    target_tasks = _tasks(targets, states, first_bundles=np.searchsorted(bundle_targets, np.arange(states)))

    by_source = np.argsort(sources, kind="stable")
    leaving = _links(targets, pdfs, probabilities, np.zeros(len(sources)))[by_source]
    source_tasks = _tasks(sources[by_source], states)

    by_pdf = np.argsort(bundle_pdfs, kind="stable")
    pdf_starts = np.searchsorted(bundle_pdfs[by_pdf], np.arange(graph.pdf_count + 1))
    bundles = np.stack([by_pdf, bundle_targets[by_pdf]], 1)
    return (target_tasks, arriving), (source_tasks, leaving), (pdf_starts, bundles)


def record_chain(ops: Launcher, problem: ChainProblem, totals: Array, arena: Workspace) -> None:
    """Record the launches of the chain objective. y is the network's output, and z its xent output."""
    graph = problem.graph
    fed = problem.numerators
    launch = ops.kernels(KERNELS / "chain.cu").launch
    y, dy, z, dz = problem.arrays
    frames, batch, pdfs = y.shape
    states = len(graph.initial)
    leak, _, l2, _ = coefficients = astuple(problem.coefficients)
    by_target, by_source, by_pdf = (tuple(map(arena.constant, pair)) for pair in graph.arranged(_layout))
    initial = arena.constant(graph.initial, np.float32)
    taken = []

    def take(*shape: int, dtype: Any = np.float32) -> Array:
        taken.append(arena.take(shape, dtype))
        return taken[-1]

    columns = ceil_div(batch, _TILE)
    resident = _BLOCKS_PER_MULTIPROCESSOR * ops.device.multiprocessors
    sweep = columns, max(min(resident // columns, ceil_div(states, _BLOCK[1])), 1)
    tiles = ceil_div(pdfs, _TILE), columns, frames
    x = take(frames, pdfs, batch)
    squares = take(frames, batch)
    parts = take(2, sweep[1], batch)
    alphas = take(2, states, batch)
    masses = take(frames + 1, batch)
    betas = None
    restarts = None
    bundles = len(by_pdf[1])
    flows = None if dy is None else take(frames, bundles, batch)
    launch("exponentiate", tiles, _BLOCK, y, fed.lengths, batch, pdfs, x)
    launch("row_squares", (frames * batch,), _THREADS, y, pdfs, squares)
    common = frames, batch, states, pdfs, leak, initial
    for time in range(frames + 2):
        rest: tuple = *by_target, x, alphas[1 - time % 2], alphas[time % 2], bundles, flows, parts, masses
        launch("denominator_forward", sweep, _BLOCK, time, *common, *rest)
    if dy is not None:
        betas = take(frames + 1, states, batch)
        restarts = take(*masses.shape)
        for time in range(frames, -2, -1):
            later = betas[min(time + 1, frames)]
            current = betas[max(time, 0)]
            rest = *by_source, x, fed.lengths, masses, later, current, parts, restarts
            launch("denominator_backward", sweep, _BLOCK, time, *common, *rest)

    posteriors = take(len(fed.arcs), dtype=np.float64)
    log_sums = take(2, fed.max_states, 2, dtype=np.int64)  # alpha and beta, as the source's struct LogSum
    results = take(2 * batch, dtype=np.float64)
    graphs = frames, batch, pdfs, fed.arcs, fed.costs, fed.first_arcs, fed.lengths
    launch("numerator", (batch,), _NUMERATOR_THREADS, *graphs, y, z, posteriors, *log_sums, results)
    sums = fed.lengths, fed.weights, results, masses, restarts, squares
    nan_flag = take(1)
    launch("add_totals", (1,), _THREADS, batch, leak, l2, *sums, totals, nan_flag)
    if dy is not None or dz is not None:
        denominator = batch, states, pdfs, *coefficients, *by_pdf, bundles, flows, betas, masses, restarts
        numerator = fed.arcs, posteriors, fed.first_arcs, fed.lengths, fed.weights, fed.derivative_weights
        launch("derivatives", tiles, _BLOCK, *denominator, *numerator, nan_flag, y, dy, dz)
    for buffer in taken:
        arena.release(buffer)
