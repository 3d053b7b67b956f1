"""The chain objective and its derivatives, a block of up to `LANES` sequences at a time.

The network's outputs are (time, batch, pdf). An absent one is empty. `scores` has a row for each sequence.
"""

import math
from typing import NamedTuple

import numpy as np

from components.backends.chain_arguments import OUTPUT_LIMIT, PDF
from components.backends.cpu.chain import denominator, numerator
from components.backends.cpu.chain.denominator import Layout
from components.backends.cpu.chain.lanes import LANES, spread, store
from components.backends.cpu.jit import exp, f32, kernel
from components.backends.cpu.products.packing import transpose
from components.backends.cpu.values import add_row, narrow, widen

Array = np.ndarray
NUMERATOR, DENOMINATOR, XENT, SQUARES = range(4)  # the columns of `scores`

_NEGLIGIBLE = 1e-20  # smaller derivatives would become denormals, which slow BLAS


class Buffers(NamedTuple):
    """One thread's float32 buffers. Their pdfs are rounded up to a multiple of LANES."""

    alphas: Array  # (frames + 1, states, LANES)
    masses: Array  # (frames + 1, LANES)
    betas: Array  # (2, states, LANES)
    extra: Array  # (1, LANES)
    x: Array  # (pdfs, LANES), like the next
    occupancy: Array
    rows: Array  # (LANES, pdfs)


@kernel
def _clamped(value: np.float32) -> np.float32:
    value = f32(-OUTPUT_LIMIT) if value < f32(-OUTPUT_LIMIT) else value
    return f32(OUTPUT_LIMIT) if value > f32(OUTPUT_LIMIT) else value


@kernel
def _longest(lengths: Array) -> int:
    longest = 0
    for length in lengths:
        longest = max(longest, length)
    return longest


@kernel
def _transpose(target: Array, source: Array) -> None:
    rows, columns = source.shape
    into = np.int64(target.ctypes.data)
    out_of = np.int64(source.ctypes.data)
    transpose(into, 4 * rows, out_of, 4 * columns, rows, columns)


@kernel
def _exponentiate(y: Array, first: int, lengths: Array, time: int, buffers: Buffers) -> None:
    """x[pdf, lane] becomes the clamped exponential of one frame's outputs, or 1 past a sequence's end."""
    for lane in range(LANES):
        out = buffers.rows[lane]
        if lane < len(lengths) and time < lengths[lane]:
            row = y[time, first + lane]
            for pdf in range(len(row)):
                out[pdf] = exp(_clamped(widen(row[pdf])))
        else:
            out[:] = 1
    _transpose(buffers.x, buffers.rows)


@kernel
def _forward(
    graph: Layout, leak: float, y: Array, first: int, lengths: Array, buffers: Buffers, scores: Array
) -> None:
    """Run the denominator forward over one block of sequences, and set their scores and sums of squares."""
    for state in range(len(graph.initial)):
        store(buffers.alphas[0], state, spread(graph.initial[state]))
    store(buffers.masses, 0, spread(1))
    for time in range(_longest(lengths)):
        _exponentiate(y, first, lengths, time, buffers)
        denominator.forward_frame(graph, f32(leak), buffers.x, buffers.alphas, buffers.masses, time)
    for lane in range(len(lengths)):
        scores[lane, DENOMINATOR] = math.log1p(leak) if lengths[lane] else 0.0
        for time in range(lengths[lane]):
            scores[lane, DENOMINATOR] += math.log(np.float64(buffers.masses[time + 1, lane]))
            row, squares = y[time, first + lane], f32(0)
            for pdf in range(len(row)):
                squares += widen(row[pdf]) * widen(row[pdf])
            scores[lane, SQUARES] += squares


@kernel
def _set_derivative(
    out: Array, outputs: Array, row: Array, scale: np.float32, l2: float, out_of_range: float
) -> None:
    """Write one frame's derivative, with its penalties, given `row`: the posteriors less the occupancies.

    Those two nearly cancel, so only this result is rounded.
    """
    for pdf in range(len(out)):
        value = widen(outputs[pdf])
        difference = f32(0) if abs(row[pdf]) < f32(_NEGLIGIBLE) else row[pdf]
        out[pdf] = narrow(
            out, scale * (difference - f32(l2) * value - f32(out_of_range) * (value - _clamped(value)))
        )


