"""Learning pronunciation and silence probabilities from alignments, after Chen and others (2015).

Their correction for the word after a silence is left out: it gained nothing, and makes a graph slower.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from components.hmm.phone_set import PhoneSet
from components.hmm.word_positions import END, NONWORD, SINGLETON
from components.language.dictionary import PhoneNames
from components.language.lexicon import PronunciationCosts, rounded_costs

_PRIOR_COUNT = 2  # how many occurrences of a word weigh as much as all other words do
_MIN_PAUSE_PROBABILITY = 0.05  # and of no pause. A corpus of joined or padded words would teach certainty

_Spoken = tuple[str, PhoneNames]  # a word and its pronunciation


class Usage(NamedTuple):
    """What the alignments say of a pronunciation."""

    occurrences: int
    pause: float  # as in `PronunciationCosts`


class LearntPronunciations(NamedTuple):
    usages: Mapping[str, Mapping[PhoneNames, Usage]]  # by word, for all that it could be aligned with
    usual_pause: float  # for any other

    def costs(self, word: str, probabilities: Mapping[PhoneNames, float]) -> list[PronunciationCosts]:
        """Return the costs of a word's pronunciations, given their probabilities in the lexicon.

        One that has joined the lexicon since is a correction, and counts as much as the commonest.
        """
        usages = self.usages.get(word, {})
        commonest = max((usage.occurrences for usage in usages.values()), default=0)
        chosen = [usages.get(phones, Usage(commonest, self.usual_pause)) for phones in probabilities]
        priors = probabilities.values()
        weights = [usage.occurrences + prior for usage, prior in zip(chosen, priors, strict=True)]
        scale = max(priors) / max(weights)
        return [
            PronunciationCosts(cost=math.log(1 / (scale * weight)), pause=usage.pause)
            for usage, weight in zip(chosen, weights, strict=True)
        ]


class PronunciationCounts:
    def __init__(self, phones: PhoneSet) -> None:
        self._names = phones.base_names
        self._positions = phones.positions.of_phone.tolist()
        self._occurrences = Counter[_Spoken]()
        self._gaps = Counter[_Spoken]()  # the times that another word follows
        self._pauses = Counter[_Spoken]()  # and those of them with a silence between

    def add(self, words: Sequence[str], phones: Iterable[int]) -> None:
        """Count an utterance, given the phones of its alignment. Its edges say only how it was cut."""
        pronunciations: list[PhoneNames] = []
        before_pause = set()  # places of words
        names: list[str] = []
        for phone in phones:
            if self._positions[phone] == NONWORD:
                before_pause.add(len(pronunciations) - 1)
                continue
            names.append(self._names[phone])
            if self._positions[phone] in (END, SINGLETON):
                pronunciations.append(tuple(names))
                names = []
        spoken = list(zip(words, pronunciations, strict=True))
        self._occurrences.update(spoken)
        self._gaps.update(spoken[:-1])
        self._pauses.update(own for place, own in enumerate(spoken[:-1]) if place in before_pause)

    def learn(self, choices: Mapping[str, Iterable[PhoneNames]]) -> LearntPronunciations:
        """`choices` has the pronunciations that each word was offered."""
        usual = (self._pauses.total() + 1) / (self._gaps.total() + 2)

        def usage(spoken: _Spoken) -> Usage:
            probability = (self._pauses[spoken] + _PRIOR_COUNT * usual) / (self._gaps[spoken] + _PRIOR_COUNT)
            return Usage(self._occurrences[spoken], _pause_cost(probability))

        usages = {
            word: {phones: usage((word, phones)) for phones in choices[word]} for word in sorted(choices)
        }
        return LearntPronunciations(usages, _pause_cost(usual))


def _pause_cost(probability: float) -> float:
    bounded = min(max(probability, _MIN_PAUSE_PROBABILITY), 1 - _MIN_PAUSE_PROBABILITY)
    return float(rounded_costs(math.log((1 - bounded) / bounded)))
