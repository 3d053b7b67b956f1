"""Reading pronunciation and silence probabilities back from a decoding graph.

Determinising has moved the costs about, and only a whole path's is as it was. So each pronunciation is
followed as a sentence of one word, with and without a silence on each side, and so is the empty sentence.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from components.decoding.recovery import Biphones
from components.fst.fst import EPSILON, Fst
from components.fst.jit import inner_kernel, kernel
from components.hmm.transition_model import TransitionModel
from components.language.lexicon import Lexicon, PronunciationCosts, rounded_costs
from components.language.pronunciation_table import PronunciationEntry, PronunciationTable
from storage.errors import require

_MAX_TOKENS = 1 << 16  # far above what real graphs need
_ROUNDING_ERROR = 0.01  # a path must gain more than this, so that one around a cycle ends
_MAX_BACKOFFS = 16
_MAX_USUAL_SPREAD = 1.0  # in nats, of the words' costs. With the wrong grammar, they spread far more


class _Search(NamedTuple):
    graph: Fst
    started_phones: np.ndarray  # by input label, like the next
    transition_costs: np.ndarray
    # A token is twice a state, plus 1 once the word's label has been passed.
    tokens: np.ndarray
    costs: np.ndarray
    places: np.ndarray  # where each token may be in `tokens`


@inner_kernel
def _follow_arcs(search: _Search, place: int, phone: int, word: int, first: int, stop: int) -> int:
    """Extend a token by the arcs that start this phone, or none if it is 0. Returns the new `stop`.

    The results join the tokens from `first` to `stop`, unless they are there at a cost as low.
    """
    graph = search.graph
    state, has_word = divmod(search.tokens[place], 2)
    for arc in range(graph.first_arcs[state], graph.first_arcs[state + 1]):
        label = graph.inputs[arc]
        if search.started_phones[label] != phone or (graph.targets[arc] == state and not phone):
            continue
        gives_word = graph.outputs[arc] != EPSILON
        if gives_word and (has_word or graph.outputs[arc] != word):
            continue
        token = 2 * graph.targets[arc] + has_word + gives_word
        cost = search.costs[place] + graph.costs[arc] - search.transition_costs[label]
        earlier = search.places[token]
        is_there = first <= earlier < stop and search.tokens[earlier] == token
        if stop < _MAX_TOKENS and not (is_there and search.costs[earlier] < cost + _ROUNDING_ERROR):
            search.tokens[stop] = token
            search.costs[stop] = cost
            search.places[token] = stop
            stop += 1
    return stop


@inner_kernel
def _finish_phone(search: _Search, word: int, first: int, stop: int) -> int:
    """Add all that the tokens reach without starting a phone. Returns the new `stop`."""
    place = first
    while place < stop:
        stop = _follow_arcs(search, place, 0, word, first, stop)
        place += 1
    return stop


@inner_kernel
def _read_phone(search: _Search, phone: int, word: int, first: int, stop: int) -> tuple[int, int]:
    """Return the bounds of the tokens after one more phone."""
    new_stop = stop
    for place in range(first, stop):
        new_stop = _follow_arcs(search, place, phone, word, stop, new_stop)
    return stop, _finish_phone(search, word, stop, new_stop)


@inner_kernel
def _final_cost(search: _Search, word: int, first: int, stop: int) -> float:
    best = np.inf
    for place in range(first, stop):
        state, has_word = divmod(search.tokens[place], 2)
        if has_word or word == EPSILON:
            best = min(best, search.costs[place] + search.graph.finals[state])
    return best


@kernel
def _sentence_costs(search: _Search, table: PronunciationTable, silence: int) -> np.ndarray:
    """Return each pronunciation's cost: with no silence, with one before it, and with one after it."""
    costs = np.full((len(table.words), 3), np.inf)
    for row, word in enumerate(table.words):
        for silence_before in range(2 if silence else 1):
            search.tokens[0] = 2 * search.graph.start
            search.costs[0] = 0
            first, stop = 0, _finish_phone(search, word, 0, 1)
            if silence_before:
                first, stop = _read_phone(search, silence, word, first, stop)
            for phone in table.phones[table.starts[row] : table.starts[row] + table.lengths[row]]:
                first, stop = _read_phone(search, phone, word, first, stop)
            costs[row, silence_before] = _final_cost(search, word, first, stop)
            if silence and not silence_before:
                first, stop = _read_phone(search, silence, word, first, stop)
                costs[row, 2] = _final_cost(search, word, first, stop)
    return costs


def _transition_costs(graph: Fst, model: TransitionModel, label_count: int) -> np.ndarray:
    """Return what mkgraph.sh added for each transition id that is no self-loop, at the graph's own scale."""
    log_probs = np.append(0.0, model.log_probs[1:])
    is_loop = np.pad(model.is_self_loop & (log_probs < 0), (0, label_count - len(log_probs)))
    loop_arcs = np.flatnonzero(is_loop[graph.inputs])[:1000]
    scale = np.median(graph.costs[loop_arcs] / -log_probs[graph.inputs[loop_arcs]]) if len(loop_arcs) else 1
    loop_probabilities = np.where(model.loop_of_id > 0, np.exp(log_probs[model.loop_of_id]), 0)
    costs = (1 - scale) * np.log1p(-loop_probabilities) - log_probs
    return np.pad(costs, (0, label_count - len(costs)))