@kernel
def _backward(
    graph: Layout,
    numerators: tuple,
    posteriors: Array,
    coefficients: tuple,
    heads: tuple,
    first: int,
    buffers: Buffers,
    scores: Array,
) -> None:
    """Run the denominator backward over one block of sequences, and write the output's derivative."""
    arcs, _, first_arcs, all_lengths, weights, derivative_weights = numerators
    leak, _, l2, out_of_range = coefficients
    y, dy, _, _ = heads
    lengths, extra = all_lengths[first : first + LANES], buffers.extra[0]
    longest = _longest(lengths)
    buffers.betas[longest % 2] = 0
    extra[:] = 0
    for time in range(longest - 1, -1, -1):
        for lane in range(len(lengths)):  # what leaks, or a last frame's beta with that
            extra[lane] = 1 if time == lengths[lane] - 1 else leak * extra[lane]
        _exponentiate(y, first, lengths, time, buffers)
        work = buffers.betas[(time + 1) % 2], buffers.betas[time % 2], buffers.occupancy, buffers.extra
        denominator.backward_frame(graph, f32(leak), buffers.x, buffers.alphas, buffers.masses, time, work)
        _transpose(buffers.rows, buffers.occupancy)
        for lane in range(len(lengths)):
            sequence, row = first + lane, buffers.rows[lane]
            if time < lengths[lane]:
                for pdf in range(len(row)):
                    row[pdf] = -row[pdf]
                numerator.add_posteriors(
                    row, arcs, posteriors, first_arcs[sequence, time], first_arcs[sequence, time + 1]
                )
                scale = weights[sequence] * derivative_weights[time, sequence]
                _set_derivative(dy[time, sequence], y[time, sequence], row, scale, l2, out_of_range)
    for lane in range(len(lengths)):
        for time in range(lengths[lane], len(dy)):
            dy[time, first + lane] = 0
        # All the occupancy, which is 1 unless float32 overflowed on the way.
        if lengths[lane] and not abs((1 + leak) * extra[lane] - 1) < 0.5:
            scores[lane, DENOMINATOR] = np.nan


@kernel
def _xent(
    numerators: tuple, posteriors: Array, xent_scale: float, heads: tuple, sequence: int, row: Array
) -> float:
    """Return a sequence's xent objective, and write its derivative if one is wanted."""
    arcs, _, first_arcs, _, weights, derivative_weights = numerators
    _, _, z, dz = heads
    xent = 0.0
    for time in range(len(z)):
        start, stop = first_arcs[sequence, time], first_arcs[sequence, time + 1]
        log_probabilities = z[time, sequence]
        for arc in range(np.uint64(start), np.uint64(stop)):
            xent += posteriors[arc] * widen(log_probabilities[np.uint32(arcs[arc, PDF])])
        if len(dz):
            row[:] = 0
            numerator.add_posteriors(row, arcs, posteriors, start, stop)
            scale = f32(xent_scale) * weights[sequence] * derivative_weights[time, sequence]
            add_row(dz[time, sequence], row, scale, False)
    return xent


@kernel
def add_totals(scores: Array, lengths: Array, weights: Array, l2: float, totals: Array, heads: tuple) -> None:
    """Add the sequences' weighted scores to `totals`. If one is not finite, make the derivatives NaN."""
    weight = objective = xent = penalty = 0.0
    for sequence in range(len(scores)):
        sequence_weight = np.float64(weights[sequence])
        weight += sequence_weight * lengths[sequence]
        objective += sequence_weight * (scores[sequence, NUMERATOR] - scores[sequence, DENOMINATOR])
        xent += sequence_weight * scores[sequence, XENT]
        penalty -= sequence_weight * 0.5 * l2 * scores[sequence, SQUARES]
    if abs(objective + xent + penalty) < np.inf:  # isfinite of a sum is optimised away
        for index, value in enumerate((weight, objective, xent, penalty)):
            totals[index] += value
    else:
        heads[1][:] = narrow(heads[1], f32(np.nan))
        heads[3][:] = narrow(heads[3], f32(np.nan))


@kernel
def score_blocks(
    blocks: Array,
    graph: Layout,
    numerators: tuple,
    coefficients: tuple,
    heads: tuple,
    buffers: Buffers,
    numerator_work: tuple,
    all_scores: Array,
) -> None:
    """Score and differentiate one thread's share. `blocks` holds the first sequence of each block."""
    arcs, costs, first_arcs, all_lengths, _, _ = numerators
    leak, xent_scale, _, _ = coefficients
    y, dy, _, _ = heads
    posteriors = numerator_work[0]
    for first in blocks:
        lengths, scores = all_lengths[first : first + LANES], all_scores[first : first + LANES]
        scores[:] = 0
        for lane, sequence in enumerate(range(first, first + len(lengths))):
            if lengths[lane]:
                frames = first_arcs[sequence, : lengths[lane] + 1]
                scores[lane, NUMERATOR] = numerator.score(arcs, costs, frames, y, sequence, numerator_work)
            scores[lane, XENT] = _xent(numerators, posteriors, xent_scale, heads, sequence, buffers.rows[0])
        buffers.rows[:] = 0  # the pdfs that only round it up
        _forward(graph, leak, y, first, lengths, buffers, scores)
        if len(dy):
            _backward(graph, numerators, posteriors, coefficients, heads, first, buffers, scores)
