"""Matching the words that were heard with those of a text, in time that grows with their number alone."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import kaldialign

_MIN_ANCHOR_WORDS = 3
_MAX_ANCHOR_WORDS = 8
_ANCHOR_RARITY = 100  # an anchor is so long that only one in so many would be in the text by chance
_MAX_OCCURRENCES = 50  # of an anchor in the text
_MAX_GAP_WORDS = 16
_FREE_GAP_LETTERS = 14  # by which the two sides of a gap may differ
_MAX_GAP_RATIO = 1.6  # the same, for a longer one
_MIN_AGREEING_WORDS = 5
_NO_WORD = " "


class Pair(NamedTuple):
    """A place among the written words, and one among the heard. Mostly the same word is at both."""

    written: int
    heard: int


def agreeing_words(written: Sequence[str], heard: Sequence[str], first: Pair = Pair(0, 0)) -> list[Pair]:  # noqa: B008
    """Match two short texts by their edit distance. Their places are counted from `first`."""
    pairs = []
    written_place, heard_place = first
    for written_word, heard_word in kaldialign.align(written, heard, _NO_WORD):
        if written_word == heard_word:
            pairs.append(Pair(written_place, heard_place))
        written_place += written_word != _NO_WORD
        heard_place += heard_word != _NO_WORD
    return pairs


def _anchor_length(written: Sequence[str]) -> int:
    """A text of few words, such as digits, needs longer anchors."""
    shares = [count / len(written) for count in Counter(written).values()]
    entropy = max(-sum(share * math.log(share) for share in shares), 0.1)
    length = round(math.log(_ANCHOR_RARITY * len(written)) / entropy)
    return min(max(length, _MIN_ANCHOR_WORDS), _MAX_ANCHOR_WORDS)


def _anchored_words(written: Sequence[str], heard: Sequence[str]) -> list[Pair]:
    """Find the longest chain of shared n-grams that is in the order of both, and return their words."""
    length = _anchor_length(written)
    places = defaultdict(list)
    for place in range(len(written) - length + 1):
        places[tuple(written[place : place + length])].append(place)

    chain_ends: list[int] = []  # the lowest written place at which a chain of each length ends
    chains: list[tuple] = []  # those chains, each as its last pair and the chain before it
    for heard_place in range(len(heard) - length + 1):
        candidates = places.get(tuple(heard[heard_place : heard_place + length]), ())
        for place in reversed(candidates) if len(candidates) <= _MAX_OCCURRENCES else ():
            size = bisect_left(chain_ends, place)
            if size == len(chains) or place < chain_ends[size]:
                chain_ends[size : size + 1] = [place]
                chains[size : size + 1] = [(Pair(place, heard_place), chains[size - 1] if size else ())]

    pairs = [Pair(len(written), len(heard))]
    chain = chains[-1] if chains else ()
    while chain:
        anchor, chain = chain
        for offset in reversed(range(length)):
            pair = Pair(anchor.written + offset, anchor.heard + offset)
            if pair.written < pairs[-1].written and pair.heard < pairs[-1].heard:
                pairs.append(pair)
    return pairs[:0:-1]


def _may_be_misheard(written: Sequence[str], heard: Sequence[str]) -> bool:
    """Tell whether two sides of a gap are short, and about as long as each other."""
    shorter, longer = sorted(sum(map(len, words)) for words in (written, heard))
    return longer - shorter <= _FREE_GAP_LETTERS or longer <= _MAX_GAP_RATIO * shorter


def matching_stretches(written: Sequence[str], heard: Sequence[str]) -> list[list[Pair]]:
    """Find the stretches in which the speech follows the text, each as its words that agree.

    One that reaches the start of both begins with (-1, -1), and one that reaches the end ends beyond both.
    """
    if not (written and heard):
        return []
    start = Pair(-1, -1)
    end = Pair(len(written), len(heard))
    stretches = [[start]]
    for before, after in pairwise([start, *_anchored_words(written, heard), end]):
        first = Pair(before.written + 1, before.heard + 1)
        if after != first:
            is_short = max(after.written - first.written, after.heard - first.heard) <= _MAX_GAP_WORDS
            gap = written[first.written : after.written], heard[first.heard : after.heard]
            if is_short and _may_be_misheard(*gap):
                stretches[-1] += agreeing_words(*gap, first)
            else:
                stretches.append([])
        stretches[-1].append(after)
    fewest = min(_MIN_AGREEING_WORDS, len(written))
    return [pairs for pairs in stretches if sum(pair not in (start, end) for pair in pairs) >= fewest]