def _one_word_costs(grammar: Fst, label_count: int) -> np.ndarray:
    """Return what a grammar charges for each word as a sentence, and at EPSILON for the empty sentence."""
    backoffs = grammar.arcs().select(grammar.outputs == EPSILON)
    from_start = np.where(np.arange(grammar.state_count) == grammar.start, 0.0, np.inf)
    to_end = grammar.finals.astype(np.float64)
    for _ in range(_MAX_BACKOFFS):
        np.minimum.at(from_start, backoffs.targets, from_start[backoffs.sources] + backoffs.costs)
        np.minimum.at(to_end, backoffs.sources, to_end[backoffs.targets] + backoffs.costs)
    path_costs = from_start[grammar.sources()] + grammar.costs + to_end[grammar.targets]
    costs = np.full(max(label_count, grammar.outputs.max() + 1), np.inf)
    np.minimum.at(costs, grammar.outputs, path_costs)
    costs[EPSILON] = to_end[grammar.start]
    return costs


def _separate(sentence_costs: np.ndarray) -> np.ndarray:
    """Turn the costs of sentences into rows of `PronunciationCosts`. The first is the empty sentence's.

    Only sums are known. They are split so that the usual word costs the same after a silence as after none.
    """
    plain, silence_before, silence_after = sentence_costs.T
    first_pause = np.nanmedian(silence_before[1:] - plain[1:])
    end_cost = plain[0] - np.logaddexp(0, -first_pause)
    end_after_pause = silence_before[0] - plain[0] - first_pause
    pauses = silence_after - plain - end_after_pause
    word_costs = plain - plain[0] - np.logaddexp(0, -pauses)
    rows = np.column_stack([word_costs, silence_before - plain - first_pause, pauses])
    rows[0] = end_cost, end_after_pause, first_pause
    return rows


def with_recovered_costs(
    lexicon: Lexicon, graph: Fst, biphones: Biphones, labels: Mapping[str, int], grammar: Fst | None
) -> Lexicon:
    """Give a graph's lexicon the costs that it has there. `grammar` is that of a whole HCLG.fst."""
    keys = [(word, phones) for word, choices in lexicon.pronunciations.items() for phones in choices]
    entries = [PronunciationEntry((), EPSILON)]
    entries += (PronunciationEntry(phones, labels[word]) for word, phones in keys)
    table = PronunciationTable.of(entries)
    started_phones = biphones.meanings.started_phones
    search = _Search(
        graph=graph,
        started_phones=started_phones,
        transition_costs=_transition_costs(graph, biphones.model, len(started_phones)),
        tokens=np.zeros(_MAX_TOKENS, np.int64),
        costs=np.zeros(_MAX_TOKENS),
        places=np.zeros(2 * graph.state_count, np.int32),
    )
    sentence_costs = _sentence_costs(search, table, lexicon.optional_silence)
    sentence_costs[np.isinf(sentence_costs)] = np.nan
    if grammar:
        sentence_costs -= _one_word_costs(grammar, table.words.max() + 1)[table.words, None]
    is_known = np.isfinite(sentence_costs[:, : 3 if lexicon.optional_silence else 1]).all(axis=1)
    if not (is_known[0] and is_known[1:].any()):  # a strict grammar may have no sentence so short
        return lexicon
    if lexicon.optional_silence:
        rows = _separate(sentence_costs[is_known])
    else:
        rows = np.zeros((is_known.sum(), 3))
        rows[:, 0] = sentence_costs[is_known, 0] - sentence_costs[0, 0]
    if grammar:
        least_costs = np.full(table.words.max() + 1, np.inf)
        np.minimum.at(least_costs, table.words[is_known][1:], rows[1:, 0])
        least_costs = least_costs[np.isfinite(least_costs)]
        spread = np.median(np.abs(least_costs - np.median(least_costs)))
        require(spread <= _MAX_USUAL_SPREAD, "it was made from another language model")

    # Few rows differ, so those that are equal share one object.
    distinct_rows, row_numbers = np.unique(rounded_costs(rows), axis=0, return_inverse=True)
    distinct_costs = [PronunciationCosts(*row) for row in distinct_rows.tolist()]
    edge_number, *word_numbers = row_numbers.tolist()
    ((usual_number, _),) = Counter(word_numbers).most_common(1)
    known_keys = (key for key, has_costs in zip(keys, is_known[1:].tolist(), strict=True) if has_costs)
    costs = {
        key: distinct_costs[number]
        for key, number in zip(known_keys, word_numbers, strict=True)
        if number != usual_number
    }
    return replace(
        lexicon, costs=costs, usual_costs=distinct_costs[usual_number], edge_costs=distinct_costs[edge_number]
    )
