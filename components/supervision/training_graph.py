"""The graphs of a flat start: every way to say a transcript, in transition ids, with no times."""

from dataclasses import replace

import numpy as np

from components.fst.files import MAX_ARCS, Fst
from components.fst.fst import runs
from components.hmm.expansion import Hmms
from components.hmm.transition_model import TransitionModel
from storage.errors import InputError, require

_MOST_SILENT_ARCS = 16  # in a row


def training_graph(phones: Fst, hmms: Hmms) -> Fst:
    """It has no weights."""
    expansion = hmms.expand(phones)
    graph = expansion.graph
    return replace(
        graph,
        finals=np.where(np.isfinite(graph.finals), 0, np.inf),
        labels=expansion.ids(hmms.model),
        costs=np.zeros_like(graph.costs),
    )


def _without_epsilons(fst: Fst) -> Fst:
    """An arc with no label gives way to copies of the arcs that follow it."""
    for _ in range(_MOST_SILENT_ARCS):
        if not len(silent := np.flatnonzero(fst.labels == 0)):
            return fst
        first_arcs, finals, after = fst.first_arcs(), fst.finals.copy(), fst.targets[silent]
        np.minimum.at(finals, fst.sources[silent], fst.costs[silent] + fst.finals[after])
        counts, kept = np.diff(first_arcs)[after], np.flatnonzero(fst.labels)
        require(counts.sum() <= MAX_ARCS, f"the graph has more than {MAX_ARCS} arcs")
        leads, arcs = np.repeat(silent, counts), np.append(kept, runs(first_arcs[after], counts))
        sources = fst.sources[np.append(kept, leads)]
        costs = fst.costs[arcs] + np.append(np.zeros(len(kept), np.float32), fst.costs[leads])
        order = np.argsort(sources, kind="stable")
        columns = sources, fst.targets[arcs], fst.labels[arcs], costs
        fst = Fst(fst.start, finals, *(column[order] for column in columns))
    raise InputError(f"the graph has more than {_MOST_SILENT_ARCS} arcs in a row with no transition id")


def in_pdfs(graph: Fst, model: TransitionModel) -> Fst:
    """Labels become pdf + 1."""
    strays = graph.labels[(graph.labels < 0) | (graph.labels >= len(model.pdf_of_id))]
    if len(strays):
        raise InputError(f"{strays[0]} is not a transition id of final.mdl, so another model made this")
    graph = _without_epsilons(graph)
    return replace(graph, labels=model.pdf_of_id[graph.labels] + 1)


def fewest_frames(graph: Fst) -> int:
    """Of a graph with no epsilons. 0 if it has no path."""
    lengths = graph.distances()[np.isfinite(graph.finals)]
    return min(lengths[lengths > 0].tolist(), default=0)
