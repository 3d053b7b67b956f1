"""Matching text as people type it to a model's words."""

import re
import unicodedata
from collections.abc import Iterable

SENTENCE_END = re.compile(r"(?<=\w\w[.!?])\s|(?<=[\u3002\uff01\uff1f])")

_LOOKALIKES = str.maketrans({"\u2019": "'", "\u2018": "'", "\u02bc": "'", "\u2010": "-", "\u2011": "-"})
# Thai, Lao, Burmese, Khmer, kana and Chinese characters, which are written without spaces. And Korean, whose
# models hold stems and endings apart.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3]")
_IDEOGRAPH = re.compile("([\u3400-\u9fff])")
_LETTER = re.compile(".[\u0300-\u036f]*")  # with its accents. Vowel signs are letters of their own.
_HANGUL = re.compile("[\uac00-\ud7a3]+")
_LONGEST_WORD = 16


def folded(text: str) -> str:
    """The same for all ways to type the same letters."""
    plain = unicodedata.normalize(
        "NFKC", unicodedata.normalize("NFKC", text.translate(_LOOKALIKES)).casefold()
    )
    return _visible(plain)


def _visible(plain: str) -> str:
    visible = plain if plain.isascii() else "".join(c for c in plain if unicodedata.category(c) != "Cf")
    return visible.replace("i\u0307", "i")  # what folding makes of a dotted capital I


def _is_punctuation(character: str) -> bool:
    """Signs that are read aloud are words."""
    return unicodedata.category(character)[0] == "P" and character not in "%&@#"


def _pieces(token: str, kept: str) -> list[str]:
    """Split at punctuation. Those marks that are `kept` stay where they lie inside a word."""
    spaced = "".join(" " if _is_punctuation(c) and c not in kept else c for c in token)
    return list(filter(None, (piece.strip(kept) for piece in spaced.split())))


def plain_words(text: str) -> list[str]:
    """For comparing two transcripts."""
    return [piece for token in folded(text).split() for piece in _pieces(token, "'")]


def written_words(text: str) -> list[str]:
    """For a model that has no words yet: in lower case, with no punctuation. A Chinese character is one."""
    lower = _visible(unicodedata.normalize("NFKC", text.translate(_LOOKALIKES)).lower())
    tokens = _IDEOGRAPH.sub(r" \1 ", unicodedata.normalize("NFC", lower)).split()
    return [piece for token in tokens for piece in _pieces(token, "'")]


def letters(word: str) -> tuple[str, ...]:
    """None if it has a digit or a sign, which could be read in many ways."""
    text = _HANGUL.sub(lambda run: unicodedata.normalize("NFD", run[0]), "".join(written_words(word)))
    found = _LETTER.findall(text.replace("'", ""))
    return tuple(found) if all(unicodedata.category(own[0])[0] in "LM" for own in found) else ()


class Speller:
    def __init__(self, words: Iterable[str]) -> None:
        self._words = set(words)
        # Where a vocabulary has a word in several cases, the lower one stands for any that it lacks.
        self._by_folding = {folded(word): word for word in sorted(self._words)}

    def find(self, word: str) -> str | None:
        exact = unicodedata.normalize("NFC", word)
        return exact if exact in self._words else self._by_folding.get(folded(word))

    def _longest_matches(self, text: str) -> list[str]:
        words, at = [], 0
        while at < len(text):
            ends = range(min(len(text), at + _LONGEST_WORD), at, -1)
            end = next((end for end in ends if self.find(text[at:end])), at + 1)
            words.append(self.find(text[at:end]) or text[at])
            at = end
        return words

    def _spell(self, token: str, kept: str) -> list[str]:
        """Marks are given up one at a time, so that `U.S.,` and `(rock'n'roll)` are found whole."""
        if word := self.find(token):
            return [word]
        if not kept:
            return self._longest_matches(token) if _UNSPACED.search(token) else [token]
        words = []
        for piece in _pieces(token, kept):
            dotted = f"{piece}." in token and "." in piece and self.find(f"{piece}.")
            words += [dotted] if dotted else self._spell(piece, kept[1:])
        return words

    def spell(self, text: str) -> list[str]:
        """The model's words. One that it lacks is left as it was typed, but for its punctuation."""
        tokens = unicodedata.normalize("NFC", text.translate(_LOOKALIKES)).split()
        return [word for token in tokens for word in self._spell(token, ".-'")]

    def __contains__(self, word: str) -> bool:
        return word in self._words
