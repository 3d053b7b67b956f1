"""Spelling out words in phones, against a list of every way to say them."""

import math
from itertools import chain, product

import numpy as np
import pytest

from components.fst.fst import Fst
from components.language.grammar import word_loop
from components.language.lexicon_graph import (
    PronunciationEntry,
    PronunciationTable,
    lexicon_graph,
    transcript_graph,
)
from tests.components.graphs.paths import all_paths, assert_same_paths

SILENCE = 1

# There are homophones, words that begin others, and a word that is silence. Word 6 has no pronunciation.
ENTRIES = [
    PronunciationEntry((SILENCE,), word=7, cost=2.0),
    PronunciationEntry((2,), word=1),
    PronunciationEntry((2, 3), word=2, cost=0.25),
    PronunciationEntry((2, 3), word=3),
    PronunciationEntry((2, 3, 4), word=4, cost=1.0),
    PronunciationEntry((2, 3, 4, 2), word=5),
    PronunciationEntry((2, 3, 5), word=4, cost=0.5),
    PronunciationEntry((4, 3), word=2),
]


def ways_to_say(choices, silence):
    """Yield the phones and the cost of each. `choices` has the entries of each word in turn."""
    pauses = [(), (silence,)] if silence else [()]
    pause_cost = (len(choices) + 1) * math.log(len(pauses))
    for entries in product(*choices):
        for first, *others in product(pauses, repeat=len(choices) + 1):
            pieces = (entry.phones + pause for entry, pause in zip(entries, others, strict=True))
            yield (*first, *chain(*pieces)), pause_cost + sum(entry.cost for entry in entries)


def expected_paths(grammar, entries, silence, max_phones):
    for words, _, grammar_cost in all_paths(grammar, max_phones):
        choices = [[entry for entry in entries if entry.word == word] for word in words]
        if sum(min((len(entry.phones) for entry in choice), default=0) for choice in choices) > max_phones:
            continue
        for phones, cost in ways_to_say(choices, silence):
            if len(phones) <= max_phones:
                yield phones, words, grammar_cost + cost


def backing_off_grammar(rng):
    """State 0 has every word, and the others have a few and back off to it."""
    arcs = [(0, int(rng.integers(1, 4)), word, rng.random()) for word in range(1, 8)]
    for state in 1, 2, 3:
        arcs.append((state, 0, 0, rng.random()))
        arcs += [(state, int(rng.integers(4)), word, rng.random()) for word in rng.permutation(7)[:3] + 1]
    return Fst.acceptor_from_list(1, arcs, {0: 0.5, 2: 0.25})


@pytest.mark.parametrize("silence", [SILENCE, 0])
@pytest.mark.parametrize("share_prefixes", [True, False])
@pytest.mark.parametrize("seed", [None, 0, 1])
def test_the_paths_are_the_pronunciations_with_optional_silences(seed, share_prefixes, silence):
    grammar = word_loop(7) if seed is None else backing_off_grammar(np.random.default_rng(seed))
    graph = lexicon_graph(grammar, PronunciationTable.of(ENTRIES), silence, share_prefixes=share_prefixes)
    assert_same_paths(all_paths(graph, 4), expected_paths(grammar, ENTRIES, silence, 4))


def test_entries_in_any_order_give_the_same_paths():
    shuffled = [ENTRIES[place] for place in np.random.default_rng(0).permutation(len(ENTRIES))]
    table = PronunciationTable.of(shuffled)
    assert table.entries() == shuffled
    graph = lexicon_graph(word_loop(7), table, SILENCE)
    assert_same_paths(all_paths(graph, 4), expected_paths(word_loop(7), ENTRIES, SILENCE, 4))


def test_words_share_their_first_phones_only_if_asked():
    table = PronunciationTable.of([PronunciationEntry((2, 3, 4), 1), PronunciationEntry((2, 3, 5), 2)])
    shared = lexicon_graph(word_loop(2), table, 0)
    apart = lexicon_graph(word_loop(2), table, 0, share_prefixes=False)
    assert sorted(shared.inputs.tolist()) == [0, 2, 3, 4, 5]
    assert sorted(apart.inputs.tolist()) == [0, 2, 2, 3, 3, 4, 5]


@pytest.mark.parametrize("silence", [SILENCE, 0])
@pytest.mark.parametrize("words", [[1], [4], [2, 2], [4, 1, 2, 5]])
def test_a_transcript_has_every_way_to_say_it_and_no_epsilons(words, silence):
    choices = [[entry._replace(cost=0) for entry in ENTRIES if entry.word == word] for word in words]
    graph = transcript_graph([[entry.phones for entry in choice] for choice in choices], silence)
    assert graph.labels.all()
    expected = [(phones, phones, cost) for phones, cost in ways_to_say(choices, silence)]
    assert_same_paths(all_paths(graph, 100), expected)
