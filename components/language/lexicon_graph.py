"""Spelling out the words of a graph in phones: what Kaldi does by composing with L, and calls LG.

General composition and determinisation would reach the same graph. Since its shape is known, it is made
directly: the words that leave a state share their first phones, and then equal states are merged.

From a loop over all the words it makes L itself, and from one sentence the graph that aligns it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from components.fst.algorithms import remove_epsilons
from components.fst.fst import EPSILON, Arcs, Fst, joined_ranges
from components.fst.minimisation import merge_equal_states
from components.language.grammar import sentence_acceptor
from components.language.lexicon import EVEN_COSTS, Pronunciation, PronunciationCosts
from components.language.pronunciation_table import PronunciationEntry, PronunciationTable


class _Paths(NamedTuple):
    """A path for each pronunciation of each arc's word, sorted by source and then by pronunciation."""

    sources: np.ndarray
    pronunciations: np.ndarray
    targets: np.ndarray
    costs: np.ndarray


def _paths_of(grammar: Fst, table: PronunciationTable) -> _Paths:
    by_word = np.argsort(table.words)
    count_of_word = np.bincount(table.words, minlength=grammar.outputs.max() + 1)
    first_of_word = np.cumsum(count_of_word) - count_of_word
    count_of_arc = count_of_word[grammar.outputs]
    arcs = np.repeat(np.arange(len(count_of_arc), dtype=np.int32), count_of_arc)
    pronunciations = by_word[joined_ranges(first_of_word[grammar.outputs], count_of_arc)].astype(np.int32)
    sources = grammar.sources()[arcs]

    order = np.argsort(sources.astype(np.int64) << 32 | pronunciations)
    arcs = arcs[order]
    pronunciations = pronunciations[order]
    costs = grammar.costs[arcs] + table.costs[pronunciations]
    return _Paths(sources[order], pronunciations, grammar.targets[arcs], costs)


def _with_paths_after_pauses(paths: _Paths, table: PronunciationTable, state_count: int) -> _Paths:
    """Add a copy of each path, which leaves the state that is `state_count` further on."""
    copies = paths._replace(
        sources=paths.sources + state_count, costs=paths.costs + table.after_pause_costs[paths.pronunciations]
    )
    return _Paths(*map(np.append, paths, copies))


class _WordEnds(NamedTuple):
    """The states where a silence may come: one for each state of the grammar and cost of a pause there."""

    states: np.ndarray
    grammar_states: np.ndarray
    pause_costs: np.ndarray


def _with_word_ends(
    paths: _Paths, table: PronunciationTable, start: int, first_pause: float, first_state: int
) -> tuple[_Paths, _WordEnds, int]:
    """Lead the paths to word ends, numbered from `first_state`. Returns those too, and a sentence's first."""
    pause_costs, kinds = np.unique(np.append(table.pause_costs, np.float32(first_pause)), return_inverse=True)
    keys = np.append(paths.targets, start).astype(np.int64) << 32 | kinds[np.append(paths.pronunciations, -1)]
    keys, numbers = np.unique(keys, return_inverse=True)
    targets = (first_state + numbers).astype(np.int32)
    ends = _WordEnds(first_state + np.arange(len(keys)), keys >> 32, pause_costs[keys.astype(np.int32)])
    return paths._replace(targets=targets[:-1]), ends, int(targets[-1])


def _shared_prefix_lengths(paths: _Paths, table: PronunciationTable) -> np.ndarray:
    """Count the first phones that each path has in common with the one before. A last phone never counts."""
    lengths = np.zeros(len(paths.sources), np.int32)
    sharing = np.flatnonzero(paths.sources[1:] == paths.sources[:-1]) + 1
    depth = 0
    while len(sharing):
        current = paths.pronunciations[sharing]
        previous = paths.pronunciations[sharing - 1]
        both_go_on = np.minimum(table.lengths[current], table.lengths[previous]) > depth + 1
        sharing = sharing[both_go_on & (table.phone_at(current, depth) == table.phone_at(previous, depth))]
        depth += 1
        lengths[sharing] = depth
    return lengths


