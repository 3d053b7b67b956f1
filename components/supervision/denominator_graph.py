"""Making den.fst and normalization.fst from a phone language model."""

import math

import numpy as np

from components.fst.fst import EPSILON, Fst
from components.fst.openfst import OpenFst, open_openfst
from components.hmm.hmms import Hmms
from components.hmm.transition_model import TransitionModel
from storage.errors import require

# Kaldi's figures. The same ones merge the same states, and so give the same objective.
_MINIMISING_PASSES = 3
_WEIGHT_QUANTUM = 10 / 1024
_PUSH_TOLERANCE = 0.01 / 1024
_MAX_PUSH_STEPS = 200
_STEPS_PER_CHECK = 5
_PUSH_DAMPING = 0.1
_MIXING_STEPS = 100


def _leaving_costs(model: TransitionModel) -> np.ndarray:
    """For each transition id, return the cost of not taking the self-loop of the state that it leaves."""
    costs = np.zeros(len(model.log_probs))
    for transition_id in np.flatnonzero(model.loop_of_id).tolist():
        loop_log_prob = float(model.log_probs[model.loop_of_id[transition_id]])
        require(loop_log_prob < 0, f"a state of phone {model.phone_of_id[transition_id]} can never be left")
        costs[transition_id] = -math.log1p(-math.exp(loop_log_prob))
    return costs


def expand_phone_model(phone_model: Fst, hmms: Hmms) -> Fst:
    """Make the denominator before it is minimised. Its labels are pdf + 1."""
    from components.hmm.expansion import TransitionCosts, expand_acceptor  # Numba is slow to import

    # Every state sums to one if the cost of not looping is paid after the loop, as in Kaldi.
    model = hmms.model
    on_leaving = _leaving_costs(model)
    on_arc = -model.log_probs.astype(np.float64) - np.where(model.is_self_loop, 0, on_leaving)
    on_arc[EPSILON] = 0
    graph = expand_acceptor(phone_model, hmms, TransitionCosts(on_arc, on_leaving)).fst
    return graph.with_labels(model.pdf_of_id[graph.labels] + 1)


def _push_weights(fst: Fst) -> Fst:
    """Move weight along the paths until every state's arcs and final cost sum to the same: PushSpecial.

    That makes states with the same future look the same. The scales are the leading eigenvector of the
    graph, with its final states led back to the start.
    """
    sources = fst.sources()
    probabilities = np.exp(-fst.costs.astype(np.float64))
    final_probabilities = np.exp(-fst.finals.astype(np.float64))

    def step_back(scales: np.ndarray) -> np.ndarray:
        through_arcs = np.bincount(sources, probabilities * scales[fst.targets], fst.state_count)
        return through_arcs + final_probabilities * scales[fst.start]

    scales = np.full(fst.state_count, fst.state_count**-0.5)
    for step in range(_MAX_PUSH_STEPS):
        scales = _PUSH_DAMPING * scales + step_back(scales)
        scales /= np.linalg.norm(scales)
        is_check_due = step > 0 and step % _STEPS_PER_CHECK == 0
        if is_check_due and np.ptp(np.log(step_back(scales) / scales)) <= _PUSH_TOLERANCE:
            break
    potentials = -np.log(scales)
    return fst._replace(
        costs=(fst.costs + (potentials[fst.targets] - potentials[sources])).astype(np.float32),
        finals=(fst.finals + (potentials[fst.start] - potentials)).astype(np.float32),
    )


def _minimise(expanded: Fst, openfst: OpenFst) -> Fst:
    """Merge states from both ends in turn, since a training step takes time for each arc."""
    graph = openfst.to_library(expanded)
    for _ in range(2 * _MINIMISING_PASSES):
        reversed_graph = openfst.from_library(openfst.library.reverse(graph))
        graph = openfst.to_library(_push_weights(reversed_graph))
        openfst.library.minimize_encoded(graph, _WEIGHT_QUANTUM)
    openfst.library.rmepsilon(graph)
    return _push_weights(openfst.from_library(graph))


def initial_probabilities(denominator: Fst) -> np.ndarray:
    """Return how likely each state is, on average over the first steps of a walk from the start."""
    state_count = denominator.state_count
    sources = denominator.sources().astype(np.intp)
    targets = denominator.targets.astype(np.intp)
    probabilities = np.exp(-denominator.costs.astype(np.float64))
    totals = np.bincount(sources, probabilities, state_count) + np.exp(-denominator.finals.astype(np.float64))
    probabilities /= np.maximum(totals[sources], 1e-300)
    occupancy: np.ndarray = np.zeros(state_count)
    occupancy[denominator.start] = 1
    occupancy_sum = np.zeros(state_count)
    for _ in range(_MIXING_STEPS):
        occupancy_sum += occupancy
        occupancy = np.bincount(targets, occupancy[sources] * probabilities, state_count)
        require(occupancy.sum() > 0, "a denominator graph must have paths of every length")
        occupancy = occupancy / occupancy.sum()
    return occupancy_sum / _MIXING_STEPS


def _normalization(denominator: Fst, openfst: OpenFst) -> Fst:
    """Make the denominator as a chunk meets it: entered at any state, by its probability, and left at any."""
    probabilities = initial_probabilities(denominator)
    entries = np.flatnonzero(probabilities > 0)
    start = denominator.state_count
    graph = openfst.to_library(
        Fst.acceptor(
            start=start,
            finals=np.append(np.zeros(denominator.state_count), np.inf),
            sources=np.append(denominator.sources(), np.full(len(entries), start)),
            targets=np.append(denominator.targets, entries),
            labels=np.append(denominator.labels, np.full(len(entries), EPSILON)),
            costs=np.append(denominator.costs, -np.log(probabilities[entries])),
        )
    )
    openfst.library.rmepsilon(graph)
    openfst.library.arcsort(graph, "ilabel")
    return openfst.from_library(graph)


def finish_denominator(expanded: Fst) -> tuple[Fst, Fst]:
    """Return den.fst and normalization.fst. This loads OpenFst, so run it in a process of its own."""
    with open_openfst() as openfst:
        denominator = _minimise(expanded, openfst)
        return denominator, _normalization(denominator, openfst)
