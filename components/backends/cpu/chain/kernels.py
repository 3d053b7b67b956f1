"""Numba kernels for the chain objective. A call works on one block of up to `LANES` sequences.

Arrays of `y`'s kind are (time, batch, pdf). An absent one is empty. `scores` has a row for each sequence.
"""

import math

import numpy as np

from components.backends.chain_arguments import FRAME, OUTPUT_LIMIT, PDF, SOURCE, TARGET
from components.backends.cpu.chain.lanes import LANES, load, spread, store
from components.backends.cpu.jit import exp, f32, kernel

Array = np.ndarray
NUMERATOR, DENOMINATOR, XENT, SQUARES = range(4)  # the columns of `scores`

_TILE = 64  # pdfs transposed at a time, so that both sides stay in the first cache
_NEGLIGIBLE = 1e-20  # smaller derivatives would become denormals, which slow BLAS


@kernel
def _exponentiate(y: Array, first: int, lengths: Array, time: int, x: Array) -> None:
    """x[pdf, lane] becomes the clamped exponential of one frame's outputs."""
    pdfs, flat = len(x), x.reshape(-1)
    for start in range(0, pdfs, _TILE):
        tile = x[start : start + _TILE]
        for lane in range(LANES):
            if lane < len(lengths) and time < lengths[lane]:
                row = y[time, first + lane, start : start + _TILE]
                for pdf in range(len(tile)):
                    tile[pdf, lane] = row[pdf]
            else:
                tile[:, lane] = 0
    for index in range(len(flat)):
        value = f32(-OUTPUT_LIMIT) if flat[index] < f32(-OUTPUT_LIMIT) else flat[index]
        flat[index] = exp(f32(OUTPUT_LIMIT) if value > f32(OUTPUT_LIMIT) else value)


@kernel
def _forward_frame(graph: tuple, x: Array, alpha: Array, arrived: Array) -> None:
    _, bundles, sources, probabilities = graph
    arrived[:] = 0
    arc = np.uint64(0)
    for bundle in range(len(bundles)):
        stop, target, pdf = bundles[bundle, 0], bundles[bundle, 1], bundles[bundle, 2]
        total = spread(0)
        while arc < stop:
            total += spread(probabilities[arc]) * load(alpha, sources[arc])
            arc += np.uint64(1)
        store(arrived, target, load(arrived, target) + total * load(x, pdf))


@kernel
def _backward_frame(
    graph: tuple, x: Array, alpha: Array, onward: Array, beta: Array, occupancy: Array
) -> None:
    _, bundles, sources, probabilities = graph
    beta[:] = 0
    occupancy[:] = 0
    arc = np.uint64(0)
    for bundle in range(len(bundles)):
        stop, target, pdf = bundles[bundle, 0], bundles[bundle, 1], bundles[bundle, 2]
        total, ahead = spread(0), load(x, pdf) * load(onward, target)
        while arc < stop:
            source, probability = sources[arc], spread(probabilities[arc])
            total += probability * load(alpha, source)
            store(beta, source, load(beta, source) + probability * ahead)
            arc += np.uint64(1)
        store(occupancy, pdf, load(occupancy, pdf) + total * ahead)


@kernel
def _weighted_sum(rows: Array, weights: Array, result: Array, at: int) -> None:
    """With no `weights`, the plain sum. Summing in runs keeps float32 exact enough for large graphs."""
    total = spread(0)
    for start in range(0, len(rows), 128):
        run = spread(0)
        for row in range(start, min(start + 128, len(rows))):
            run += spread(weights[row] if len(weights) else f32(1)) * load(rows, row)
        total += run
    store(result, at, total)


@kernel
def denominator_forward(
    graph: tuple, leak: float, y: Array, first: int, lengths: Array, work: tuple, scores: Array
) -> None:
    initial, (alphas, masses, x, _, _, _) = graph[0], work
    for state in range(len(initial)):
        store(alphas[0], state, spread(f32(1 + leak) * initial[state]))
    for lane in range(len(lengths)):
        scores[lane, DENOMINATOR] = math.log1p(leak) if lengths[lane] else 0.0
    for time in range(lengths.max()):
        alpha = alphas[time + 1]
        _exponentiate(y, first, lengths, time, x)
        _forward_frame(graph, x, alphas[time], alpha)
        _weighted_sum(alpha, initial[:0], masses, time)
        scale = spread(1) / load(masses, time)
        for state in range(len(initial)):
            store(alpha, state, load(alpha, state) * scale + spread(f32(leak) * initial[state]))
        for lane in range(len(lengths)):
            if time < lengths[lane]:
                scores[lane, DENOMINATOR] += math.log(np.float64(masses[time, lane]))


@kernel
def denominator_backward(
    graph: tuple, leak: float, y: Array, first: int, lengths: Array, work: tuple, scores: Array, dy: Array
) -> None:
    """The block's part of `dy` becomes the occupancies, up to the longest sequence's end."""
    initial, (alphas, masses, x, occupancy, beta, onward) = graph[0], work
    spare = len(masses) - 1
    beta[:] = 0
    for time in range(lengths.max() - 1, -1, -1):
        for lane in range(len(lengths)):
            if time == lengths[lane] - 1:
                beta[:, lane] = 1 / (1 + leak)
        _weighted_sum(beta, initial, masses, spare)
        leaked, scale = spread(f32(leak)) * load(masses, spare), spread(1) / load(masses, time)
        for state in range(len(initial)):
            store(onward, state, (load(beta, state) + leaked) * scale)
        _exponentiate(y, first, lengths, time, x)
        _backward_frame(graph, x, alphas[time], onward, beta, occupancy)
        for start in range(0, len(x), _TILE):
            tile = occupancy[start : start + _TILE]
            for lane in range(len(lengths)):
                row = dy[time, first + lane, start : start + _TILE]
                for pdf in range(len(tile)):
                    row[pdf] = tile[pdf, lane]
    _weighted_sum(beta, initial, masses, spare)
    for lane in range(len(lengths)):
        # All the occupancy, which is 1 unless float32 overflowed on the way.
        if lengths[lane] and not abs((1 + leak) * masses[spare, lane] - 1) < 0.5:
            scores[lane, DENOMINATOR] = np.nan


