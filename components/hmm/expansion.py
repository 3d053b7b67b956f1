"""Expanding a graph of phones into one of transition ids: what Kaldi does by composing with C and H.

Alignment, numerators, the denominator and decoding graphs all come from this one walk. As in Kaldi's
"reordered" graphs, a self-loop follows the transition that leaves its HMM state. So each state of the result
is a state of the phone graph together with an *arrival*, which is three numbers:

- the transition id that led there, which gives its self-loop, or 0 after an epsilon;
- the context: the phones just passed, as the digits of one number, of which the newest is the last;
- inside a phone, a window of phones that has its HMM, written the same way. Between phones, _NO_HMM.

With a right context, a phone's HMM comes out when the phones after it have been read.
"""

from typing import NamedTuple

import numpy as np

from components.fst.algorithms import keep_states, remove_epsilons
from components.fst.fst import EPSILON, Fst
from components.fst.jit import inner_kernel, kernel
from components.hmm.hmms import Hmms, HmmTables
from components.hmm.tree import PDF_CLASS, FlatTree
from storage.errors import InputError, require

_NO_HMM = -1
_MISSING = -1
_END = -1  # in place of a phone: the padding that lets the last phones of an utterance out
_STATE, _ARRIVAL, _NEXT_IN_BUCKET = range(3)  # the columns of the table of new states
_SMALL_GRAPH_ARCS = 1 << 14
# The states to make room for, for each arc of the phone graph. A decoding graph needs fewer than a sentence.
_SMALL_GRAPH_GROWTH = 8
_LARGE_GRAPH_GROWTH = 2
_ARRIVALS_PER_BUCKET = 256  # at most, of one state


class TransitionCosts(NamedTuple):
    """What is added to the phone graph's costs. Both have an element for each transition id."""

    on_arc: np.ndarray  # on the arc that has this id
    on_leaving: np.ndarray  # on every way out of the state that this id leads to, but its self-loop


class Expansion(NamedTuple):
    fst: Fst  # its input labels are transition ids
    entering_ids: np.ndarray  # for each state: the transition id that leads there, or 0


@inner_kernel
def _phone_at(tables: HmmTables, window: int, place: int) -> int:
    base = len(tables.first_states) - 1
    return window // base ** (tables.tree.width - 1 - place) % base


@inner_kernel
def _is_member(tree: FlatTree, node: int, phone: int) -> bool:
    low = tree.first_members[node]
    high = tree.first_members[node + 1]
    while low < high:
        middle = (low + high) // 2
        if tree.members[middle] == phone:
            return True
        if tree.members[middle] < phone:
            low = middle + 1
        else:
            high = middle
    return False


@inner_kernel
def _find_pdf(tables: HmmTables, window: int, pdf_class: int) -> int:
    """Ask the tree for a pdf, as `Tree.pdf` does. Returns _MISSING if it has none."""
    tree = tables.tree
    node = 0
    while tree.first_children[node] < tree.first_children[node + 1]:
        value = pdf_class if tree.keys[node] == PDF_CLASS else _phone_at(tables, window, tree.keys[node])
        if tree.is_table[node]:
            child = tree.first_children[node] + value
        elif _is_member(tree, node, value):
            child = tree.first_children[node]
        else:
            child = tree.first_children[node] + 1
        if value < 0 or child >= tree.first_children[node + 1]:
            return _MISSING
        node = tree.children[child]
    return tree.pdfs[node]


@inner_kernel
def _find_row(tables: HmmTables, window: int, hmm_state: int) -> int:
    """Find the transition model's row for a state of the window's central phone, or return _MISSING."""
    state = tables.first_states[_phone_at(tables, window, tables.tree.centre)] + hmm_state
    forward_pdf = _find_pdf(tables, window, tables.pdf_classes[state, 0])
    loop_pdf = _find_pdf(tables, window, tables.pdf_classes[state, 1])
    for index in range(tables.first_rows[state], tables.first_rows[state + 1]):
        row = tables.rows[index]
        if tables.row_pdfs[row, 0] == forward_pdf and tables.row_pdfs[row, 1] == loop_pdf:
            return row
    return _MISSING


@inner_kernel
def _emitting_states(tables: HmmTables, window: int) -> int:
    phone = _phone_at(tables, window, tables.tree.centre)
    return tables.first_states[phone + 1] - tables.first_states[phone]


