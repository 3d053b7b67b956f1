"""Finding the phones that the transcripts have too seldom, and words that would bring more of them."""

import bisect
import heapq
import sys
from collections import Counter, defaultdict
from itertools import chain
from typing import NamedTuple

from components.language.dictionary import NOISE_PHONE, Dictionary
from components.language.inventory import MAX_PHONES, MIN_OCCURRENCES, count_phones
from runner.pipeline.findings.finding import Finding, counted

_WORDS_PER_PHONE = 3
_MIN_STEM_LENGTH = 6  # in letters. Shorter words begin others by chance


class PhoneCoverage(NamedTuple):
    unit: str  # `phone`, or `letter` if there is no lexicon
    counts: dict[str, int]  # of the spoken words that have each, the rarest first
    words_of_rare: dict[str, list[str]]  # a few words for each that is rare or unseen

    @property
    def has_too_many(self) -> bool:
        return sum(count > 0 for count in self.counts.values()) > MAX_PHONES


def _derived_count(word: str, sorted_words: list[str]) -> int:
    """Count the words that begin with this one. An everyday word has many, and a name has few."""
    if len(word) < _MIN_STEM_LENGTH:
        return 0
    return bisect.bisect(sorted_words, word + chr(sys.maxunicode)) - bisect.bisect(sorted_words, word)


def _words_with(rare: list[str], word_counts: Counter[str], dictionary: Dictionary) -> dict[str, list[str]]:
    """Choose words that have each phone however they are said, if possible from the corpus's own."""
    if not rare:
        return {}
    wanted = set(rare)
    sorted_words = sorted(dictionary.words)
    candidates = defaultdict(list)
    for word in dict.fromkeys(chain(word_counts, dictionary.words)):
        choices = dictionary.pronunciations(word)
        for phone in wanted.intersection(chain.from_iterable(choices)):
            is_optional = not all(phone in choice for choice in choices)
            derived_count = _derived_count(word, sorted_words)
            candidates[phone].append((is_optional, -word_counts[word], -derived_count, word))
    return {
        phone: [word for *_, word in heapq.nsmallest(_WORDS_PER_PHONE, candidates[phone])] for phone in rare
    }


def measure_coverage(word_counts: Counter[str], dictionary: Dictionary) -> PhoneCoverage:
    """Count the phones as `build` does, but with no guesses for the words that the lexicon lacks."""
    occurrences = count_phones({word: dictionary.pronunciations(word) for word in word_counts}, word_counts)
    phones = {*occurrences, *dictionary.phone_places} - {*dictionary.silence_phones, NOISE_PHONE}
    ranked = sorted(phones, key=lambda phone: (occurrences[phone], phone))
    rare = [phone for phone in ranked if occurrences[phone] < MIN_OCCURRENCES] if word_counts else []
    return PhoneCoverage(
        unit="letter" if dictionary.spells_by_letters else "phone",
        counts={phone: occurrences[phone] for phone in ranked},
        words_of_rare=_words_with(rare, word_counts, dictionary),
    )


def find_rare_phones(coverage: PhoneCoverage) -> list[Finding]:
    unit = coverage.unit
    unseen = {}
    rare = {}
    for phone, words in coverage.words_of_rare.items():
        examples = f"as in {', '.join(words)}"
        if count := coverage.counts[phone]:
            rare[phone] = f"{counted(count, 'time')}, {examples}"
        else:
            unseen[phone] = examples
    if coverage.has_too_many:
        remedy = f"A model may have {MAX_PHONES} {unit}s in all, so give a --lexicon that has fewer phones"
    else:
        remedy = f"It takes {MIN_OCCURRENCES} spoken words to learn a {unit}"
    return [
        Finding(
            kind="unseen_phones",
            title="Phones that no transcript has",
            remedy="Record words that have them, or the model cannot learn them",
            cases=unseen,
        ),
        Finding(
            kind="rare_phones",
            title=f"Rare {unit}s",
            remedy=remedy,
            cases=rare,
            stops_build=coverage.has_too_many,
        ),
    ]
