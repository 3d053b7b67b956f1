"""Guessing the pronunciations of words that a lexicon lacks, if a trial on its own words goes well."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np
from kaldialign import edit_distance

from components.language.guessing.alignment import MAX_RUN
from components.language.guessing.model import Guesses, JointModel, Phones
from components.language.guessing.spelling import Speller, in_known_letters, scripts

MAX_GUESSES = 3
MIN_RATIO = 0.3  # of a guess's probability to the best one's
MAX_PHONE_ERROR = 0.2
MIN_TRIAL_WORDS = 20

_MAX_TRIAL_WORDS = 500  # of each script
_TRIAL_SHARE = 0.2
_SPARE_SHARE = 0.01  # a model that lacks no more of the lexicon's words is not learnt again
_MAX_WORDS = 500_000  # to learn from
_SHORTEST_SHARE = 0.001  # of the entries. No guess has fewer phones for its letters than these have

_Entries = dict[str, list[Phones]]  # by spelling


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


def _spoken_entries(lexicon: Mapping[str, Iterable[Phones]], speller: Speller) -> _Entries:
    """Return the entries whose letters stand for their phones, shuffled in a way that is always the same."""
    pairs = [(speller.spell(word), tuple(phones)) for word in lexicon for phones in lexicon[word]]
    pairs = [pair for pair in pairs if 0 < len(pair[1]) <= MAX_RUN * len(pair[0])]
    # A phone for silence or noise is only ever the whole of a word.
    speech_phones = set(chain.from_iterable(phones for _, phones in pairs if len(phones) > 1))
    entries: _Entries = {}
    for spelling, phones in pairs:
        if (len(spelling) == 1 or phones[0] in speech_phones) and phones not in entries.get(spelling, ()):
            entries.setdefault(spelling, []).append(phones)
    spellings = sorted(sorted(entries), key=lambda spelling: zlib.crc32(spelling.encode(errors="replace")))
    return {spelling: sorted(entries[spelling]) for spelling in spellings[:_MAX_WORDS]}


def _choose_trial_words(spellings: Iterable[str]) -> dict[str, list[str]]:
    """Choose some words of each script to hold out. The others still have every letter."""
    candidates = defaultdict(list)
    kept_letters: set[str] = set()
    for spelling in spellings:
        if not kept_letters.issuperset(spelling):
            kept_letters.update(spelling)
            continue
        for script in scripts(spelling):
            candidates[script].append(spelling)
    return {
        script: words[: min(_MAX_TRIAL_WORDS, int(_TRIAL_SHARE * len(words)))]
        for script, words in candidates.items()
        if _TRIAL_SHARE * len(words) >= MIN_TRIAL_WORDS
    }


def _learn(entries: _Entries, held_out: set[str]) -> JointModel:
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
        self.accuracy = Accuracy(
            words=0, right_words=0, phones=0, phone_errors=0
        )  # a tiny lexicon has no trial
        self._good_scripts: set[str] = set()  # a Korean lexicon may have too few English words
        self._speller = Speller(lexicon)
        entries = _spoken_entries(lexicon, self._speller)
        trial_words = _choose_trial_words(entries)
        if not trial_words:
            return
        phones_per_letter = [len(entries[spelling][0]) / len(spelling) for spelling in entries]
        self._min_phones_per_letter = float(np.quantile(phones_per_letter, _SHORTEST_SHARE, method="lower"))
        held_out = set(chain.from_iterable(trial_words.values()))
        self._model = _learn(entries, held_out)
        self._good_scripts = {
            script for script, words in trial_words.items() if self._measure(words, entries).is_enough
        }
        guessable = [spelling for spelling in held_out if scripts(spelling) <= self._good_scripts]
        self.accuracy = self._measure(guessable or held_out, entries)
        if self.can_guess and len(held_out) > _SPARE_SHARE * len(entries):
            self._model = _learn(entries, set())

    @property
    def can_guess(self) -> bool:
        """Whether the lexicon is large and regular enough for any word to get a guess."""
        return bool(self._good_scripts)

    def guess(
        self, words: Iterable[str], count: int = MAX_GUESSES, min_ratio: float = MIN_RATIO
    ) -> dict[str, Guesses]:
        """Return up to `count` pronunciations of each word that can be guessed, the likeliest first.

        Each is at least `min_ratio` times as likely as the first. A word's probabilities sum to 1.
        """
        if not self.can_guess:
            return {}
        spellings = {}
        for word in words:
            spelling = in_known_letters(self._speller.spell(word), self._model.letters)
            if (names := scripts(spelling)) and names <= self._good_scripts:
                spellings[word] = spelling
        return {
            word: _likeliest(guesses, count, min_ratio)
            for word, guesses in zip(spellings, self._pronounce(list(spellings.values())), strict=True)
            if guesses
        }

    def _pronounce(self, spellings: list[str]) -> Iterator[Guesses]:
        for spelling, guesses in zip(spellings, self._model.pronounce(spellings), strict=True):
            yield {
                phones: likelihood
                for phones, likelihood in guesses.items()
                if len(phones) / len(spelling) >= self._min_phones_per_letter
            }

    def _measure(self, held_out: Iterable[str], entries: _Entries) -> Accuracy:
        spellings = list(filter(self._model.letters.issuperset, held_out))
        errors = []
        phone_count = 0
        for spelling, guesses in zip(spellings, self._pronounce(spellings), strict=True):
            if guesses:
                guess = next(iter(guesses))
                errors.append(min(edit_distance(phones, guess)["total"] for phones in entries[spelling]))
                phone_count += len(entries[spelling][0])
        return Accuracy(
            words=len(errors), right_words=errors.count(0), phones=phone_count, phone_errors=sum(errors)
        )