@kernel
def _rows_after_each_phone(tables: HmmTables) -> np.ndarray:
    """For a tree of left biphones, tabulate the row of every HMM state after every phone."""
    base = len(tables.first_states) - 1
    rows = np.empty((base, tables.first_states[-1]), np.int32)
    for left in range(base):
        for phone in range(base):
            window = left * base + phone
            for hmm_state in range(_emitting_states(tables, window)):
                rows[left, tables.first_states[phone] + hmm_state] = _find_row(tables, window, hmm_state)
    return rows


@kernel
def _first_window_with_hmm(tables: HmmTables, window: int, hmm_prefixes: dict, windows: dict) -> int:
    """Return the first window seen whose HMM has the same rows, or _MISSING if the model lacks a row."""
    prefix = 0
    for hmm_state in range(_emitting_states(tables, window)):
        row = _find_row(tables, window, hmm_state)
        if row == _MISSING:
            return _MISSING
        prefix = hmm_prefixes.setdefault(prefix * len(tables.row_pdfs) + row, len(hmm_prefixes))
    return windows.setdefault(prefix, window)


@kernel
def _next_arrivals(tables: HmmTables, hmm: int, hmm_state: int, context: int) -> list:
    """List the arrivals after each transition out of an HMM state, but its self-loop."""
    row = _find_row(tables, hmm, hmm_state)
    arrivals = []
    for transition_id in range(tables.first_ids[row], tables.first_ids[row + 1]):
        target = tables.id_targets[transition_id]
        if target != hmm_state:
            is_inside = target < _emitting_states(tables, hmm)
            arrivals.append((transition_id, context, hmm if is_inside else _NO_HMM))
    return arrivals


