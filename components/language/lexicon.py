"""A model's lexicon: the pronunciations of its words, in the model's numbered phones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from components.hmm.word_positions import WordPositions

MAX_WORD_PHONES = 1000

Pronunciation = tuple[int, ...]

_SAMPLED_PAUSE_PROBABILITY = 0.25


@dataclass(frozen=True)
class Lexicon:
    pronunciations: dict[str, list[Pronunciation]]  # by word
    positions: WordPositions
    optional_silence: int  # the phone that may stand between words, or 0 if none may

    def pronounce(self, words: Sequence[str]) -> list[list[Pronunciation]]:
        """Look up the pronunciations of each word of a transcript."""
        return [self.pronunciations[word] for word in words]

    def sample_phones(self, words: Sequence[str], rng: np.random.Generator) -> np.ndarray:
        """Draw one way to say a sentence, with a silence at each end, and now and then between its words."""
        pronunciation_draws, pause_draws = rng.random((2, len(words))).tolist()
        phones = [self.optional_silence]
        for number, choices in enumerate(self.pronounce(words)):
            phones += choices[int(pronunciation_draws[number] * len(choices))]
            if number == len(words) - 1 or pause_draws[number] < _SAMPLED_PAUSE_PROBABILITY:
                phones.append(self.optional_silence)
        return np.array([phone for phone in phones if phone], np.int32)
