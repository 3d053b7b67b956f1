"""Learning pronunciation and silence probabilities from alignments, after Chen and others (2015)."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from components.hmm.phone_set import PhoneSet
from components.hmm.word_positions import END, NONWORD, SINGLETON
from components.language.dictionary import PhoneNames
from components.language.lexicon import PronunciationCosts, rounded_costs

_PRIOR_COUNT = 2  # how many occurrences of a word weigh as much as what is known without them
_MIN_PAUSE_PROBABILITY = 0.05  # and of no pause. A corpus of joined or padded words would teach certainty

_Spoken = tuple[str, PhoneNames]  # a word and its pronunciation


class Usage(NamedTuple):
    """What the alignments say of a pronunciation."""

    occurrences: int
    costs: PronunciationCosts  # of the silences around it, and not of choosing it


class LearntPronunciations(NamedTuple):
    usages: Mapping[str, Mapping[PhoneNames, Usage]]  # by word, for all that it could be aligned with
    usual_pause: float  # as in `PronunciationCosts`, for any other

    def costs(self, word: str, probabilities: Mapping[PhoneNames, float]) -> list[PronunciationCosts]:
        """Return the costs of a word's pronunciations, given their probabilities in the lexicon.

        One that has joined the lexicon since is a correction, and counts as much as the commonest.
        """
        usages = self.usages.get(word, {})
        commonest = max((usage.occurrences for usage in usages.values()), default=0)
        new_usage = Usage(commonest, PronunciationCosts(pause=self.usual_pause))
        chosen = [usages.get(phones, new_usage) for phones in probabilities]
        weights = [
            usage.occurrences + prior for usage, prior in zip(chosen, probabilities.values(), strict=True)
        ]
        scale = max(probabilities.values()) / max(weights)
        return [
            usage.costs._replace(cost=usage.costs.cost - math.log(scale * weight))
            for usage, weight in zip(chosen, weights, strict=True)
        ]


class PronunciationCounts:
    """Counts what lies between words. An utterance's edges say only how it was cut."""

    def __init__(self, phones: PhoneSet) -> None:
        self._names = phones.base_names
        self._positions = phones.positions.of_phone.tolist()
        self._occurrences = Counter[_Spoken]()
        self._gaps = Counter[tuple[_Spoken, bool, _Spoken]]()  # two words, and whether a silence parts them

    def add(self, words: Sequence[str], phones: Iterable[int]) -> None:
        """Count an utterance, given the phones that were aligned with its words."""
        pronunciations = []
        follows_pause = [False]
        names: list[str] = []
        for phone in phones:
            if self._positions[phone] == NONWORD:
                follows_pause[-1] = True
                continue
            names.append(self._names[phone])
            if self._positions[phone] in (END, SINGLETON):
                pronunciations.append(tuple(names))
                follows_pause.append(False)
                names = []
        spoken = list(zip(words, pronunciations, strict=True))
        self._occurrences.update(spoken)
        for (left, right), has_pause in zip(pairwise(spoken), follows_pause[1:], strict=False):
            self._gaps[left, has_pause, right] += 1

    def _pause_probabilities(self) -> defaultdict[_Spoken, float]:
        """Return the probability of a silence after each pronunciation."""
        gap_counts = Counter[_Spoken]()
        pause_counts = Counter[_Spoken]()
        for (left, has_pause, _), count in self._gaps.items():
            gap_counts[left] += count
            pause_counts[left] += count * has_pause
        usual = _bounded((pause_counts.total() + 1) / (gap_counts.total() + 2))
        probabilities = defaultdict[_Spoken, float](lambda: usual)
        for spoken, count in gap_counts.items():
            probabilities[spoken] = _bounded(
                (pause_counts[spoken] + _PRIOR_COUNT * usual) / (count + _PRIOR_COUNT)
            )
        return probabilities

    def learn(self, choices: Mapping[str, Iterable[PhoneNames]]) -> LearntPronunciations:
        """`choices` has the pronunciations that each word was offered."""
        pause_probabilities = self._pause_probabilities()
        seen = Counter[tuple[bool, _Spoken]]()
        expected = defaultdict[tuple[bool, _Spoken], float](float)  # by the words that came before
        for (left, has_pause, right), count in self._gaps.items():
            seen[has_pause, right] += count
            expected[True, right] += count * pause_probabilities[left]
            expected[False, right] += count * (1 - pause_probabilities[left])

        def usage(spoken: _Spoken) -> Usage:
            cost, cost_after_pause = (
                math.log((expected[key] + _PRIOR_COUNT) / (seen[key] + _PRIOR_COUNT))
                for key in ((False, spoken), (True, spoken))
            )
            costs = [cost, cost_after_pause - cost, _pause_cost(pause_probabilities[spoken])]
            return Usage(self._occurrences[spoken], PronunciationCosts(*rounded_costs(costs).tolist()))

        usages = {
            word: {phones: usage((word, phones)) for phones in choices[word]} for word in sorted(choices)
        }
        return LearntPronunciations(usages, float(rounded_costs(_pause_cost(pause_probabilities["", ()]))))


def _bounded(probability: float) -> float:
    return min(max(probability, _MIN_PAUSE_PROBABILITY), 1 - _MIN_PAUSE_PROBABILITY)


def _pause_cost(probability: float) -> float:
    return math.log((1 - probability) / probability)