@inner_kernel
def _bucket(buckets: np.ndarray, state: int, arrival: int) -> int:
    """A state's copies mostly share a bucket, and the next state's take the next, which suits the cache."""
    return int(np.uint32(state + 40503 * (arrival // _ARRIVALS_PER_BUCKET)) % np.uint32(len(buckets)))


@inner_kernel
def _find_state(states: np.ndarray, buckets: np.ndarray, state: int, arrival: int) -> int:
    number = buckets[_bucket(buckets, state, arrival)]
    while number != _MISSING and (states[number, _STATE] != state or states[number, _ARRIVAL] != arrival):
        number = states[number, _NEXT_IN_BUCKET]
    return number


@inner_kernel
def _add_state(states: np.ndarray, buckets: np.ndarray, number: int, state: int, arrival: int) -> None:
    bucket = _bucket(buckets, state, arrival)
    states[number, _STATE] = state
    states[number, _ARRIVAL] = arrival
    states[number, _NEXT_IN_BUCKET] = buckets[bucket]
    buckets[bucket] = number


@kernel
def _larger_state_table(states: np.ndarray, count: int, capacity: int) -> tuple[np.ndarray, np.ndarray]:
    """Move the first `count` states into a new hash table."""
    larger = np.empty((capacity, 3), np.int32)
    buckets = np.full(capacity, _MISSING, np.int32)
    for number in range(count):
        _add_state(larger, buckets, number, states[number, _STATE], states[number, _ARRIVAL])
    return larger, buckets


@inner_kernel
def _write_arc(fst: Fst, arc: int, target: int, transition_id: int, word: int, cost: float) -> None:
    if arc < len(fst.targets):
        fst.targets[arc] = target
        fst.inputs[arc] = transition_id
        fst.outputs[arc] = word
        fst.costs[arc] = cost


@kernel
def _walk(
    phones: Fst,
    tables: HmmTables,
    context_phones: np.ndarray,
    costs: TransitionCosts,
    fst: Fst,
    entering_ids: np.ndarray,
) -> tuple[int, int, int]:
    """Write as much of the expansion as `fst` has room for, breadth first.

    Returns how many states and arcs it has in all, and a window that the model lacks, or _MISSING.
    """
    base = len(tables.first_states) - 1
    context_count = base ** (tables.tree.width - 1)
    unspoken_count = base ** (tables.tree.width - 1 - tables.tree.centre)  # of the phones not yet put out
    past_the_end = len(phones.finals)  # the state that padding leads to

    arrivals: list = [(0, 0, _NO_HMM)]
    arrival_numbers = {(0, 0, _NO_HMM): 0}
    # A step is what one phone does in one context, or what follows one arrival inside a phone. Each is worked
    # out once, as a range of `moves`, which holds the numbers of the arrivals that it may end in.
    moves = [0]
    steps = {np.int64(-1): (0, 0)}
    hmm_prefixes = {np.int64(-1): 0}
    windows = {0: np.int64(_NO_HMM)}

    capacity = 2 * len(phones.finals) + 2
    states, buckets = _larger_state_table(np.empty((0, 3), np.int32), 0, capacity)
    _add_state(states, buckets, 0, phones.start, 0)
    state_count = 1
    arc_count = 0
    source = 0
    while source < state_count:
        state = states[source, _STATE]
        arrival = states[source, _ARRIVAL]
        entering_id, context, hmm = arrivals[arrival]
        leaving_cost = costs.on_leaving[entering_id]
        ending_cost = 0.0 if state == past_the_end else phones.finals[state]
        is_inside = hmm != _NO_HMM
        has_unspoken = context % unspoken_count != 0
        if source < len(fst.finals):
            fst.finals[source] = np.inf if is_inside or has_unspoken else leaving_cost + ending_cost
            fst.first_arcs[source] = arc_count
            entering_ids[source] = entering_id
        loop_id = tables.loop_of_id[entering_id]
        if loop_id:
            _write_arc(fst, arc_count, source, loop_id, EPSILON, costs.on_arc[loop_id])
            arc_count += 1

        # After the phone graph's arcs may come one more: on through the HMM, or the padding.
        first_arc = phones.first_arcs[state]
        stop_arc = first_arc if is_inside or state == past_the_end else phones.first_arcs[state + 1]
        has_extra_arc = is_inside or (has_unspoken and ending_cost < np.inf)
        for arc in range(first_arc, stop_arc + 1 if has_extra_arc else stop_arc):
            if arc < stop_arc:
                phone = phones.inputs[arc]
                word = phones.outputs[arc]
                next_state = phones.targets[arc]
                cost = phones.costs[arc]
            else:
                phone = _END
                word = EPSILON
                next_state = state if is_inside else past_the_end
                cost = 0.0 if is_inside else ending_cost

            step = -2 - arrival if is_inside else context * (base + 1) + phone + 1
            first_move, stop_move = steps.get(step, (0, 0))
            if not first_move:
                newest_phone = max(phone, 0)
                window = context * base + newest_phone
                next_context = (context * base + context_phones[newest_phone]) % context_count
                if is_inside:
                    next_arrivals = _next_arrivals(tables, hmm, tables.id_targets[entering_id], context)
                elif phone == EPSILON:
                    next_arrivals = [(0, context, _NO_HMM)]
                elif _phone_at(tables, window, tables.tree.centre) == 0:  # the window is still filling
                    next_arrivals = [(0, next_context, _NO_HMM)]
                else:
                    next_hmm = _first_window_with_hmm(tables, window, hmm_prefixes, windows)
                    if next_hmm == _MISSING:
                        return 0, 0, window
                    next_arrivals = _next_arrivals(tables, next_hmm, 0, next_context)
                first_move = len(moves)
                for next_arrival in next_arrivals:
                    moves.append(arrival_numbers.setdefault(next_arrival, len(arrivals)))
                    if moves[-1] == len(arrivals):
                        arrivals.append(next_arrival)
                stop_move = len(moves)
                steps[step] = (first_move, stop_move)

            for move in range(first_move, stop_move):
                target = _find_state(states, buckets, next_state, moves[move])
                if target == _MISSING:
                    if state_count == len(states):
                        states, buckets = _larger_state_table(states, state_count, state_count * 3 // 2)
                    target = state_count
                    _add_state(states, buckets, target, next_state, moves[move])
                    state_count += 1
                transition_id = arrivals[moves[move]][0]
                total_cost = leaving_cost + cost + costs.on_arc[transition_id]
                _write_arc(fst, arc_count, target, transition_id, word, total_cost)
                arc_count += 1
        source += 1
    return state_count, arc_count, _MISSING


def _context_phones(phones: Fst, hmms: Hmms) -> np.ndarray:
    """Return the phone that stands for each phone in a context.

    A state after an epsilon is copied for each context that it is reached in. With left biphones, the phones
    that the tree never tells apart share a copy. Elsewhere each phone stands for itself.
    """
    is_left_biphone = (hmms.tree.width, hmms.tree.centre) == (2, 1)
    if not is_left_biphone or (phones.inputs != EPSILON).all():
        return np.arange(len(hmms.tables.first_states) - 1)
    rows = _rows_after_each_phone(hmms.tables)
    _, first_of_class, class_of_phone = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return first_of_class[class_of_phone]


def _check_phones(phones: Fst, hmms: Hmms) -> None:
    is_known = np.diff(hmms.tables.first_states) > 0
    is_known[EPSILON] = True
    highest = phones.inputs.max(initial=0)
    require(highest < len(is_known), f"the tree's model has no phone {highest}")
    if not is_known.all():
        unknown = phones.inputs[~is_known[phones.inputs]]
        require(not len(unknown), f"the tree's model has no phone {unknown.max(initial=0)}")
    require(
        (len(is_known) + 1) ** hmms.tree.width < 1 << 63,
        f"{len(is_known) - 1} phones are too many for a tree with a window of {hmms.tree.width}",
    )


def _empty_fst(state_count: int, arc_count: int) -> Fst:
    return Fst(
        start=0,
        finals=np.empty(state_count, np.float32),
        first_arcs=np.empty(state_count + 1, np.int64),
        targets=np.empty(arc_count, np.int32),
        inputs=np.empty(arc_count, np.int32),
        outputs=np.empty(arc_count, np.int32),
        costs=np.empty(arc_count, np.float32),
    )


def expand(phones: Fst, hmms: Hmms, costs: TransitionCosts | None = None) -> Expansion:
    """Replace each phone on the input side by its HMM. Output labels keep their order.

    By default, each transition costs what the transition model says.
    """
    _check_phones(phones, hmms)
    if costs is None:
        on_arc = np.append(0.0, -hmms.model.log_probs[1:].astype(np.float64))
        costs = TransitionCosts(on_arc, np.zeros_like(on_arc))
    context_phones = _context_phones(phones, hmms)
    # Room that is never written to takes no memory. If it is too little, the walk says how much is needed.
    growth = _SMALL_GRAPH_GROWTH if len(phones.targets) < _SMALL_GRAPH_ARCS else _LARGE_GRAPH_GROWTH
    state_room = growth * len(phones.targets)
    arc_room = 2 * state_room
    while True:
        fst = _empty_fst(state_room, arc_room)
        entering_ids = np.empty(state_room, np.int32)
        state_count, arc_count, window = _walk(phones, hmms.tables, context_phones, costs, fst, entering_ids)
        if window != _MISSING:
            digits = np.unravel_index(window, [len(context_phones)] * hmms.tree.width)
            named = tuple(map(int, digits))
            raise InputError(f"the tree and the transition model disagree about the phones {named}")
        if state_count <= state_room and arc_count <= arc_room:
            break
        state_room = state_count
        arc_room = arc_count
    fst.first_arcs[state_count] = arc_count
    trimmed = Fst(
        start=0,
        finals=fst.finals[:state_count],
        first_arcs=fst.first_arcs[: state_count + 1],
        targets=fst.targets[:arc_count],
        inputs=fst.inputs[:arc_count],
        outputs=fst.outputs[:arc_count],
        costs=fst.costs[:arc_count],
    )
    return Expansion(trimmed, entering_ids[:state_count])


def expand_acceptor(phones: Fst, hmms: Hmms, costs: TransitionCosts | None = None) -> Expansion:
    """Expand an acceptor that has no epsilons into one of transition ids, in which each arc is a frame."""
    fst, entering_ids = expand(phones, hmms, costs)
    acceptor = fst.with_labels(fst.inputs)
    if not hmms.tree.has_right_context:
        return Expansion(acceptor, entering_ids)
    # Filling the first window made epsilon arcs, and states that only those reach.
    is_kept = entering_ids != 0
    is_kept[acceptor.start] = True
    return Expansion(keep_states(remove_epsilons(acceptor), is_kept), entering_ids[is_kept])
