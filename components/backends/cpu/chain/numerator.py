"""The numerator's forward and backward passes, for one sequence."""

import numpy as np

from components.backends.chain_arguments import PDF, SOURCE, TARGET
from components.backends.cpu.jit import exp, f32, kernel, log
from components.backends.cpu.values import widen

Array = np.ndarray
_NEGLIGIBLE = 1e-15  # smaller posteriors would lead to denormals, which are slow


@kernel
def _forward_frame(
    arcs: Array, costs: Array, outputs: Array, terms: Array, shares: Array, states: tuple
) -> None:
    """Advance the log-alphas `log_sums` over one frame's arcs.

    Each arc's share is left relative to the best arc into its target, and `sums` gets their total.
    """
    log_sums, sums = states
    first, last = np.uint32(arcs[-1, SOURCE] + 1), np.uint32(0)
    for arc in range(len(arcs)):
        source, target = np.uint32(arcs[arc, SOURCE]), np.uint32(arcs[arc, TARGET])
        terms[arc] = log_sums[source] + widen(outputs[np.uint32(arcs[arc, PDF])]) - costs[arc]
        log_sums[target] = max(log_sums[target], terms[arc])
        last = max(last, target)
    for arc in range(len(arcs)):
        shares[arc] = terms[arc] - log_sums[np.uint32(arcs[arc, TARGET])]
    for arc in range(len(arcs)):  # apart, so that it vectorises
        shares[arc] = exp(shares[arc])
    for arc in range(len(arcs)):
        sums[np.uint32(arcs[arc, TARGET])] += shares[arc]
    reached, totals = log_sums[first : last + 1], sums[first : last + 1]
    for state in range(len(reached)):
        reached[state] += log(totals[state])


@kernel
def score(arcs: Array, costs: Array, first_arcs: Array, y: Array, sequence: int, work: tuple) -> float:
    """Set the `posteriors` of a sequence's arcs, and return its log-probability.

    `first_arcs` has where each of its frames starts, and where the last ends. The forward pass leaves each
    arc's share of what reaches its target, so the backward one needs no exponential.
    """
    posteriors, terms, log_sums, sums, visits = work
    start_state, final_state = arcs[first_arcs[0], SOURCE], arcs[first_arcs[-1] - 1, TARGET]
    log_sums[start_state : final_state + 1] = -np.inf
    sums[start_state : final_state + 1] = visits[start_state : final_state + 1] = 0
    log_sums[start_state] = 0
    for time in range(len(first_arcs) - 1):
        frame_arcs = slice(first_arcs[time], first_arcs[time + 1])
        _forward_frame(
            arcs[frame_arcs],
            costs[frame_arcs],
            y[time, sequence],
            terms[frame_arcs],
            posteriors[frame_arcs],
            (log_sums, sums),
        )
    visits[final_state] = 1
    for arc in range(first_arcs[-1] - 1, first_arcs[0] - 1, -1):
        at = np.uint64(arc)
        source, target = np.uint32(arcs[at, SOURCE]), np.uint32(arcs[at, TARGET])
        posterior = visits[target] * np.float64(posteriors[at] / sums[target])
        posterior = 0.0 if posterior < _NEGLIGIBLE else posterior
        visits[source] += posterior
        posteriors[at] = f32(posterior)
    return log_sums[final_state]


@kernel
def add_posteriors(row: Array, arcs: Array, posteriors: Array, start: int, stop: int) -> None:
    """Add the posteriors of the arcs from `start` to `stop` to a row that is indexed by pdf."""
    for arc in range(np.uint64(start), np.uint64(stop)):
        row[np.uint32(arcs[arc, PDF])] += posteriors[arc]
