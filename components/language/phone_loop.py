"""The pronunciation of [unk]: any run of phones, weighed by a bigram model of the lexicon.

A network scores all speech by the phones that it hears, so a phone of noise would never win against a command
that is half like what was said. The loop fits any speech, and loses to a word only where the word fits too.
"""

import numpy as np

from components.fst.fst import EPSILON, Arcs, Fst
from components.hmm.word_positions import BEGIN, END, INTERNAL, NONWORD, WordPositions
from components.language.pronunciation_table import PronunciationTable

_COST_SCALE = 0.9  # with less it swallows commands, and with more other speech passes for them
_MAX_PHONES = 100  # the commonest; the loop grows with their square
_UNIGRAM_SHARE = 0.3  # in each phone's probability, since the loop must also run across words
_END_PROBABILITY = 0.15  # of each phone after the first


def _bigram_costs(table: PronunciationTable, positions: WordPositions) -> tuple[np.ndarray, np.ndarray]:
    """Return the loop's base phones, and the cost of each after each. The last row is for a word's start."""
    places = positions.of_phone[table.phones]
    is_speech = (places != NONWORD) & ~np.isin(table.phones, positions.silence_phones)
    bases = table.phones - places
    counts = np.bincount(bases[is_speech])
    commonest = np.argsort(-counts, kind="stable")[: min(_MAX_PHONES, np.count_nonzero(counts))]
    number_of_base = np.full(len(positions.of_phone), -1)
    number_of_base[commonest] = np.arange(len(commonest))

    numbers = np.where(is_speech, number_of_base[bases], -1)
    previous = np.roll(numbers, 1)
    previous[table.starts] = len(commonest)
    is_counted = (numbers >= 0) & (previous >= 0)
    unigrams = counts[commonest] / counts[commonest].sum()
    pair_counts = np.tile(unigrams, (len(commonest) + 1, 1))
    np.add.at(pair_counts, (previous[is_counted], numbers[is_counted]), 1)
    bigrams = pair_counts / pair_counts.sum(axis=1, keepdims=True)
    return commonest, -np.log((1 - _UNIGRAM_SHARE) * bigrams + _UNIGRAM_SHARE * unigrams)


def with_phone_loop(lexicon: Fst, word: int, table: PronunciationTable, positions: WordPositions) -> Fst:
    """Let a word be any two phones or more, in the graph that `lexicon_graph` made of a loop of words."""
    bases, costs = _bigram_costs(table, positions)
    count = len(bases)
    # A phone leads to a state of its own, and an epsilon on to the next phones, so that HMMs share those.
    after_phones = lexicon.state_count + np.arange(count)
    before_phones = after_phones + count
    entry = lexicon.state_count + 2 * count
    word_starts = np.flatnonzero(np.isfinite(lexicon.finals))
    word_end = lexicon.start

    lefts, rights = np.divmod(np.arange(count * count), count)
    inner_costs = _COST_SCALE * (costs[lefts, rights] - np.log1p(-_END_PROBABILITY))
    last_costs = _COST_SCALE * (costs[lefts, rights] - np.log(_END_PROBABILITY))
    parts = [
        lexicon.arcs(),
        Arcs(word_starts, entry, EPSILON, word, 0.0),
        Arcs(entry, after_phones, bases + BEGIN, EPSILON, _COST_SCALE * costs[-1]),
        Arcs(after_phones, before_phones, EPSILON, EPSILON, 0.0),
        Arcs(before_phones[lefts], after_phones[rights], bases[rights] + INTERNAL, EPSILON, inner_costs),
        Arcs(before_phones[lefts], word_end, bases[rights] + END, EPSILON, last_costs),
    ]
    return Fst.from_arcs(lexicon.start, np.append(lexicon.finals, np.full(2 * count + 1, np.inf)), parts)
