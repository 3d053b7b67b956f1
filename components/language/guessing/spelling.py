"""The letters that a guesser reads in a word. A spelling has one character for each."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Container
from functools import cache

import regex

from storage.text.characters import JOINERS, fold, is_turkic
from storage.text.letters import split_letters
from storage.text.tags import is_tag

MAX_LETTERS = 64

_MIN_SIGN_SHARE = 0.01  # of the words. Such a sign is a letter, as in Buckwalter's spelling of Arabic
_SILENT = f"'-_\u00b7{JOINERS}"
_ACCENTS = regex.compile(r"\p{Script=Inherited}")
_UNREADABLE = "0"  # stands for any digit or sign
_JAPANESE = ("HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "IDEOGRAPHIC")


@cache
def _script(character: str) -> str:
    if unicodedata.category(character) not in ("Ll", "Lo"):
        return ""
    name = unicodedata.name(character, "").partition(" ")[0]
    return "CJK" if name in _JAPANESE else name


def scripts(spelling: str) -> set[str]:
    """Name the scripts of a spelling's letters. Japanese counts as one."""
    return set(map(_script, spelling)) - {""}


class Speller:
    def __init__(self, words: Collection[str]) -> None:
        """`words` are the lexicon's."""
        self._is_turkic = is_turkic(words)
        counts = Counter("".join(word for word in words if not word.isalpha() and not is_tag(word)))
        self._signs = {sign for sign, count in counts.items() if count > _MIN_SIGN_SHARE * len(words)}
        self._letters_of_code: dict[int, str] = {}
        self._met: set[str] = set()

    def _letters_of(self, character: str) -> str:
        if unicodedata.category(character)[0] in "LM":
            return "".join(split_letters(character))
        if character in self._signs and not character.isnumeric():
            return character
        return "" if character in _SILENT else _UNREADABLE

    def spell(self, word: str) -> str:
        """Return a word's letters in lower case. A tag has none, and nor has a word with a digit or sign."""
        if not word.isalpha() and is_tag(word):
            return ""
        word = fold(word, turkic=self._is_turkic)
        if not self._met.issuperset(word):
            self._met.update(word)
            self._letters_of_code.update({ord(character): self._letters_of(character) for character in word})
        spelling = word.translate(self._letters_of_code)
        if _UNREADABLE in spelling or len(spelling) > MAX_LETTERS or not spelling.strip(_SILENT):
            return ""
        return spelling


def _nearest_letter(letter: str, known: Container[str]) -> str:
    """Take a letter's accents off, one at a time, until it is known."""
    parts = unicodedata.normalize("NFD", letter)
    while letter and letter not in known:
        if not (parts[-1] in _SILENT or _ACCENTS.match(parts[-1])):
            return _UNREADABLE
        parts = parts[:-1]
        letter = unicodedata.normalize("NFC", parts)
    return letter


def in_known_letters(spelling: str, known: frozenset[str]) -> str:
    """Put base letters in place of unknown accented ones. There is nothing if another letter is unknown."""
    if known.issuperset(spelling):
        return spelling
    nearest = "".join(_nearest_letter(letter, known) for letter in spelling)
    return "" if _UNREADABLE in nearest else nearest
