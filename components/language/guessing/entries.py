"""Choosing the entries of a lexicon to learn from, and those to hold out for a trial."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain

from components.language.guessing.alignment import MAX_RUN
from components.language.guessing.model import Phones
from components.language.guessing.spelling import Speller, scripts

MIN_TRIAL_WORDS = 20

_MAX_TRIAL_WORDS = 500  # of each script
_TRIAL_SHARE = 0.2
_MAX_LETTERS = 1_200_000  # of each script, to learn from. CMUdict has a million

Entries = dict[str, list[Phones]]  # by spelling


def _shuffled(words: Iterable[str]) -> list[str]:
    """Return words in an order that looks random, and is the same whatever their case and their order."""
    return sorted(sorted(words), key=lambda word: zlib.crc32(word.lower().encode(errors="replace")))


def _sample_entries(lexicon: Mapping[str, Iterable[Phones]], speller: Speller) -> Entries:
    """Take entries until each script has enough, and then only one more for each of its letters."""
    entries: Entries = {}
    sizes = Counter[str]()  # in letters, by script
    full_letters: set[str] = set()  # those that no more entries are needed for
    for word in _shuffled(lexicon):
        spelling = speller.spell(word)
        if full_letters.issuperset(spelling):
            continue
        pronunciations = {phones for phones in lexicon[word] if 0 < len(phones) <= MAX_RUN * len(spelling)}
        entries[spelling] = sorted(pronunciations.union(entries.get(spelling, ())))
        for script in scripts(spelling):
            sizes[script] += len(spelling) * len(pronunciations)
            if sizes[script] > _MAX_LETTERS:
                full_letters.update(letter for letter in spelling if scripts(letter) <= {script})
    return entries


def _without_noises(entries: Entries) -> Entries:
    """Leave out the entries for silence and noise, whose phones are only ever the whole of a word."""
    pronunciations = chain.from_iterable(entries.values())
    speech_phones = set(chain.from_iterable(phones for phones in pronunciations if len(phones) > 1))
    spoken_entries = {}
    for spelling, choices in entries.items():
        if spoken := [phones for phones in choices if len(spelling) == 1 or phones[0] in speech_phones]:
            spoken_entries[spelling] = spoken
    return spoken_entries


def choose_entries(lexicon: Mapping[str, Iterable[Phones]], speller: Speller) -> Entries:
    """Return entries whose letters stand for their phones, in a shuffled order."""
    return _without_noises(_sample_entries(lexicon, speller))


def choose_trial_words(spellings: Iterable[str]) -> set[str]:
    """Choose some words of each script to hold out. The others still have every letter."""
    candidates = defaultdict(list)
    kept_letters: set[str] = set()
    for spelling in spellings:
        if not kept_letters.issuperset(spelling):
            kept_letters.update(spelling)
            continue
        for script in scripts(spelling):
            candidates[script].append(spelling)
    held_out = set()
    for words in candidates.values():
        count = min(_MAX_TRIAL_WORDS, int(_TRIAL_SHARE * len(words)))
        if count >= MIN_TRIAL_WORDS:
            held_out.update(words[:count])
    return held_out