class _Speller:
    """Makes the arcs of the paths, and states for them from `first_state` on."""

    def __init__(
        self, paths: _Paths, table: PronunciationTable, first_state: int, share_prefixes: bool
    ) -> None:
        self.state_count = first_state
        self._table = table
        self._paths = paths
        if share_prefixes:
            self._shared = _shared_prefix_lengths(self._paths, table)
        else:
            self._shared = np.zeros(len(self._paths.sources), np.int32)
        # A word's label goes on the first phone that its path shares with neither neighbour.
        self._label_places = np.maximum(self._shared, np.append(self._shared[1:], np.int32(0)))
        self._reached_states = self._paths.sources.copy()
        self._paid_costs = np.zeros(len(self._shared), np.float32)

    def _new_states(self, count: int) -> np.ndarray:
        self.state_count += count
        return np.arange(self.state_count - count, self.state_count, dtype=np.int32)

    def prefix_arcs(self) -> Iterator[Arcs]:
        """Yield the shared first phones. Each costs what the cheapest word beyond it does, to aid pruning."""
        paths = self._paths
        active = np.arange(len(self._shared))
        for depth in range(self._label_places.max(initial=0)):
            active = active[self._label_places[active] > depth]
            starts_branch = self._shared[active] <= depth
            first_paths = active[starts_branch]
            branch_of_path = np.cumsum(starts_branch) - 1
            cheapest = np.minimum.reduceat(paths.costs[active], np.flatnonzero(starts_branch))
            states = self._new_states(len(first_paths))
            yield Arcs(
                sources=self._reached_states[first_paths],
                targets=states,
                inputs=self._table.phone_at(paths.pronunciations[first_paths], depth),
                outputs=EPSILON,
                costs=cheapest - self._paid_costs[first_paths],
            )
            self._reached_states[active] = states[branch_of_path]
            self._paid_costs[active] = cheapest[branch_of_path]

    def suffix_arcs(self) -> Iterator[Arcs]:
        """After `prefix_arcs`, yield the arcs that have the words' labels, and then the phones after those.

        Paths with the same pronunciation and target share a tail. Its states are numbered from its end.
        """
        paths = self._paths
        table = self._table
        tail_keys = paths.targets.astype(np.int64) << 32 | paths.pronunciations
        tail_keys, tail_of_path = np.unique(tail_keys, return_inverse=True)
        tail_pronunciations = tail_keys.astype(np.int32)
        word_ends = (tail_keys >> 32).astype(np.int32)
        phones_left = table.lengths[paths.pronunciations] - 1 - self._label_places
        tail_lengths = np.zeros(len(tail_keys), np.int32)
        np.maximum.at(tail_lengths, tail_of_path, phones_left)
        tail_offsets = np.cumsum(tail_lengths) - tail_lengths
        last_states = self.state_count + tail_offsets
        tail_states = self._new_states(int(tail_lengths.sum()))

        targets = np.where(
            phones_left > 0, last_states[tail_of_path] + phones_left - 1, word_ends[tail_of_path]
        )
        yield Arcs(
            sources=self._reached_states,
            targets=targets.astype(np.int32),
            inputs=table.phone_at(paths.pronunciations, self._label_places),
            outputs=table.words[paths.pronunciations],
            costs=paths.costs - self._paid_costs,
        )

        targets = tail_states - 1
        has_states = tail_lengths > 0
        targets[tail_offsets[has_states]] = word_ends[has_states]
        last_phones = table.starts[tail_pronunciations] + table.lengths[tail_pronunciations] - 1
        phones = table.phones[np.repeat(last_phones + last_states, tail_lengths) - tail_states]
        yield Arcs(sources=tail_states, targets=targets, inputs=phones, outputs=EPSILON, costs=0.0)


def _pause_arcs(ends: _WordEnds, optional_silence: int, after_pause_offset: int) -> list[Arcs]:
    if not optional_silence:
        return [Arcs(ends.states, ends.grammar_states, EPSILON, EPSILON, 0.0)]
    after_pause_states = ends.grammar_states + after_pause_offset
    return [
        Arcs(ends.states, after_pause_states, optional_silence, EPSILON, np.logaddexp(0, ends.pause_costs)),
        Arcs(ends.states, ends.grammar_states, EPSILON, EPSILON, np.logaddexp(0, -ends.pause_costs)),
    ]


def lexicon_graph(
    grammar: Fst,
    table: PronunciationTable,
    optional_silence: int,
    edge_costs: PronunciationCosts = EVEN_COSTS,
    *,
    minimise: bool = True,
) -> Fst:
    """Make a transducer from phones to the grammar's words. Words that have no pronunciation are dropped.

    `optional_silence` may come around any word, unless it is 0. Words start from the grammar's states, which
    keep their numbers; and if a silence changes what they cost, from copies of those that follow a silence.
    """
    paths = _paths_of(grammar, table)
    backoff_arcs = grammar.arcs().select(grammar.outputs == EPSILON)._replace(inputs=EPSILON)
    parts = [backoff_arcs]
    finals = grammar.finals + np.float32(edge_costs.cost)
    offset = 0  # from a state to its copy
    if optional_silence and (table.after_pause_costs.any() or edge_costs.after_pause):
        offset = grammar.state_count
        paths = _with_paths_after_pauses(paths, table, offset)
        sources = backoff_arcs.sources + offset
        parts.append(backoff_arcs._replace(sources=sources, targets=backoff_arcs.targets + offset))
        finals = np.append(finals, finals + np.float32(edge_costs.after_pause))
    paths, ends, start = _with_word_ends(paths, table, grammar.start, edge_costs.pause, len(finals))
    parts += _pause_arcs(ends, optional_silence, offset)

    first_prefix_state = len(finals) + len(ends.states)
    speller = _Speller(paths, table, first_prefix_state, share_prefixes=minimise)
    parts += speller.prefix_arcs()
    first_tail_state = speller.state_count
    parts += speller.suffix_arcs()
    finals = np.pad(finals, (0, speller.state_count - len(finals)), constant_values=np.inf)
    del speller, paths
    graph = Fst.from_arcs(start, finals, parts)
    if not minimise:
        return graph
    del parts
    tail_states = np.arange(first_tail_state, graph.state_count, dtype=np.int32)
    prefix_states = np.arange(first_prefix_state, first_tail_state, dtype=np.int32)
    return merge_equal_states(graph, np.append(tail_states, prefix_states[::-1]))


def transcript_graph(pronunciations: Sequence[Sequence[Pronunciation]], optional_silence: int) -> Fst:
    """Make an acceptor, with no epsilons, of every way to say a transcript of one word or more.

    `pronunciations` has those of each word in turn.
    """
    table = PronunciationTable.of(
        PronunciationEntry(phones, word=place)
        for place, choices in enumerate(pronunciations, 1)
        for phones in choices
    )
    sentence = sentence_acceptor(np.arange(1, len(pronunciations) + 1))
    graph = lexicon_graph(sentence, table, optional_silence, minimise=False)
    return remove_epsilons(graph.with_labels(graph.inputs))
