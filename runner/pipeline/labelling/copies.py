"""Finding held-out speech in model-labelled audio, which is cut elsewhere and may have other words."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from storage.audio.excerpts import read_spans
from storage.audio.fingerprint import CLEAR_COPY, LIKELY_COPY, loudness_changes, shifted_likeness
from storage.corpus.corpus import Corpus
from storage.corpus.utterance import Utterance
from storage.errors import InputError
from storage.text.normaliser import Normaliser

_MIN_SHARED_PAIRS = 3
_MIN_SHARED_SHARE = 1 / 3  # of the pairs of the shorter text
_CANDIDATES = 3  # for each held-out utterance, whose audio is compared
_CANDIDATES_AT_ONCE = 2000


def _word_pairs(text: str | None, normaliser: Normaliser) -> set[tuple[str, str]]:
    words = normaliser.words(text or "")
    return set(pairwise(words * 2 if len(words) == 1 else words))


def _alike_in_words(held_out: Corpus, training: Corpus) -> list[tuple[int, int]]:
    """Pair the positions of utterances that share many words, where the text of either is model-labelled."""
    normaliser = Normaliser((), is_open=True)
    held_out_pairs = [_word_pairs(text, normaliser) for text in held_out.texts()]
    places_of_pair = defaultdict(list)
    for place, pairs in enumerate(held_out_pairs):
        for pair in pairs:
            places_of_pair[pair].append(place)

    is_held_out_labelled = held_out.is_model_labelled()
    is_labelled = training.is_model_labelled()
    best: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for position in np.flatnonzero(is_labelled | is_held_out_labelled.any()).tolist():
        pairs = _word_pairs(training[position].text, normaliser)
        shared = Counter(place for pair in pairs for place in places_of_pair.get(pair, ()))
        for place, count in shared.items():
            size = len(held_out_pairs[place])
            is_alike = count >= max(min(_MIN_SHARED_PAIRS, size), _MIN_SHARED_SHARE * min(size, len(pairs)))
            if is_alike and (is_labelled[position] or is_held_out_labelled[place]):
                best[place] = heapq.nlargest(_CANDIDATES, [*best[place], (count, position)])
    return [(place, position) for place in sorted(best) for _, position in best[place]]


def _loudness(corpus: Corpus, positions: set[int]) -> dict[int, np.ndarray]:
    ordered = sorted(positions)
    changes = {}
    for number, audio in read_spans([corpus[position].span for position in ordered], str(Path.cwd())):
        if isinstance(audio, InputError):
            raise audio
        changes[ordered[number]] = loudness_changes(audio.samples, audio.rate)
    return changes


def labelled_copies(held_out: Corpus, training: Corpus) -> Iterator[tuple[Utterance, Utterance]]:
    """Yield each held-out utterance with a training one that has a stretch of its very sound."""
    if not (held_out.is_model_labelled().any() or training.is_model_labelled().any()):
        return
    candidates = _alike_in_words(held_out, training)
    for first in range(0, len(candidates), _CANDIDATES_AT_ONCE):
        some = candidates[first : first + _CANDIDATES_AT_ONCE]
        of_held_out = _loudness(held_out, {place for place, _ in some})
        of_training = _loudness(training, {position for _, position in some})
        for place, position in some:
            is_short = min(len(held_out[place].words), len(training[position].words)) <= _MIN_SHARED_PAIRS
            likeness = shifted_likeness(of_held_out[place], of_training[position])
            if likeness >= (CLEAR_COPY if is_short else LIKELY_COPY):
                yield held_out[place], training[position]
