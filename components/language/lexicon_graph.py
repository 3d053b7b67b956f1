"""Spelling out the words of a graph in phones: what Kaldi does by composing with L, and calls LG.

General composition and determinisation would reach the same graph. Since its shape is known, it is made
directly: the words that leave a state share their first phones, and the arcs that take one pronunciation into
one state share its last.

From a loop over all the words it makes L itself, and from one sentence the graph that aligns it.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from components.fst.algorithms import remove_epsilons
from components.fst.fst import EPSILON, Arcs, Fst, joined_ranges
from components.language.grammar import sentence_acceptor
from components.language.lexicon import Pronunciation

_SILENCE_COST = math.log(2)  # of a silence between two words, and of none


class PronunciationEntry(NamedTuple):
    phones: Pronunciation
    word: int
    cost: float = 0.0


class PronunciationTable(NamedTuple):
    """A lexicon as arrays, with an element for each pronunciation."""

    words: np.ndarray
    costs: np.ndarray
    starts: np.ndarray  # in `phones`
    lengths: np.ndarray
    phones: np.ndarray  # of all of them, end to end

    @classmethod
    def of(cls, entries: Iterable[PronunciationEntry]) -> "PronunciationTable":
        """Keep the entries' order. Only neighbours can share first phones, so sort them for that."""
        pronunciations, words, costs = zip(*entries, strict=True)
        lengths = np.array([len(phones) for phones in pronunciations], np.int32)
        return cls(
            words=np.array(words, np.int32),
            costs=np.array(costs, np.float32),
            starts=np.cumsum(lengths) - lengths,
            lengths=lengths,
            phones=np.fromiter(itertools.chain.from_iterable(pronunciations), np.int32),
        )

    def entries(self) -> list[PronunciationEntry]:
        phones = self.phones.tolist()
        columns = self.starts.tolist(), self.lengths.tolist(), self.words.tolist(), self.costs.tolist()
        return [
            PronunciationEntry(tuple(phones[start : start + length]), word, cost)
            for start, length, word, cost in zip(*columns, strict=True)
        ]

    def phone_at(self, pronunciations: np.ndarray, places: np.ndarray | int) -> np.ndarray:
        return self.phones[self.starts[pronunciations] + places]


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
    """Makes the arcs that spell the words.

    Each of the grammar's states keeps its number, and words start there. It has a second state too, numbered
    after all of those, where words end and a silence may follow.
    """

    def __init__(self, grammar: Fst, table: PronunciationTable, share_prefixes: bool) -> None:
        self.state_count = 2 * grammar.state_count
        self._first_word_end = grammar.state_count
        self._table = table
        self._paths = _paths_of(grammar, table)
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
        word_ends = (tail_keys >> 32).astype(np.int32) + self._first_word_end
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


def lexicon_graph(
    grammar: Fst, table: PronunciationTable, optional_silence: int, *, share_prefixes: bool = True
) -> Fst:
    """Make a transducer from phones to the grammar's words. Words that have no pronunciation are dropped.

    The grammar's states keep their numbers. `optional_silence` may come around any word, unless it is 0.
    """
    speller = _Speller(grammar, table, share_prefixes)
    parts = [*speller.prefix_arcs(), *speller.suffix_arcs()]
    finals = np.full(speller.state_count, np.inf, np.float32)
    finals[: grammar.state_count] = grammar.finals
    del speller

    backoff_arcs = grammar.arcs().select(grammar.outputs == EPSILON)
    parts.append(backoff_arcs._replace(inputs=EPSILON))
    word_starts = np.arange(grammar.state_count, dtype=np.int32)
    word_ends = word_starts + grammar.state_count
    if optional_silence:
        parts.append(Arcs(word_ends, word_starts, optional_silence, EPSILON, _SILENCE_COST))
        parts.append(Arcs(word_ends, word_starts, EPSILON, EPSILON, _SILENCE_COST))
    else:
        parts.append(Arcs(word_ends, word_starts, EPSILON, EPSILON, 0.0))
    return Fst.from_arcs(word_ends[grammar.start], finals, parts)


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
    graph = lexicon_graph(sentence, table, optional_silence, share_prefixes=False)
    return remove_epsilons(graph.with_labels(graph.inputs))
