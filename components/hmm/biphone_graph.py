"""From a transducer of phones to one of transition ids, for a chain model of left biphones.

`decoding_graph` does this for any model. This one takes a graph of tens of millions of arcs in one walk.
A state is split by the transition that leads into it, which gives its self-loop and the phone before.
"""

import numba
import numpy as np

from components.backends.cpu.cache import cached
from components.fst.fst import Transducer
from components.hmm.expansion import Hmms

_kernel = cached(numba.njit(nogil=True))
_inner = cached(numba.njit(_nrt=False))  # type: ignore[call-overload]
# The columns of a table of copies. An entry is a transition id, or a stand-in for one after an empty arc.
_ORIGINAL, _ENTRY, _EARLIER = range(3)


@_inner
def _find(copies: np.ndarray, latest: np.ndarray, state: int, entry: int) -> int:
    copy = latest[state]
    while copy >= 0 and copies[copy, _ENTRY] != entry:
        copy = copies[copy, _EARLIER]
    return copy


@_kernel
def _copies(graph: Transducer, entries: np.ndarray, lefts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those that the start reaches, and the latest of each state."""
    copies, latest = np.empty((len(graph.finals) + 1, 3), np.int32), np.full(len(graph.finals), -1, np.int32)
    copies[0, _ORIGINAL], copies[0, _ENTRY], copies[0, _EARLIER] = graph.start, entries[0, 0], -1
    latest[graph.start], source, count = 0, 0, 1
    while source < count:
        state, left = copies[source, _ORIGINAL], lefts[copies[source, _ENTRY]]
        for arc in range(graph.first_arcs[state], graph.first_arcs[state + 1]):
            target, entry = graph.targets[arc], entries[left, graph.inputs[arc]]
            if _find(copies, latest, target, entry) < 0:
                if count == len(copies):
                    copies = np.concatenate((copies, np.empty((count // 2, 3), np.int32)))
                copies[count, _ORIGINAL], copies[count, _ENTRY] = target, entry
                copies[count, _EARLIER], latest[target] = latest[target], count
                count += 1
        source += 1
    return copies[:count], latest


@_kernel
def _fill(
    made: Transducer,
    graph: Transducer,
    copies: np.ndarray,
    latest: np.ndarray,
    entries: np.ndarray,
    lefts: np.ndarray,
    loops: np.ndarray,
    costs: np.ndarray,
) -> None:
    for source in range(len(copies)):
        state, entered, at = copies[source, _ORIGINAL], copies[source, _ENTRY], made.first_arcs[source]
        if loops[entered]:
            made.targets[at], made.inputs[at], made.outputs[at] = source, loops[entered], 0
            made.costs[at] = costs[loops[entered]]
            at += 1
        for arc in range(graph.first_arcs[state], graph.first_arcs[state + 1]):
            entry = entries[lefts[entered], graph.inputs[arc]]
            made.targets[at] = _find(copies, latest, graph.targets[arc], entry)
            made.inputs[at], made.outputs[at] = entry if graph.inputs[arc] else 0, graph.outputs[arc]
            made.costs[at] = graph.costs[arc] + costs[entry]
            at += 1


def _entries(hmms: Hmms) -> tuple[np.ndarray, np.ndarray]:
    """The entry for each kind of phone before and each phone; and for each entry, the kind that it leaves."""
    model, phones = hmms.model, range(1, int(hmms.model.tuples[:, 0].max()) + 1)
    ids = np.array([[hmms.moves((left, phone))[0][2] for phone in phones] for left in (0, *phones)])
    _, firsts, kinds = np.unique(ids, axis=0, return_index=True, return_inverse=True)
    kinds = np.argsort(np.argsort(firsts))[kinds]  # so that the start's is 0
    stand_ins = len(model.log_probs) + np.arange(len(firsts))
    lefts = np.append(kinds[model.tuples[model.ids.rows, 0]], np.arange(len(firsts)))
    return np.column_stack([stand_ins, ids[np.sort(firsts)]]).astype(np.int32), lefts.astype(np.int32)


def with_biphones(graph: Transducer, hmms: Hmms) -> Transducer:
    """Each phone's HMM must be one state with a self-loop."""
    entries, lefts = _entries(hmms)
    loops, costs = (np.pad(own, (0, len(entries))) for own in (hmms.model.loop_of_id, -hmms.model.log_probs))
    copies, latest = _copies(graph, entries, lefts)
    first_arcs = np.zeros(len(copies) + 1, np.int64)
    sizes = np.diff(graph.first_arcs).astype(np.int32)[copies[:, _ORIGINAL]] + (loops > 0)[copies[:, _ENTRY]]
    np.cumsum(sizes, out=first_arcs[1:])
    columns = (np.empty(first_arcs[-1], kind) for kind in (np.int32, np.int32, np.int32, np.float32))
    made = Transducer(0, graph.finals[copies[:, _ORIGINAL]], first_arcs, *columns)
    _fill(made, graph, copies, latest, entries, lefts, loops, costs)
    return made
