"""Choosing the phones of a new model: those that its transcripts have, and their rarer relatives."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from components.hmm.phone_set import OPTIONAL_SILENCE, PhoneSet
from components.language.dictionary import NOISE_PHONE, Dictionary, PhoneNames
from components.language.lexicon import Lexicon
from storage.errors import require

MAX_PHONES = 400
MIN_OCCURRENCES = 20  # of a phone, for it to have pdfs of its own


class Inventory(NamedTuple):
    phones: PhoneSet
    unseen_phones: set[str]  # those that some word has, and the model will not
    shared_with: dict[str, str]  # for each non-silence phone, the one whose pdfs it has: mostly itself
    lexicon: Lexicon  # of the transcripts' words. One that has no pronunciation is noise


def phone_family(phone: str) -> str:
    """Strip a phone's name of its stress, tone or accent."""
    base = re.sub(r"_?[0-9]+$|[\u0300-\u036f]", "", unicodedata.normalize("NFD", phone))
    return base or phone


def _share_rare_phones(phones: set[str], occurrences: Counter[str]) -> dict[str, str]:
    """Give a rare phone the pdfs of the commonest of its family. A family that never occurs is left out."""
    commonest_of_family: dict[str, str] = {}
    for phone, _ in occurrences.most_common():
        commonest_of_family.setdefault(phone_family(phone), phone)
    return {
        phone: phone if occurrences[phone] >= MIN_OCCURRENCES else commonest_of_family[phone_family(phone)]
        for phone in phones
        if phone_family(phone) in commonest_of_family
    }


def count_phones(
    pronunciations: Mapping[str, Iterable[PhoneNames]], word_counts: Counter[str]
) -> Counter[str]:
    """Count, for each phone, the spoken words that have it in any of their pronunciations."""
    occurrences = Counter[str]()
    for word, choices in pronunciations.items():
        phones_of_word = (phone for choice in choices for phone in choice)
        occurrences.update(dict.fromkeys(phones_of_word, word_counts[word]))
    return occurrences


def choose_phones(dictionary: Dictionary, word_counts: Counter[str], other_words: Iterable[str]) -> Inventory:
    """`word_counts` has the transcripts' words, and `other_words` are those that only the graph may need."""
    noise = next((name for name in dictionary.silence_phones if name.upper() == NOISE_PHONE), NOISE_PHONE)
    silence_phones = list(dict.fromkeys([*(dictionary.silence_phones or ["SIL"]), noise]))
    pronunciations = {word: list(dictionary.pronunciations(word)) or [(noise,)] for word in word_counts}

    occurrences = count_phones(pronunciations, word_counts)
    all_phones = set(occurrences)
    for word in other_words:
        all_phones.update(*dictionary.pronunciations(word))

    speech = Counter({phone: count for phone, count in occurrences.items() if phone not in silence_phones})
    require(speech, "the transcripts' words have no phones but silences")
    shared_with = _share_rare_phones(all_phones.difference(silence_phones), speech)
    units = "letters" if dictionary.spells_by_letters else "phones"
    require(
        len(shared_with) <= MAX_PHONES,
        f"the words have {len(shared_with):,} {units}, and the limit is {MAX_PHONES}:"
        " give a --lexicon that has fewer phones",
    )

    optional_silence, *noises = silence_phones
    phones = PhoneSet(
        silence_phones=(optional_silence, *(name for name in noises if occurrences[name])),
        nonsilence_phones=tuple(sorted(shared_with)),
    )
    numbered = {word: list(map(phones.word_phones, choices)) for word, choices in pronunciations.items()}
    lexicon = Lexicon(numbered, phones.positions, OPTIONAL_SILENCE)
    return Inventory(phones, all_phones.difference(phones.base_numbers), shared_with, lexicon)
