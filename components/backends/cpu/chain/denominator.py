"""The denominator's forward and backward passes, for one block of up to `LANES` sequences.

Arrays by state or by pdf are (rows, LANES). Alphas are stored before scaling and leaking, and each reader
applies those, so a frame takes one pass over the states forward and two backward.
"""

from typing import NamedTuple

import numpy as np

from components.backends.chain_arguments import Denominator
from components.backends.cpu.chain.lanes import load, spread, store
from components.backends.cpu.jit import kernel

Array = np.ndarray
_RUN = 128  # states that are summed apart, which keeps float32 exact enough for large graphs
_ONE = np.uint64(1)


class Layout(NamedTuple):
    """The denominator's arcs as the kernels read them.

    A state's entering arcs that share its commonest pdf are its bundle. The rest are side arcs, which in a
    chain model are the self-loops. States are numbered by the size of their bundles, and
    visited as sources by their number of arcs, so that the processor foresees where each list ends.
    """

    initial: Array
    states: Array  # rows of: the end of its bundle's arcs, its bundle's pdf, the end of its side arcs
    restarts: Array  # by state: the flow through its bundle from the initial probabilities
    sources: Array  # of the bundles' arcs
    probabilities: Array
    side_arcs: Array  # rows of: source, pdf
    side_probabilities: Array
    leaving: Array  # rows of: a source, the end of its arcs among the next two
    targets: Array  # of the bundles' arcs, by source
    leaving_probabilities: Array


def lay_out(graph: Denominator) -> Layout:
    """Renumber the states, and sort the arcs into bundles and side arcs."""
    count = len(graph.initial)
    keys = graph.targets.astype(np.int64) * graph.pdf_count + graph.pdfs
    groups, sizes = np.unique(keys, return_counts=True)
    by_size = np.argsort(sizes, kind="stable")
    bundle_pdfs, bundle_sizes = np.zeros((2, count), np.int64)
    for column, values in ((bundle_pdfs, groups % graph.pdf_count), (bundle_sizes, sizes)):
        column[groups[by_size] // graph.pdf_count] = values[by_size]  # the last, and largest, stays
    order = np.argsort(bundle_sizes, kind="stable")
    numbers = np.argsort(order)
    sources = numbers[graph.sources]
    targets = numbers[graph.targets]
    initial = graph.initial[order]

    by_target = np.lexsort((sources, targets))
    is_bundled = (graph.pdfs == bundle_pdfs[graph.targets])[by_target]
    bundled = by_target[is_bundled]
    side = by_target[~is_bundled]
    side_ends = np.cumsum(np.bincount(targets[side], minlength=count))
    restarts = np.bincount(targets[bundled], (graph.probabilities * initial[sources])[bundled], count)

    out_degrees = np.bincount(sources[bundled], minlength=count)
    visited = np.argsort(out_degrees, kind="stable")
    by_source = bundled[np.argsort(np.argsort(visited)[sources[bundled]], kind="stable")]

    def table(*columns: Array) -> Array:
        return np.stack(columns, axis=1).astype(np.uint32)

    return Layout(
        initial=initial.astype(np.float32),
        states=table(np.cumsum(bundle_sizes[order]), bundle_pdfs[order], side_ends),
        restarts=restarts.astype(np.float32),
        sources=sources[bundled].astype(np.uint32),
        probabilities=graph.probabilities[bundled].astype(np.float32),
        side_arcs=table(sources[side], graph.pdfs[side]),
        side_probabilities=graph.probabilities[side].astype(np.float32),
        leaving=table(visited, np.cumsum(out_degrees[visited])),
        targets=targets[by_source].astype(np.uint32),
        leaving_probabilities=graph.probabilities[by_source].astype(np.float32),
    )


@kernel
def forward_frame(graph: Layout, leak: np.float32, x: Array, alphas: Array, masses: Array, time: int) -> None:
    """Set alphas[time + 1] and masses[time + 1], their sum. `x` holds the frame's exponentiated outputs."""
    before, after = alphas[time], alphas[time + 1]
    scale, mass = spread(1) / load(masses, time), spread(0)
    arc = side = np.uint64(0)
    for first in range(0, len(after), _RUN):
        run = spread(0)
        for state in range(np.uint64(first), np.uint64(min(first + _RUN, len(after)))):
            flow = spread(0)
            while arc < graph.states[state, 0]:
                flow += spread(graph.probabilities[arc]) * load(before, graph.sources[arc])
                arc += _ONE
            total = (flow * scale + spread(leak * graph.restarts[state])) * load(x, graph.states[state, 1])
            while side < graph.states[state, 2]:
                source, pdf = graph.side_arcs[side, 0], graph.side_arcs[side, 1]
                alpha = load(before, source) * scale + spread(leak * graph.initial[source])
                total += spread(graph.side_probabilities[side]) * alpha * load(x, pdf)
                side += _ONE
            store(after, state, total)
            run += total
        mass += run
    store(masses, time + 1, mass)


@kernel
def backward_frame(
    graph: Layout, leak: np.float32, x: Array, alphas: Array, masses: Array, time: int, work: tuple
) -> None:
    """Compute the `earlier` betas from the `later` ones, and the frame's occupancy of each pdf.

    Row 0 of `extra` is added to every later beta. It becomes the sum of the earlier ones, weighed by the
    initial probabilities. `later` is spoilt.
    """
    later, earlier, occupancy, extra = work
    before, after = alphas[time], alphas[time + 1]
    scale, later_scale = spread(1) / load(masses, time), spread(1) / load(masses, time + 1)
    added = load(extra, 0)
    side = np.uint64(0)
    for state in range(len(earlier)):
        store(earlier, state, spread(0))
    for pdf in range(len(occupancy)):
        store(occupancy, pdf, spread(0))
    for state in range(np.uint64(len(after))):
        onward = (load(later, state) + added) * later_scale
        # A bundle has what its state's side arcs leave, which saves a pass over its sources.
        bundle_share = load(after, state) * onward
        while side < graph.states[state, 2]:
            source, pdf = graph.side_arcs[side, 0], graph.side_arcs[side, 1]
            ahead = spread(graph.side_probabilities[side]) * load(x, pdf) * onward
            share = ahead * (load(before, source) * scale + spread(leak * graph.initial[source]))
            store(earlier, source, load(earlier, source) + ahead)
            store(occupancy, pdf, load(occupancy, pdf) + share)
            bundle_share = bundle_share - share
            side += _ONE
        pdf = graph.states[state, 1]
        store(occupancy, pdf, load(occupancy, pdf) + bundle_share)
        store(later, state, load(x, pdf) * onward)

    weighed = spread(0)
    arc = np.uint64(0)
    for first in range(0, len(after), _RUN):
        run = spread(0)
        for row in range(np.uint64(first), np.uint64(min(first + _RUN, len(after)))):
            source, beta = graph.leaving[row, 0], spread(0)
            while arc < graph.leaving[row, 1]:
                beta += spread(graph.leaving_probabilities[arc]) * load(later, graph.targets[arc])
                arc += _ONE
            beta += load(earlier, source)
            store(earlier, source, beta)
            run += spread(graph.initial[source]) * beta
        weighed += run
    store(extra, 0, weighed)
