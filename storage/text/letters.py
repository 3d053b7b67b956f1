"""The letters of a word, which are its phones where there is no lexicon."""

import re
import unicodedata

from storage.text.normaliser import lower_case_words

_LETTER = re.compile(".[\u0300-\u036f]*")  # with its accents. Vowel signs are letters of their own.
_HANGUL_SYLLABLES = re.compile("[\uac00-\ud7a3]+")


def letters(word: str) -> tuple[str, ...]:
    """Split a word into lower-case letters. One with a digit or a sign has none, as it has many readings."""
    text = "".join(lower_case_words(word)).replace("'", "")
    text = _HANGUL_SYLLABLES.sub(lambda syllables: unicodedata.normalize("NFD", syllables[0]), text)
    characters = _LETTER.findall(text)
    are_letters = all(unicodedata.category(character[0])[0] in "LM" for character in characters)
    return tuple(characters) if are_letters else ()
