"""Choosing the weights of a mixture of language models, by text that they were not made from."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from components.language.language_model import LanguageModel
from components.language.ngram.table import BOUNDARY
from components.language.ngram.text import Text
from storage.errors import require

MIN_WEIGHT = 0.1  # a source may hold commands that no held-out sentence has
MAX_NEW_WEIGHT = 0.5  # new text always suits itself best, and says nothing of what the base is for
USUAL_NEW_WEIGHT = 0.3  # where there is too little text to tune on

_SAMPLE_TOKENS = 1_000_000
_FOLDS = 5
_ENOUGH_TOKENS = 20_000  # held out, to tune a few weights
_MIN_SENTENCES = 10
_MAX_ROUNDS = 200
_TOLERANCE = 1e-5


class Source(NamedTuple):
    """One part of a mixture."""

    name: str  # for messages
    model: LanguageModel
    word_counts: Counter[str]  # an ARPA file's words all count 0
    sample: Text | None = None  # the start of its text, if it has one

    @classmethod
    def from_text(cls, name: str, text: Text) -> "Source":
        require(text.words, f"{name} has no words")
        word_counts = text.word_counts()
        sample = text.head(_SAMPLE_TOKENS)
        return cls(name, LanguageModel.from_text(text), word_counts, sample)

    @classmethod
    def from_model(cls, name: str, model: LanguageModel) -> "Source":
        return cls(name, model, Counter(dict.fromkeys(model.words, 0)))


class Mixture(NamedTuple):
    model: LanguageModel
    weights: list[float]  # of the transcripts or the base, and then of each source


def _floored(weights: np.ndarray, floor: float) -> np.ndarray:
    """Scale weights to sum to 1, with none below `floor`."""
    is_floored = np.zeros(len(weights), bool)
    while True:
        free_share = 1 - floor * is_floored.sum()
        scaled = np.where(is_floored, floor, weights * free_share / weights[~is_floored].sum())
        if (scaled >= floor).all():
            return scaled
        is_floored |= scaled < floor


def _best_weights(probabilities: np.ndarray) -> list[float]:
    """Run EM on a row of probabilities for each model. A token that no model has is ignored."""
    probabilities = probabilities[:, probabilities.any(axis=0)]
    weights = np.full(len(probabilities), 1 / len(probabilities))
    floor = min(MIN_WEIGHT, 0.5 / len(weights))
    for _ in range(_MAX_ROUNDS if probabilities.size else 0):
        earlier = weights
        weights = _floored(weights * (probabilities / (weights @ probabilities)).mean(axis=1), floor)
        if np.abs(weights - earlier).max() < _TOLERANCE:
            break
    return weights.tolist()


def _probabilities(models: Sequence[LanguageModel], text: Text) -> np.ndarray:
    return np.exp(-np.array([model.costs(text) for model in models]))


def tune_weights(models: Sequence[LanguageModel], held_out: Sequence[Sequence[str]]) -> list[float]:
    """Return the weights that make these sentences likeliest, among those that starve no model."""
    return _best_weights(_probabilities(models, Text.of(held_out)))


def _trials(text: Text, groups: np.ndarray) -> list[tuple[LanguageModel, Text]]:
    """Hold out some groups of sentences in turn. Returns a model of the rest, and the part held out."""
    folds = (groups % _FOLDS)[text.sentence_numbers()]
    trials = []
    held_out_tokens = 0
    for fold in range(_FOLDS):
        is_held_out = folds == fold
        if held_out_tokens < _ENOUGH_TOKENS and is_held_out.any() and not is_held_out.all():
            trials.append((LanguageModel.from_text(text.part(~is_held_out)), text.part(is_held_out)))
            held_out_tokens += int(is_held_out.sum())
    return trials


def _stretches(sentence_count: int) -> np.ndarray:
    """Group sentences with their neighbours, which share names and topics."""
    return np.arange(sentence_count) * _FOLDS // max(sentence_count, _FOLDS)


def mix_with_transcripts(
    sources: Sequence[Source],
    transcripts: Sequence[Sequence[str]],
    speakers: Sequence[Hashable] | None,
    name: str = "the transcripts",
) -> Mixture:
    """Mix sources with a model of training transcripts. `speakers` has the speaker of each, if known.

    The weights are tuned on each speaker's transcripts, with a model of the other speakers'.
    """
    text = Text.of(transcripts)
    require(text.words, f"{name} has no words")
    models = [source.model for source in sources]
    groups = _stretches(sum(map(bool, transcripts)))
    if speakers is not None:
        numbers: dict[Hashable, int] = {}
        spoken = [speaker for speaker, words in zip(speakers, transcripts, strict=True) if words]
        if len(set(spoken)) > 1:
            groups = np.array([numbers.setdefault(speaker, len(numbers)) for speaker in spoken])
    weights = [1 / (1 + len(models))] * (1 + len(models))
    if models and (trials := _trials(text, groups)):
        weights = _best_weights(np.hstack([_probabilities([own, *models], part) for own, part in trials]))
    return Mixture(LanguageModel.mix([LanguageModel.from_text(text), *models], weights), weights)


def _tuned_new_weight(base: LanguageModel, sources: Sequence[Source]) -> float:
    columns = []
    for source in sources:
        sentence_count = int(np.count_nonzero(source.sample.tokens == BOUNDARY)) if source.sample else 0
        if source.sample and sentence_count >= _MIN_SENTENCES:
            others = [other.model for other in sources if other is not source]
            for own, part in _trials(source.sample, _stretches(sentence_count)):
                probabilities = _probabilities([base, own, *others], part)
                columns.append([probabilities[0], probabilities[1:].mean(axis=0)])
    if not columns:
        return USUAL_NEW_WEIGHT
    return min(_best_weights(np.hstack(columns))[1], MAX_NEW_WEIGHT)


def mix_with_base(base: LanguageModel, sources: Sequence[Source], weight: float | None = None) -> Mixture:
    """Mix new sources into a model. They share `weight` equally, which is from 0 to 1.

    Without one, it is tuned on held-out parts of their text, between MIN_WEIGHT and MAX_NEW_WEIGHT.
    """
    if not sources:
        return Mixture(base, [1.0])
    if weight is None:
        weight = _tuned_new_weight(base, sources)
    weights = [1 - weight, *[weight / len(sources)] * len(sources)]
    return Mixture(LanguageModel.mix([base, *(source.model for source in sources)], weights), weights)
