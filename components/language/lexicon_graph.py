"""A language model with its words spelt out in phones: what Kaldi calls LG.

General composition and determinization would reach it too. Knowing its shape, it is made directly: the words
that leave a state share their first phones, and the ways into a state share the rest.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from components.fst.fst import Arcs, Transducer, runs
from components.language.lexicon import EVEN_CHANCE, Pronunciation


class Pronunciations(NamedTuple):
    """An element for each, in the order of their phones."""

    words: np.ndarray
    costs: np.ndarray
    starts: np.ndarray  # in `phones`
    lengths: np.ndarray
    phones: np.ndarray

    @classmethod
    def of(cls, entries: Iterable[tuple[Pronunciation, int, float]]) -> "Pronunciations":
        """From phones, a word's number and a cost."""
        ways, words, costs = zip(*sorted(entries), strict=True)
        lengths = np.array([len(own) for own in ways], np.int32)
        starts, phones = np.cumsum(lengths) - lengths, np.fromiter(chain.from_iterable(ways), np.int32)
        return cls(np.array(words, np.int32), np.array(costs, np.float32), starts, lengths, phones)


class _Exits(NamedTuple):
    """Each way to say each word that leaves a state of the language model, by state and then by phones."""

    sources: np.ndarray
    ways: np.ndarray
    targets: np.ndarray
    costs: np.ndarray


def _exits(grammar: Transducer, said: Pronunciations) -> _Exits:
    by_word, sizes = np.argsort(said.words), np.bincount(said.words, minlength=grammar.outputs.max() + 1)
    counts = sizes[grammar.outputs]
    arcs = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    ways = by_word[runs((np.cumsum(sizes) - sizes)[grammar.outputs], counts)].astype(np.int32)
    sources = grammar.arcs().sources[arcs]
    order = np.argsort(sources.astype(np.int64) << 32 | ways)
    arcs, ways = arcs[order], ways[order]
    return _Exits(sources[order], ways, grammar.targets[arcs], grammar.costs[arcs] + said.costs[ways])


def _shared(exits: _Exits, said: Pronunciations) -> np.ndarray:
    """How many first phones each has in common with the one before. The last is never shared."""
    shared = np.zeros(len(exits.ways) + 1, np.int32)
    alike = np.flatnonzero(exits.sources[1:] == exits.sources[:-1]) + 1
    while len(alike):
        depth, one, other = shared[alike[0]], exits.ways[alike], exits.ways[alike - 1]
        goes_on = np.minimum(said.lengths[one], said.lengths[other]) > depth + 1
        alike = alike[
            goes_on & (said.phones[said.starts[one] + depth] == said.phones[said.starts[other] + depth])
        ]
        shared[alike] += 1
    return shared


class _Builder:
    """Each state of the language model keeps its number, and has a twin before it that allows a silence."""

    def __init__(self, grammar: Transducer, said: Pronunciations) -> None:
        self.said, self.exits, self.twins = said, _exits(grammar, said), len(grammar.finals)
        self.states, self.shared = 2 * self.twins, _shared(self.exits, said)
        self.certain = np.maximum(self.shared[:-1], self.shared[1:])  # the phone that tells the word
        self.nodes, self.paid = self.exits.sources.copy(), np.zeros(len(self.certain), np.float32)

    def _new_states(self, number: int) -> np.ndarray:
        self.states += number
        return np.arange(self.states - number, self.states, dtype=np.int32)

    def _phones(self, ways: np.ndarray, places: np.ndarray | int) -> np.ndarray:
        return self.said.phones[self.said.starts[ways] + places]

    def beginnings(self) -> Iterator[Arcs]:
        """Each costs what the cheapest word beyond it does, so that a decoder can prune early."""
        exits, live = self.exits, np.arange(len(self.certain))
        for depth in count():
            if not len(live := live[self.certain[live] > depth]):
                return
            opens = self.shared[live] <= depth
            leaders, which = live[opens], np.cumsum(opens) - 1
            least = np.minimum.reduceat(exits.costs[live], np.flatnonzero(opens))
            states, phones = self._new_states(len(leaders)), self._phones(exits.ways[leaders], depth)
            yield Arcs(self.nodes[leaders], states, phones, 0, least - self.paid[leaders])
            self.nodes[live], self.paid[live] = states[which], least[which]

    def endings(self) -> Iterator[Arcs]:
        """After `beginnings`."""
        exits, lengths = self.exits, self.said.lengths
        pairs, which = np.unique(exits.targets.astype(np.int64) << 32 | exits.ways, return_inverse=True)
        ways, ends = pairs.astype(np.int32), (pairs >> 32).astype(np.int32) + self.twins
        left = lengths[exits.ways] - 1 - self.certain  # phones, after the one that tells the word
        sizes = np.zeros(len(pairs), np.int32)
        np.maximum.at(sizes, which, left)
        # A tail's states are numbered from its end, so each leads to the one before.
        bases, states = self.states + np.cumsum(sizes) - sizes, self._new_states(int(sizes.sum()))
        yield Arcs(
            self.nodes,
            np.where(left > 0, bases[which] + left - 1, ends[which]).astype(np.int32),
            self._phones(exits.ways, self.certain),
            self.said.words[exits.ways],
            exits.costs - self.paid,
        )
        targets = states - 1
        targets[(bases - (self.states - len(states)))[sizes > 0]] = ends[sizes > 0]
        lasts = self.said.starts[ways] + lengths[ways] - 1
        yield Arcs(states, targets, self.said.phones[np.repeat(lasts + bases, sizes) - states], 0, 0.0)


def word_graph(grammar: Transducer, said: Pronunciations, silence: int) -> Transducer:
    """From phones to words. Words that have no pronunciation are dropped."""
    builder, arcs, own = (
        _Builder(grammar, said),
        grammar.arcs(),
        np.arange(len(grammar.finals), dtype=np.int32),
    )
    backs_off, twins = grammar.outputs == 0, own + builder.twins
    parts = [
        *builder.beginnings(),
        *builder.endings(),
        Arcs(arcs.sources[backs_off], grammar.targets[backs_off], 0, 0, grammar.costs[backs_off]),
        Arcs(twins, own, silence, 0, EVEN_CHANCE),
        Arcs(twins, own, 0, 0, EVEN_CHANCE),
    ]
    finals = np.append(grammar.finals, np.full(builder.states - builder.twins, np.inf, np.float32))
    del builder, arcs
    return Transducer.of(grammar.start + len(own), finals, parts)
