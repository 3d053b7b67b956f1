"""Making den.fst and normalization.fst from a phone language model."""

from dataclasses import replace

import numpy as np

from components.fst.files import Fst
from components.fst.openfst import open_library
from components.hmm.expansion import Hmms
from storage.errors import require

# Kaldi's figures. The same ones merge the same states, and so give the same objective.
_PASSES = 3
_WEIGHT_STEP = 10 / 1024
_EVENNESS = 0.01 / 1024
_MAX_POWER_STEPS, _STEPS_A_CHECK, _DAMPING = 200, 5, 0.1
_MIXING_STEPS = 100


def _even_out(fst: Fst) -> Fst:
    """Move weight along the paths until every state's arcs and ending sum to the same.

    That makes states with the same future look the same. The scales are the leading eigenvector of the
    graph, with its endings led back to the start.
    """
    states = len(fst.finals)
    probabilities, endings = np.exp(-fst.costs.astype(np.float64)), np.exp(-fst.finals.astype(np.float64))

    def ahead(scales: np.ndarray) -> np.ndarray:
        onward = np.bincount(fst.sources, probabilities * scales[fst.targets], states)
        return onward + endings * scales[fst.start]

    scales = np.full(states, states**-0.5)
    for step in range(_MAX_POWER_STEPS):
        scales = _DAMPING * scales + ahead(scales)
        scales /= np.linalg.norm(scales)
        if step and not step % _STEPS_A_CHECK and np.ptp(np.log(ahead(scales) / scales)) <= _EVENNESS:
            break
    shifts = -np.log(scales)
    return replace(
        fst,
        costs=(fst.costs + (shifts[fst.targets] - shifts[fst.sources])).astype(np.float32),
        finals=(fst.finals + (shifts[fst.start] - shifts)).astype(np.float32),
    )


def make_denominator(phone_model: Fst, hmms: Hmms) -> Fst:
    """Labels are pdf + 1. It is shrunk from both ends, since a training step takes time for each arc."""
    fst = hmms.expand(phone_model).graph
    with open_library() as openfst:
        library = openfst.library
        graph = openfst.give(fst)
        for _ in range(2 * _PASSES):
            graph = openfst.give(_even_out(openfst.take(library.reverse(graph))))
            library.minimize_encoded(graph, _WEIGHT_STEP)
        library.rmepsilon(graph)
        return _even_out(openfst.take(graph))


def initial_probabilities(denominator: Fst) -> np.ndarray:
    """Where a walk from the start state is, on average over its first steps."""
    fst, probabilities = denominator, np.exp(-denominator.costs.astype(np.float64))
    states, targets, sources = len(fst.finals), fst.targets.astype(np.intp), fst.sources.astype(np.intp)
    leaving = np.bincount(sources, probabilities, states) + np.exp(-fst.finals.astype(np.float64))
    steps = probabilities / np.maximum(leaving[sources], 1e-300)
    here: np.ndarray = np.zeros(states)
    total = np.zeros(states)
    here[fst.start] = 1
    for _ in range(_MIXING_STEPS):
        total += here
        here = np.bincount(targets, here[sources] * steps, states)
        require(here.sum() > 0, "a denominator graph must have paths of every length")
        here = here / here.sum()
    return total / _MIXING_STEPS


def make_normalization(denominator: Fst) -> Fst:
    """The denominator as a chunk meets it: entered at any state, by its probability, and left at any."""
    initial, states = initial_probabilities(denominator), len(denominator.finals)
    reached = np.flatnonzero(initial > 0)
    fst = Fst(
        states,
        np.append(np.zeros(states), np.inf),
        np.append(denominator.sources, np.full(len(reached), states)),
        np.append(denominator.targets, reached),
        np.append(denominator.labels, np.zeros(len(reached), np.int32)),
        np.append(denominator.costs, -np.log(initial[reached])),
    )
    with open_library() as openfst:
        graph = openfst.give(fst)
        openfst.library.rmepsilon(graph)
        openfst.library.arcsort(graph, "ilabel")
        return openfst.take(graph)
