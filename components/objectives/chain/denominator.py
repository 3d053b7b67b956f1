"""The denominator graph: every pdf sequence that the phone language model allows."""

import numpy as np

from components.backends.chain_arguments import Denominator
from components.hmm.fst import Fst
from storage.errors import require

_MIXING_STEPS = 100


def check_pdf_labels(fst: Fst, pdf_count: int) -> None:
    """Of den.fst or normalization.fst, whose labels are pdf ids plus one."""
    require(len(fst.labels) and fst.labels.min() > 0, "expected arcs, and no epsilons")
    require(
        fst.labels.max() <= pdf_count,
        f"the graph uses {fst.labels.max()} pdfs and the network's output has {pdf_count}:"
        " they were built from different trees",
    )


def denominator_from_fst(fst: Fst, pdf_count: int) -> Denominator:
    check_pdf_labels(fst, pdf_count)
    require(min(fst.costs.min(), fst.finals.min()) > -30, "the graph's weights are not probabilities")
    probabilities = np.exp(-fst.costs.astype(np.float64))
    indexes = (np.ascontiguousarray(a, np.int32) for a in (fst.sources, fst.targets, fst.labels - 1))
    sources, targets, pdfs = indexes
    return Denominator(pdf_count, _initial(fst, probabilities), sources, targets, pdfs, probabilities)


def _initial(fst: Fst, probabilities: np.ndarray) -> np.ndarray:
    """Where a walk from the start state is, on average over its first steps."""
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
