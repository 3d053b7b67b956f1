"""Recognising speech with a language model that is biased to its text."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from components.aligning.search import best_path
from components.aligning.word_spans import WordSpans, word_spans
from components.hmm.expansion import expand
from components.hmm.hmms import Hmms
from components.language.language_model import LanguageModel
from components.language.lexicon import Pronunciation
from components.language.lexicon_graph import lexicon_graph
from components.language.ngram.text import Text
from components.language.pronunciation_table import PronunciationEntry, PronunciationTable

_ORDER = 3
_ACOUSTIC_SCALE = 1.25  # at 1, a fifth of wrong words are heard as they are written, and at this a tenth
_COMMON_WORDS_WEIGHT = 0.05


class Expected(NamedTuple):
    """What the recogniser may hear."""

    text: Text
    common_words: Mapping[str, float]  # with their frequencies, for speech that the text lacks
    pronunciations: Mapping[str, Sequence[Pronunciation]]  # of the words of both
    optional_silence: int


class BiasedRecogniser:
    def __init__(self, expected: Expected, hmms: Hmms) -> None:
        models = [LanguageModel.from_frequencies(expected.common_words)]
        weights = [_COMMON_WORDS_WEIGHT]
        if expected.text.words:
            models.append(LanguageModel.from_text(expected.text, _ORDER))
            weights.append(1 - _COMMON_WORDS_WEIGHT)
        model = LanguageModel.mix(models, weights)
        entries = (
            PronunciationEntry(phones, number)
            for word, number in model.numbers.items()
            for phones in expected.pronunciations[word]
        )
        table = PronunciationTable.of(sorted(entries))
        phone_graph = lexicon_graph(model.to_grammar(model.words), table, expected.optional_silence)
        self._graph = expand(phone_graph, hmms).fst
        self._words = model.words
        self._expected = expected
        self._transitions = hmms.model

    def recognise(self, scores: np.ndarray) -> tuple[list[str], WordSpans]:
        transition_ids, numbers = best_path(
            self._graph, self._transitions.pdf_of_id, _ACOUSTIC_SCALE * scores
        )
        words = [self._words[number - 1] for number in numbers.tolist()]
        choices = [self._expected.pronunciations[word] for word in words]
        spans = word_spans(transition_ids, choices, self._expected.optional_silence, self._transitions)
        return words[: len(spans.lengths)], spans
