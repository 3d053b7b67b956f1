"""The graphs of a flat start: every way to say a transcript, in transition ids, with no times."""

import numpy as np

from components.fst.algorithms import distances_from_start, remove_epsilons
from components.fst.fst import Fst
from components.hmm.expansion import expand_acceptor
from components.hmm.hmms import Hmms
from components.hmm.transition_model import TransitionModel
from storage.errors import InputError


def training_graph(phones: Fst, hmms: Hmms) -> Fst:
    """Expand a transcript's graph of phones into one of transition ids, with no weights."""
    graph = expand_acceptor(phones, hmms).fst
    finals = np.where(np.isfinite(graph.finals), 0, np.inf).astype(np.float32)
    return graph._replace(finals=finals, costs=np.zeros_like(graph.costs))


def pdf_acceptor(graph: Fst, model: TransitionModel) -> Fst:
    """Turn a graph whose inputs are transition ids into an acceptor of pdf + 1, with no epsilons."""
    unknown = graph.inputs[graph.inputs >= len(model.pdf_of_id)]
    if len(unknown):
        raise InputError(f"{unknown[0]} is not a transition id of final.mdl, so another model made this")
    acceptor = remove_epsilons(graph.with_labels(graph.inputs))
    return acceptor.with_labels(model.pdf_of_id[acceptor.labels] + 1)


def fewest_frames(graph: Fst) -> int:
    """Return the length of the shortest path through a graph that has no epsilons, or 0 if it has none."""
    lengths = distances_from_start(graph)[np.isfinite(graph.finals)]
    return min(lengths[lengths > 0].tolist(), default=0)
