"""Grammars: acceptors of word numbers, Kaldi's G. In a language model's, an epsilon arc backs off."""

import math

import numpy as np

from components.fst.fst import EPSILON, Arcs, Fst
from components.language.ngram.probabilities import cost_at_rank

DROPPED = -1  # for `renumber_words`

_MAX_NEW_WORDS_SHARE = 0.1  # of the probability that has no history


def sentence_acceptor(words: np.ndarray) -> Fst:
    """Make the grammar that accepts these words in this order, and nothing else."""
    states = np.arange(len(words))
    finals = np.append(np.full(len(words), np.inf), 0)
    return Fst.acceptor(0, finals, states, states + 1, words, np.zeros(len(words)))


def word_loop(word_count: int) -> Fst:
    """Make the grammar of one state that accepts the words numbered from 1, in any order and at no cost."""
    words = np.arange(1, word_count + 1)
    return Fst.from_arcs(0, np.zeros(1), [Arcs(sources=0, targets=0, inputs=words, outputs=words, costs=0.0)])


def renumber_words(grammar: Fst, new_numbers: np.ndarray) -> Fst:
    """Make the acceptor of new_numbers[output label], without the arcs for which that is DROPPED."""
    labels = new_numbers[grammar.outputs]
    arcs = grammar.arcs()._replace(inputs=labels, outputs=labels)
    return Fst.from_arcs(grammar.start, grammar.finals, [arcs.select(labels != DROPPED)])


def _unigram_state(grammar: Fst) -> int:
    """Find the state of the empty history, which has an arc for every word."""
    return int(np.diff(grammar.first_arcs).argmax())


def unigram_probabilities(grammar: Fst) -> dict[int, float]:
    """Return the probability of each word number where there is no history."""
    state = _unigram_state(grammar)
    arcs = slice(grammar.first_arcs[state], grammar.first_arcs[state + 1])
    return dict(zip(grammar.outputs[arcs].tolist(), np.exp(-grammar.costs[arcs]).tolist(), strict=True))


def add_words(grammar: Fst, words: np.ndarray, rank: float) -> Fst:
    """Let new words come anywhere. The words that are likelier than each hold the share `rank` of speech."""
    state = _unigram_state(grammar)
    unigram_costs = grammar.costs[grammar.first_arcs[state] : grammar.first_arcs[state + 1]]
    least_cost = math.log(max(1, len(words)) / _MAX_NEW_WORDS_SHARE)
    new_arcs = Arcs(state, state, words, words, max(cost_at_rank(unigram_costs, rank), least_cost))
    return Fst.from_arcs(grammar.start, grammar.finals, [grammar.arcs(), new_arcs])


def mix(general: Fst, domain: Fst, domain_weight: float) -> Fst:
    """Mix two grammars. They share the empty history, so a sentence may change over as it backs off.

    State 0 of `domain` must be its empty history, as it is in a `LanguageModel`'s.
    """
    general_cost = -math.log1p(-domain_weight)
    domain_cost = -math.log(domain_weight)
    unigram_state = _unigram_state(general)
    new_state_of = np.append(unigram_state, general.state_count + np.arange(domain.state_count - 1))

    finals = np.concatenate([general.finals, domain.finals[1:], [np.inf]])
    finals[unigram_state] = -np.logaddexp(
        -finals[unigram_state] - general_cost, -domain.finals[0] - domain_cost
    )
    start = len(finals) - 1

    general_sources = general.sources()
    general_arcs = general.arcs()._replace(
        costs=general.costs + np.where(general_sources == unigram_state, general_cost, 0)
    )
    domain_sources = domain.sources()
    domain_arcs = Arcs(
        sources=new_state_of[domain_sources],
        targets=new_state_of[domain.targets],
        inputs=domain.inputs,
        outputs=domain.outputs,
        costs=domain.costs + np.where(domain_sources == 0, domain_cost, 0),
    )
    start_arcs = [
        Arcs(start, general.start, EPSILON, EPSILON, general_cost),
        Arcs(start, new_state_of[domain.start], EPSILON, EPSILON, domain_cost),
    ]
    return Fst.from_arcs(start, finals, [general_arcs, domain_arcs, *start_arcs])
