"""A model's lexicon: the pronunciations of its words, in the model's numbered phones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from components.hmm.word_positions import WordPositions

MAX_WORD_PHONES = 1000

Pronunciation = tuple[int, ...]

_SAMPLED_PAUSE_PROBABILITY = 0.25
_STEPS_PER_NAT = 16


class PronunciationCosts(NamedTuple):
    """Kaldi's pronunciation and silence probabilities, as negated logarithms."""

    cost: float = 0.0  # straight after another word
    after_pause: float = 0.0  # is added to that after a silence
    pause: float = 0.0  # how much more a silence after the word costs than none


EVEN_COSTS = PronunciationCosts()


def rounded_costs(costs: ArrayLike) -> np.ndarray:
    """Round costs, since words can share states of a graph only where theirs are equal."""
    return np.rint(np.multiply(costs, _STEPS_PER_NAT)) / _STEPS_PER_NAT + 0.0  # never -0.0


@dataclass(frozen=True)
class Lexicon:
    pronunciations: dict[str, list[Pronunciation]]  # by word
    positions: WordPositions
    optional_silence: int  # the phone that may stand between words, or 0 if none may
    # By word and pronunciation. Any other has `usual_costs`.
    costs: Mapping[tuple[str, Pronunciation], PronunciationCosts] = field(default_factory=dict)
    usual_costs: PronunciationCosts = EVEN_COSTS
    # Those of a sentence's end, and for `pause` its start, as if they were one word between two sentences.
    edge_costs: PronunciationCosts = EVEN_COSTS
    has_phone_loop: bool = False  # whether [unk] also stands for any run of phones
    has_tolls: bool = False  # whether its HCLr.fst is made quick by `with_tolls`

    def pronounce(self, words: Sequence[str]) -> list[list[Pronunciation]]:
        """Look up the pronunciations of each word of a transcript."""
        return [self.pronunciations[word] for word in words]

    def say_in_a_row(self, words: Sequence[str], limit: int = 4) -> list[Pronunciation]:
        """Return some ways to say words with no pause between them, or none if any word is lacking."""
        ways = product(*(self.pronunciations.get(word, ()) for word in words))
        return [tuple(chain.from_iterable(way)) for way in islice(ways, limit)]

    def sample_phones(self, words: Sequence[str], rng: np.random.Generator) -> np.ndarray:
        """Draw one way to say a sentence, with a silence at each end, and now and then between its words."""
        pronunciation_draws, pause_draws = rng.random((2, len(words))).tolist()
        phones = [self.optional_silence]
        for number, choices in enumerate(self.pronounce(words)):
            phones += choices[int(pronunciation_draws[number] * len(choices))]
            if number == len(words) - 1 or pause_draws[number] < _SAMPLED_PAUSE_PROBABILITY:
                phones.append(self.optional_silence)
        return np.array([phone for phone in phones if phone], np.int32)
