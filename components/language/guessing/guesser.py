"""Guessing the pronunciations of words that a lexicon lacks, if a trial on its own words goes well."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from kaldialign import edit_distance

from components.language.guessing.entries import MIN_TRIAL_WORDS, Entries, choose_entries, choose_trial_words
from components.language.guessing.model import Guesses, JointModel, Phones, Reading
from components.language.guessing.spelling import Speller, in_known_letters, scripts

MAX_GUESSES = 3
MIN_RATIO = 0.3  # of a guess's probability to the best one's. Below it, under one in five is right
MAX_PHONE_ERROR = 0.2  # at which about a third of the words are right

_SPARE_SHARE = 0.01  # a model that lacks no more of the lexicon's words is not learnt again
_SHORTEST_SHARE = 0.001  # of the entries. No guess has fewer phones for its letters than these have
_REGULAR_ACCURACY = 0.9  # with such a spelling, even an outlandish word can be read
_USUAL_SHARE = 0.99  # of the held-out words
_OUTLANDISH_FACTOR = 1.3  # times their highest cost. In English, it stops `xxviii` and `qwrtpsdf`


class Accuracy(NamedTuple):
    """How well held-out words of the lexicon were guessed."""

    words: int  # that got a guess
    right_words: int
    phones: int
    phone_errors: int

    @property
    def word_accuracy(self) -> float:
        return self.right_words / max(1, self.words)

    @property
    def phone_error_rate(self) -> float:
        return self.phone_errors / max(1, self.phones)

    @property
    def is_enough(self) -> bool:
        return self.words >= MIN_TRIAL_WORDS and self.phone_error_rate <= MAX_PHONE_ERROR


def _measure(readings: Mapping[str, Reading], entries: Entries) -> Accuracy:
    errors = []
    phone_count = 0
    for spelling, reading in readings.items():
        guess = next(iter(reading.likelihoods))
        errors.append(min(edit_distance(phones, guess)["total"] for phones in entries[spelling]))
        phone_count += len(entries[spelling][0])
    return Accuracy(
        words=len(errors), right_words=errors.count(0), phones=phone_count, phone_errors=sum(errors)
    )


def _max_cost(readings: Iterable[Reading], accuracy: Accuracy) -> float:
    """Return the cost per letter above which a word is too unlike the lexicon's to be guessed."""
    if accuracy.word_accuracy >= _REGULAR_ACCURACY:
        return math.inf
    costs = [reading.cost_per_letter for reading in readings]
    return _OUTLANDISH_FACTOR * float(np.quantile(costs, _USUAL_SHARE))


def _learn(entries: Entries, held_out: set[str]) -> JointModel:
    kept = (spelling for spelling in entries if spelling not in held_out)
    return JointModel([(spelling, phones) for spelling in kept for phones in entries[spelling]])


def _likeliest(guesses: Guesses, count: int, min_ratio: float) -> Guesses:
    best = list(guesses.items())[:count]
    kept = {phones: likelihood for phones, likelihood in best if likelihood >= min_ratio * best[0][1]}
    total = sum(kept.values())
    return {phones: likelihood / total for phones, likelihood in kept.items()}


class Guesser:
    """Learns from a lexicon, and measures itself on some of its words. Phones are names or numbers."""

    def __init__(self, lexicon: Mapping[str, Iterable[Phones]]) -> None:
        self.accuracy = Accuracy(words=0, right_words=0, phones=0, phone_errors=0)  # if there is no trial
        # For each script that passes its trial. A Korean lexicon may have too few English words.
        self._max_costs: dict[str, float] = {}
        self._speller = Speller(lexicon)
        entries = choose_entries(lexicon, self._speller)
        held_out = choose_trial_words(entries)
        if not held_out:
            return
        phones_per_letter = [len(entries[spelling][0]) / len(spelling) for spelling in entries]
        self._min_phones_per_letter = float(np.quantile(phones_per_letter, _SHORTEST_SHARE, method="lower"))
        self._model = _learn(entries, held_out)
        self._hold_trial(entries, held_out)
        if self.can_guess and len(held_out) > _SPARE_SHARE * len(entries):
            self._model = _learn(entries, set())

    def _hold_trial(self, entries: Entries, held_out: set[str]) -> None:
        readings = self._read(filter(self._model.letters.issuperset, held_out))
        for script in scripts("".join(readings)):
            in_script = {word: reading for word, reading in readings.items() if script in scripts(word)}
            accuracy = _measure(in_script, entries)
            if accuracy.is_enough:
                self._max_costs[script] = _max_cost(in_script.values(), accuracy)
        guessable = {word: reading for word, reading in readings.items() if self._knows_scripts(word)}
        self.accuracy = _measure(guessable or readings, entries)

    @property
    def can_guess(self) -> bool:
        """Whether the lexicon is large and regular enough for any word to get a guess."""
        return bool(self._max_costs)

    def guess(
        self, words: Iterable[str], count: int = MAX_GUESSES, min_ratio: float = MIN_RATIO
    ) -> dict[str, Guesses]:
        """Return up to `count` pronunciations of each word that can be guessed, the likeliest first.

        Each is at least `min_ratio` times as likely as the first. A word's probabilities sum to 1.
        """
        if not self.can_guess:
            return {}
        spellings = {word: in_known_letters(self._speller.spell(word), self._model.letters) for word in words}
        readings = self._read(filter(self._knows_scripts, spellings.values()))
        return {
            word: _likeliest(readings[spelling].likelihoods, count, min_ratio)
            for word, spelling in spellings.items()
            if spelling in readings and self._is_plausible(spelling, readings[spelling])
        }

    def _knows_scripts(self, spelling: str) -> bool:
        names = scripts(spelling)
        return bool(names) and names <= self._max_costs.keys()

    def _is_plausible(self, spelling: str, reading: Reading) -> bool:
        return reading.cost_per_letter <= max(self._max_costs[script] for script in scripts(spelling))

    def _read(self, spellings: Iterable[str]) -> dict[str, Reading]:
        """Read each spelling. One is left out if all its pronunciations are too short for it."""
        distinct = sorted(set(spellings))
        readings = {}
        for spelling, reading in zip(distinct, self._model.pronounce(distinct), strict=True):
            likelihoods = {
                phones: likelihood
                for phones, likelihood in reading.likelihoods.items()
                if len(phones) / len(spelling) >= self._min_phones_per_letter
            }
            if likelihoods:
                readings[spelling] = reading._replace(likelihoods=likelihoods)
        return readings