@kernel
def penalize(
    y: Array, sequence: int, length: int, scales: Array, l2: float, beyond: float, dy: Array
) -> float:
    """Turn a sequence's occupancies in `dy` into derivatives, and return its outputs' sum of squares."""
    total = 0.0
    for time in range(length):
        row, squares = y[time, sequence], f32(0)
        for pdf in range(len(row)):
            squares += row[pdf] * row[pdf]
        total += float(squares)
        if len(dy):
            out, scale = dy[time, sequence], -scales[time]
            for pdf in range(len(row)):
                excess = row[pdf] - min(max(row[pdf], f32(-OUTPUT_LIMIT)), f32(OUTPUT_LIMIT))
                occupancy = f32(0) if out[pdf] < f32(_NEGLIGIBLE) else out[pdf]
                out[pdf] = scale * (occupancy + f32(l2) * row[pdf] + f32(beyond) * excess)
    for time in range(length, len(dy)):
        dy[time, sequence] = 0
    return total


@kernel
def _log_add(a: float, b: float) -> float:
    if a == -np.inf:
        return b
    return a + math.log1p(math.exp(b - a)) if a > b else b + math.log1p(math.exp(a - b))


@kernel
def numerator(
    arcs: Array, costs: Array, sequence: int, scales: Array, heads: tuple, xent_scale: float, work: Array
) -> tuple[float, float]:
    """Add one sequence's posteriors to the derivatives. Returns its log-probability and its xent."""
    y, dy, z, dz = heads
    alpha, beta = work[0], work[1]
    opening, ending = arcs[0, SOURCE], arcs[-1, TARGET]
    alpha[opening : ending + 1] = beta[opening : ending + 1] = -np.inf
    alpha[opening] = beta[ending] = 0.0
    for arc in range(len(arcs)):
        score = np.float64(y[arcs[arc, FRAME], sequence, arcs[arc, PDF]]) - costs[arc]
        alpha[arcs[arc, TARGET]] = _log_add(alpha[arcs[arc, TARGET]], alpha[arcs[arc, SOURCE]] + score)
    xent = 0.0
    for arc in range(len(arcs) - 1, -1, -1):
        time, source, pdf = arcs[arc, FRAME], arcs[arc, SOURCE], arcs[arc, PDF]
        onward = np.float64(y[time, sequence, pdf]) - costs[arc] + beta[arcs[arc, TARGET]]
        beta[source] = _log_add(beta[source], onward)
        posterior = math.exp(alpha[source] + onward - alpha[ending])
        if len(z):
            xent += posterior * z[time, sequence, pdf]
        if len(dy) and posterior > _NEGLIGIBLE:
            dy[time, sequence, pdf] += scales[time] * posterior
        if len(dz) and posterior > _NEGLIGIBLE:
            dz[time, sequence, pdf] += xent_scale * scales[time] * posterior
    return alpha[ending], xent


@kernel
def add_totals(scores: Array, lengths: Array, weights: Array, l2: float, totals: Array, heads: tuple) -> None:
    weight = objective = xent = penalty = 0.0
    for sequence in range(len(scores)):
        own = np.float64(weights[sequence])
        weight += own * lengths[sequence]
        objective += own * (scores[sequence, NUMERATOR] - scores[sequence, DENOMINATOR])
        xent += own * scores[sequence, XENT]
        penalty -= own * 0.5 * l2 * scores[sequence, SQUARES]
    if abs(objective + xent + penalty) < np.inf:  # isfinite of a sum is optimised away
        for index, value in enumerate((weight, objective, xent, penalty)):
            totals[index] += value
    else:
        heads[1][:] = heads[3][:] = np.nan


@kernel
def score_blocks(
    blocks: Array,
    graph: tuple,
    numerators: tuple,
    coefficients: tuple,
    heads: tuple,
    work: tuple,
    scales: Array,
    states: Array,
    all_scores: Array,
) -> None:
    """All of one thread's share. `blocks` holds the first sequence of each of its blocks."""
    arcs, costs, first_arcs, all_lengths, weights, derivative_weights = numerators
    (leak, xent_scale, l2, beyond), (y, dy, _, dz) = coefficients, heads
    for first in blocks:
        lengths, scores = all_lengths[first : first + LANES], all_scores[first : first + LANES]
        scores[:] = 0
        denominator_forward(graph, leak, y, first, lengths, work, scores)
        if len(dy):
            denominator_backward(graph, leak, y, first, lengths, work, scores, dy)
        for lane, sequence in enumerate(range(first, first + len(lengths))):
            for time in range(len(y)):
                scales[time] = weights[sequence] * derivative_weights[time, sequence]
            for time in range(len(dz)):
                dz[time, sequence] = 0
            scores[lane, SQUARES] = penalize(y, sequence, lengths[lane], scales, l2, beyond, dy)
            if lengths[lane]:
                own = slice(first_arcs[sequence, 0], first_arcs[sequence, -1])
                scores[lane, NUMERATOR], scores[lane, XENT] = numerator(
                    arcs[own], costs[own], sequence, scales, heads, xent_scale, states
                )
