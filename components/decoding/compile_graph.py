"""From a transducer of phones to one of transition ids."""

import numpy as np

from components.fst.files import vector_bytes
from components.fst.fst import Arcs, Transducer, runs
from components.fst.openfst import open_library
from components.hmm.expansion import Hmms
from components.hmm.transducer_files import load_graph


def _in_context(phones: Transducer, hmms: Hmms) -> tuple[Transducer, list[list[int]]]:
    """Its inputs are places in the list of windows."""
    with open_library() as openfst:
        given = openfst.give_bytes(vector_bytes(phones))
        composed, windows = openfst.library.compose_context([], hmms.tree.width, hmms.tree.centre, given)
        del given
        openfst.library.connect(composed)
        return load_graph(openfst.file_of(composed)).graph, windows


def _with_moves(graph: Transducer, windows: list[list[int]], hmms: Hmms) -> Transducer:
    """Each arc becomes its phone's HMM, without the self-loops."""
    model, moves, counts = hmms.model, [], []
    for window in windows:
        is_phone = len(window) == hmms.tree.width and window[hmms.tree.centre] > 0
        own = hmms.moves(tuple(window)) if is_phone else [(0, 1, 0)]
        moves += own
        counts.append((len(own), max(to for _, to, _ in own)))
    arc_counts, lasts = np.array(counts).T
    repeats, inner = arc_counts[graph.inputs], lasts[graph.inputs] - 1
    origins = np.repeat(np.arange(len(repeats), dtype=np.int32), repeats)
    froms, tos, ids = np.array(moves, np.int32)[
        runs((np.cumsum(arc_counts) - arc_counts)[graph.inputs], repeats)
    ].T
    bases = (len(graph.finals) - 1 + np.cumsum(inner) - inner)[origins]
    arcs = Arcs(
        np.where(froms == 0, graph.arcs().sources[origins], bases + froms),
        np.where(tos > inner[origins], graph.targets[origins], bases + tos),
        ids,
        np.where(froms == 0, graph.outputs[origins], 0),
        np.where(froms == 0, graph.costs[origins], 0) - np.where(ids > 0, model.log_probs[ids], 0),
    )
    return Transducer.of(graph.start, np.append(graph.finals, np.full(inner.sum(), np.inf)), [arcs])


def _with_loops(graph: Transducer, hmms: Hmms) -> Transducer:
    """A self-loop follows the move that leaves its HMM state, so a state is split by the moves into it."""
    span, loop_ids = len(hmms.model.log_probs), hmms.model.loop_of_id
    entries = np.append(graph.targets.astype(np.int64) * span + loop_ids[graph.inputs], graph.start * span)
    kinds, numbers = np.unique(entries, return_inverse=True)
    originals, loops = np.divmod(kinds, span)
    counts, looped = np.diff(graph.first_arcs)[originals], np.flatnonzero(loops)
    arcs, sources = runs(graph.first_arcs[originals], counts), np.repeat(np.arange(len(kinds)), counts)
    parts = [
        Arcs(sources, numbers[arcs], graph.inputs[arcs], graph.outputs[arcs], graph.costs[arcs]),
        Arcs(looped, looped, loops[looped], 0, -hmms.model.log_probs[loops[looped]]),
    ]
    return Transducer.of(numbers[-1], graph.finals[originals], parts)


def with_hmms(phones: Transducer, hmms: Hmms) -> Transducer:
    """Transitions cost what the model says, as chain models' graphs have it."""
    return _with_loops(_with_moves(*_in_context(phones, hmms), hmms), hmms)
