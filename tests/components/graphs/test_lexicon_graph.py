"""Spelling out words in phones, against a list of every way to say them."""

import math
from itertools import chain, product

import numpy as np
import pytest

from components.fst.fst import Fst
from components.language.grammar import word_loop
from components.language.lexicon import EVEN_COSTS, PronunciationCosts
from components.language.lexicon_graph import lexicon_graph, transcript_graph
from components.language.pronunciation_table import PronunciationEntry, PronunciationTable
from tests.components.graphs.paths import all_paths, assert_same_paths

SILENCE = 1

# There are homophones, words that begin others, and a word that is silence. Word 6 has no pronunciation.
ENTRIES = [
    PronunciationEntry((SILENCE,), word=7, costs=PronunciationCosts(2.0)),
    PronunciationEntry((2,), word=1),
    PronunciationEntry((2, 3), word=2, costs=PronunciationCosts(0.25)),
    PronunciationEntry((2, 3), word=3),
    PronunciationEntry((2, 3, 4), word=4, costs=PronunciationCosts(1.0)),
    PronunciationEntry((2, 3, 4, 2), word=5),
    PronunciationEntry((2, 3, 5), word=4, costs=PronunciationCosts(0.5)),
    PronunciationEntry((4, 3), word=2),
]


def cost_between(left, right, pause, silence):
    """The cost of going from a word to the next, with a pause or without."""
    if not silence:
        return right.cost
    pause_probability = 1 / (1 + math.exp(left.pause))
    if pause:
        return -math.log(pause_probability) + right.cost + right.after_pause
    return -math.log(1 - pause_probability) + right.cost


def ways_to_say(choices, silence, edges=EVEN_COSTS):
    """Yield the phones and the cost of each. `choices` has the entries of each word in turn."""
    for entries in product(*choices):
        costs = [edges, *(entry.costs for entry in entries), edges]
        for pauses in product([(), (silence,)] if silence else [()], repeat=len(choices) + 1):
            pieces = (entry.phones + pause for entry, pause in zip(entries, pauses[1:], strict=True))
            gaps = zip(costs, costs[1:], pauses, strict=False)
            yield (*pauses[0], *chain(*pieces)), sum(cost_between(*gap, silence) for gap in gaps)


def expected_paths(grammar, entries, silence, max_phones, edges=EVEN_COSTS):
    for words, _, grammar_cost in all_paths(grammar, max_phones):
        choices = [[entry for entry in entries if entry.word == word] for word in words]
        if sum(min((len(entry.phones) for entry in choice), default=0) for choice in choices) > max_phones:
            continue
        for phones, cost in ways_to_say(choices, silence, edges):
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
@pytest.mark.parametrize("minimise", [True, False])
@pytest.mark.parametrize("seed", [None, 0, 1])
def test_the_paths_are_the_pronunciations_with_optional_silences(seed, minimise, silence):
    grammar = word_loop(7) if seed is None else backing_off_grammar(np.random.default_rng(seed))
    graph = lexicon_graph(grammar, PronunciationTable.of(ENTRIES), silence, minimise=minimise)
    assert_same_paths(all_paths(graph, 4), expected_paths(grammar, ENTRIES, silence, 4))


@pytest.mark.parametrize("minimise", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_a_silence_costs_what_the_words_around_it_say(seed, minimise):
    rng = np.random.default_rng(seed)
    edges, *costs = (PronunciationCosts(*row) for row in rng.choice([0, 0, 1, -0.5], (9, 3)).tolist())
    entries = [entry._replace(costs=own) for entry, own in zip(ENTRIES, costs, strict=True)]
    grammar = backing_off_grammar(rng)
    graph = lexicon_graph(grammar, PronunciationTable.of(entries), SILENCE, edges, minimise=minimise)
    assert_same_paths(all_paths(graph, 4), expected_paths(grammar, entries, SILENCE, 4, edges))


def test_words_share_their_last_phones():
    table = PronunciationTable.of([PronunciationEntry((2, 4, 5), 1), PronunciationEntry((3, 4, 5), 2)])
    assert sorted(lexicon_graph(word_loop(2), table, 0).inputs.tolist()) == [0, 2, 3, 4, 5]


def test_entries_in_any_order_give_the_same_paths():
    shuffled = [ENTRIES[place] for place in np.random.default_rng(0).permutation(len(ENTRIES))]
    table = PronunciationTable.of(shuffled)
    assert table.entries() == shuffled
    graph = lexicon_graph(word_loop(7), table, SILENCE)
    assert_same_paths(all_paths(graph, 4), expected_paths(word_loop(7), ENTRIES, SILENCE, 4))


def test_words_share_their_first_phones_only_if_asked():
    table = PronunciationTable.of([PronunciationEntry((2, 3, 4), 1), PronunciationEntry((2, 3, 5), 2)])
    shared = lexicon_graph(word_loop(2), table, 0)
    apart = lexicon_graph(word_loop(2), table, 0, minimise=False)
    assert sorted(shared.inputs.tolist()) == [0, 2, 3, 4, 5]
    assert sorted(apart.inputs.tolist()) == [0, 2, 2, 3, 3, 4, 5]


@pytest.mark.parametrize("silence", [SILENCE, 0])
@pytest.mark.parametrize("words", [[1], [4], [2, 2], [4, 1, 2, 5]])
def test_a_transcript_has_every_way_to_say_it_and_no_epsilons(words, silence):
    choices = [
        [entry._replace(costs=EVEN_COSTS) for entry in ENTRIES if entry.word == word] for word in words
    ]
    graph = transcript_graph([[entry.phones for entry in choice] for choice in choices], silence)
    assert graph.labels.all()
    expected = [(phones, phones, cost) for phones, cost in ways_to_say(choices, silence)]
    assert_same_paths(all_paths(graph, 100), expected)
