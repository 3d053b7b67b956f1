"""A table as an FST with a state for each history, and back."""

from typing import NamedTuple

import numpy as np

from components.fst.fst import EPSILON, Arcs, Fst, joined_ranges
from components.language.ngram.table import (
    ABSENT,
    BOUNDARY,
    Listing,
    NGrams,
    Table,
    find_rows,
    from_listings,
    pair_keys,
    run_starts,
)

MAX_ORDER = 10
_EMPTY_HISTORY = 0
_START = 1


def to_acceptor(table: Table, labels: np.ndarray) -> Fst:
    """Make the grammar in which word i has labels[i]. State 0 is the empty history, and 1 is <s>."""
    parts = []
    final_parts = []
    state_count = 1
    # For each n-gram of the order below: the state of its longest suffix that is a history, and the cost
    # of backing off to there. The second is 0 in a normalised model.
    states = np.array([_EMPTY_HISTORY], np.int32)
    skipped = np.zeros(1, np.float32)
    for level, ngrams in enumerate(table):
        is_history = np.zeros(len(ngrams), bool)
        if level + 1 < len(table):
            is_history[table[level + 1].histories] = True
        if level == 0:
            is_history[BOUNDARY] = True
        sources = states[ngrams.histories]
        states = states[ngrams.suffixes]
        skipped = skipped[ngrams.suffixes] + ngrams.backoff_costs
        new_states = np.arange(state_count, state_count + np.count_nonzero(is_history), dtype=np.int32)
        state_count += len(new_states)
        parts.append(Arcs(new_states, states[is_history], EPSILON, EPSILON, skipped[is_history]))
        states[is_history] = new_states
        skipped[is_history] = 0

        is_end = ngrams.words == BOUNDARY
        final_parts.append((sources[is_end], ngrams.costs[is_end]))
        arc_labels = labels[ngrams.words]
        parts.append(Arcs(sources, states, arc_labels, arc_labels, ngrams.costs + skipped).select(~is_end))
    finals = np.full(state_count, np.inf, np.float32)
    for final_states, costs in final_parts:
        finals[final_states] = costs
    return Fst.from_arcs(_START, finals, parts)


class _Backoffs(NamedTuple):
    targets: np.ndarray  # for each state; ABSENT for the empty history
    costs: np.ndarray


def _without_bare_states(fst: Fst, is_backoff: np.ndarray) -> Fst:
    """Lead arcs past the states that have nothing but a back-off arc. Some stand for no one history."""
    is_bare = (np.diff(fst.first_arcs) == 1) & np.isinf(fst.finals)
    is_bare[is_bare] = is_backoff[fst.first_arcs[:-1][is_bare]]
    is_bare[fst.start] = False
    targets = fst.targets.copy()
    costs = fst.costs.copy()
    for _ in range(MAX_ORDER):
        arcs = np.flatnonzero(is_bare[targets])
        onward = fst.first_arcs[targets[arcs]]
        targets[arcs] = fst.targets[onward]
        costs[arcs] += fst.costs[onward]
    return fst._replace(targets=targets, costs=costs)


class _Level(NamedTuple):
    """The states whose histories are one word shorter than an order, and what leaves them."""

    states: np.ndarray
    histories: np.ndarray  # a row of words for each state
    arc_rows: np.ndarray  # the n-gram of each arc that has a word
    arcs: np.ndarray


def _levels(fst: Fst, root: int) -> list[_Level] | None:
    """Name each state's history by the fewest words that lead to it. None if they are too many."""
    levels: list[_Level] = []
    is_named = np.zeros(fst.state_count, bool)
    is_named[[root, fst.start]] = True
    states = np.array([root])
    histories = np.zeros((1, 0), np.int32)
    while len(states):
        if len(levels) == MAX_ORDER:
            return None
        arc_counts = fst.first_arcs[states + 1] - fst.first_arcs[states]
        arcs = joined_ranges(fst.first_arcs[states], arc_counts)
        has_word = fst.outputs[arcs] > 0
        owners = np.repeat(np.arange(len(states)), arc_counts)[has_word]
        arcs = arcs[has_word]
        rows = np.column_stack([histories[owners], fst.outputs[arcs]])
        levels.append(_Level(states, histories, rows, arcs))

        is_new = ~is_named[fst.targets[arcs]]
        states, firsts = np.unique(fst.targets[arcs[is_new]], return_index=True)
        histories = rows[is_new][firsts]
        is_named[states] = True
        if len(levels) == 1 and fst.start != root:
            states = np.append(fst.start, states)
            histories = np.vstack([np.full((1, 1), BOUNDARY, np.int32), histories])
    return levels


