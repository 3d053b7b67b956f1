"""Holding utterances out. The choice follows from their keys alone, and not from a seed or their order."""

import hashlib
import heapq
from typing import NamedTuple

import numpy as np

from storage.corpus.corpus import Corpus
from storage.errors import require

_MIN_UTTERANCES = 4
_USUAL_MIN_HELD_OUT = 10
_MAX_HELD_OUT = 200


class Split(NamedTuple):
    training: Corpus
    held_out: Corpus


def random_rank(name: str) -> bytes:
    """Return a key that sorts names into an order that looks random."""
    return hashlib.sha256(name.encode()).digest()


def shuffled(corpus: Corpus) -> Corpus:
    ranks = list(map(random_rank, corpus.keys()))
    return corpus[np.array(sorted(range(len(ranks)), key=ranks.__getitem__), np.int64)]


def hold_out(corpus: Corpus, share: float) -> Split:
    """Hold out about this share of the utterances that have a transcript, within sensible bounds."""
    has_text = corpus.text_lengths() > 0
    total = int(has_text.sum())
    require(
        total >= _MIN_UTTERANCES,
        f"{corpus.name} has {total} utterances, too few to hold some out: cut long recordings into"
        f" {_MIN_UTTERANCES} or more with a segments file or a manifest's start and end,"
        " or give other audio as --valid",
    )
    fewest = min(_USUAL_MIN_HELD_OUT, total // _MIN_UTTERANCES)
    count = max(fewest, min(_MAX_HELD_OUT, round(share * total)))
    ranked = zip(map(random_rank, corpus[has_text].keys()), np.flatnonzero(has_text).data, strict=True)
    is_held_out = np.zeros(len(corpus), bool)
    is_held_out[[position for _, position in heapq.nsmallest(count, ranked)]] = True
    return Split(training=corpus[~is_held_out], held_out=corpus[is_held_out])
