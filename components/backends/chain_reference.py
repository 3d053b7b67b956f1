"""The chain objective as plain float64 array code, for NumPy or CuPy. This defines what is right."""

import math
from typing import Any

import numpy as np

from components.backends.algebra import Algebra
from components.backends.chain_arguments import (
    FRAME,
    OUTPUT_LIMIT,
    PDF,
    SOURCE,
    TARGET,
    ChainProblem,
    Denominator,
    Numerators,
)
from components.matrix.arrays import Array


def denominator_pass(xp: Any, graph: Denominator, leak: float, y: Array, live: Array) -> tuple[Array, Array]:
    """Return each sequence's log-probability in the denominator, and its derivative by `y`.

    `live` is a (time, batch) mask of the frames within each sequence's length.
    """
    frames, batch, _ = y.shape
    sources, targets, pdfs = map(xp.asarray, (graph.sources, graph.targets, graph.pdfs))
    initial = xp.asarray(graph.initial)[:, None]
    probabilities = xp.asarray(graph.probabilities)[:, None]

    def arc_scores(time: int) -> Array:
        return probabilities * xp.exp(xp.clip(y[time].T, -OUTPUT_LIMIT, OUTPUT_LIMIT))[pdfs]

    def summed(groups: Array, values: Array, count: int) -> Array:
        sums = xp.zeros((count, batch))
        xp.add.at(sums, groups, values)
        return sums

    # Each frame's mass is scaled to 1, and then `leak` more of it restarts from the initial probabilities.
    alphas = [xp.tile((1 + leak) * initial, (1, batch))]
    masses = []
    for time in range(frames):
        arrived = summed(targets, alphas[time][sources] * arc_scores(time), len(initial))
        masses.append(arrived.sum(axis=0))
        alphas.append(arrived / masses[time] + leak * initial)
    log_probabilities = xp.where(live, xp.log(xp.stack(masses)), 0).sum(axis=0) + math.log1p(leak) * live[0]

    occupancy = xp.zeros(y.shape)
    beta = xp.full((len(initial), batch), 1 / (1 + leak))
    for time in reversed(range(frames)):
        onward = ((beta + leak * (initial * beta).sum(axis=0)) / masses[time])[targets] * arc_scores(time)
        occupancy[time] = xp.where(live[time], summed(pdfs, alphas[time][sources] * onward, y.shape[2]), 0).T
        beta = xp.where(live[time], summed(sources, onward, len(initial)), beta)
    return log_probabilities, occupancy


def numerator_pass(xp: Any, numerators: Numerators, scores: Array) -> tuple[Array, Array]:
    """Return each sequence's log-probability and each arc's posterior, given each arc's network output."""
    arcs = numerators.arcs
    nonempty = np.flatnonzero(numerators.lengths)
    start_states = xp.asarray(arcs[numerators.first_arcs[nonempty, 0], SOURCE])
    final_states = xp.asarray(arcs[numerators.first_arcs[nonempty, -1] - 1, TARGET])
    sources = xp.asarray(arcs[:, SOURCE])
    targets = xp.asarray(arcs[:, TARGET])
    scores = scores - xp.asarray(numerators.costs)
    by_frame = [xp.asarray(np.flatnonzero(arcs[:, FRAME] == t)) for t in range(numerators.lengths.max())]

    def sweep(seeds: Array, origins: Array, ends: Array, order: list[Array]) -> Array:
        log_sums = xp.full(len(arcs) + len(nonempty), -np.inf)
        sums = xp.zeros(len(log_sums))
        log_sums[seeds] = 0
        for frame_arcs in order:
            terms = log_sums[origins[frame_arcs]] + scores[frame_arcs]
            states = ends[frame_arcs]
            xp.maximum.at(log_sums, states, terms)
            xp.add.at(sums, states, xp.exp(terms - log_sums[states]))
            log_sums[states] += xp.log(sums[states])
        return log_sums

    alpha = sweep(start_states, sources, targets, by_frame)
    beta = sweep(final_states, targets, sources, by_frame[::-1])
    log_probabilities = xp.zeros(len(numerators.lengths))
    log_probabilities[xp.asarray(nonempty)] = alpha[final_states]
    total_of_arc = log_probabilities[xp.asarray(numerators.sequence_of_arc())]
    return log_probabilities, xp.exp(alpha[sources] + scores + beta[targets] - total_of_arc)


@np.errstate(all="ignore")
def score_chain(ops: Algebra, problem: ChainProblem, totals: Array) -> None:
    """Add the objective's sums to `totals`, and write its derivatives, as `Backend.chain` describes."""
    xp = ops.xp
    numerators = problem.numerators.to_host(ops)
    coefficients = problem.coefficients
    output, output_derivative, xent, xent_derivative = problem.arrays
    live = xp.asarray(np.arange(len(output))[:, None] < numerators.lengths)
    y = xp.where(live[..., None], output.astype(np.float64), 0)
    columns = numerators.arcs[:, FRAME], numerators.sequence_of_arc(), numerators.arcs[:, PDF]
    cells = tuple(map(xp.asarray, columns))
    denominator, occupancy = denominator_pass(xp, problem.graph, coefficients.leaky_hmm, y, live)
    numerator, arc_posteriors = numerator_pass(xp, numerators, y[cells])
    posteriors = xp.zeros(y.shape)
    xp.add.at(posteriors, cells, arc_posteriors)

    weights = xp.asarray(numerators.weights.astype(np.float64))
    xents = weights[cells[1]] * arc_posteriors * (0 if xent is None else xent[cells].astype(np.float64))
    sums = xp.stack(
        [
            (weights * live).sum(),
            (weights * (numerator - denominator)).sum(),
            xents.sum(),
            -0.5 * coefficients.output_l2 * (weights[:, None] * y * y).sum(),
        ]
    )
    finite = xp.isfinite(sums).all()
    totals[: len(sums)] += xp.where(finite, sums, 0)

    scales = xp.where(finite, weights * xp.asarray(numerators.derivative_weights), np.nan)[..., None]
    if output_derivative is not None:
        excess = y - xp.clip(y, -OUTPUT_LIMIT, OUTPUT_LIMIT)
        penalties = coefficients.output_l2 * y + coefficients.out_of_range * excess
        output_derivative[...] = scales * (posteriors - occupancy - penalties)
    if xent_derivative is not None:
        xent_derivative[...] = scales * coefficients.xent_regularize * posteriors