def _listing(fst: Fst, level: _Level, backoffs: _Backoffs, next_states: np.ndarray) -> Listing:
    """List an order's n-grams. `next_states` are those of the histories that are as long as they are."""
    is_final = np.isfinite(fst.finals[level.states])
    ends = np.pad(level.histories[is_final], ((0, 0), (0, 1)), constant_values=BOUNDARY)
    targets = fst.targets[level.arcs]
    backoff_costs = np.where(np.isin(targets, next_states, kind="table"), backoffs.costs[targets], 0)
    of_words = Listing(level.arc_rows, fst.costs[level.arcs], backoff_costs.astype(np.float32))
    return of_words.joined(Listing(ends, fst.finals[level.states[is_final]], np.zeros(len(ends), np.float32)))


def _has_shape(fst: Fst, levels: list[_Level], backoffs: _Backoffs, table: Table) -> bool:
    """Tell whether each arc goes to the longest history that it could."""
    longest = levels[0].states  # for each n-gram of an order, the state of its longest suffix that has one
    for order, level in enumerate(levels, 1):
        longest = longest[table[order - 1].suffixes]
        if order < len(levels):
            following = levels[order]
            places = find_rows(table, following.histories)
            if not np.array_equal(backoffs.targets[following.states], longest[places]):
                return False
            longest[places] = following.states
        if not np.array_equal(fst.targets[level.arcs], longest[find_rows(table, level.arc_rows)]):
            return False
    return True


def from_acceptor(fst: Fst) -> tuple[Table, np.ndarray] | None:
    """Read a grammar back, or return None if it is no n-gram model. An arc whose output is ABSENT is ignored.

    With the table comes the label of each word, from word 1.
    """
    sources = fst.sources()
    is_backoff = fst.outputs == EPSILON
    backoff_counts = np.bincount(sources[is_backoff], minlength=fst.state_count)
    roots = np.flatnonzero(backoff_counts == 0)
    if len(roots) != 1 or backoff_counts.max() > 1 or np.isinf(fst.finals[roots[0]]):
        return None
    keys = np.sort(pair_keys(sources, fst.outputs)[fst.outputs > 0])
    if not len(keys) or not run_starts(keys).all():
        return None
    root = int(roots[0])
    labels = np.unique(fst.outputs[(sources == root) & (fst.outputs > 0)])
    words = np.full(fst.outputs.max() + 2, ABSENT, np.int32)  # the last is for ABSENT itself
    words[np.append(EPSILON, labels)] = np.arange(len(labels) + 1)
    if (words[fst.outputs[fst.outputs > 0]] == ABSENT).any():
        return None

    fst = _without_bare_states(fst._replace(outputs=words[fst.outputs]), is_backoff)
    backoffs = _Backoffs(np.full(fst.state_count, ABSENT), np.zeros(fst.state_count, np.float32))
    backoffs.targets[sources[is_backoff]] = fst.targets[is_backoff]
    backoffs.costs[sources[is_backoff]] = fst.costs[is_backoff]
    levels = _levels(fst, root)
    if levels is None:
        return None
    next_states = [*(level.states for level in levels[1:]), np.zeros(0, np.int32)]
    first, *longer = (
        _listing(fst, level, backoffs, states) for level, states in zip(levels, next_states, strict=True)
    )
    by_word = np.argsort(first.rows[:, 0])
    backoff_costs = first.backoff_costs[by_word]
    backoff_costs[BOUNDARY] = backoffs.costs[fst.start]
    table = from_listings(NGrams.of_words(first.costs[by_word]).with_backoff_costs(backoff_costs), longer)
    return (table, labels) if _has_shape(fst, levels, backoffs, table) else None
