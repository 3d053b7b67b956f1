"""Where release 0.1.0 gave other words or letters than the present rules do.

A build that began then was aligned with these words, and has these letters as its phones, so it can resume
only with the same. Scores never use these rules.
"""

import unicodedata
from collections.abc import Iterable

import regex

from storage.text.letters import split_letters
from storage.text.normaliser import Normaliser
from storage.text.vocabulary import MAX_UNSPACED_LENGTH

_LOOKALIKES = str.maketrans("\u2019\u2018\u02bc\u2010\u2011", "'''--")
_INVISIBLE = regex.compile(r"\p{Cf}|(?<=i\p{Cf}*)\u0307")
_TAG = regex.compile(r"(<[^\s<>]+>|\[[^\s\[\]]+\])")
# These ranges are narrower than the present ones.
_UNSPACED = regex.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3]")
_CHINESE_CHARACTER = regex.compile("([\u3400-\u9fff])")
_LETTER = regex.compile(".[\u0300-\u036f]*")


def _compatibility_form(text: str) -> str:
    return unicodedata.normalize("NFKC", text.translate(_LOOKALIKES))


def _fold(word: str) -> str:
    return _INVISIBLE.sub("", unicodedata.normalize("NFKC", _compatibility_form(word).casefold()))


def _split_at_punctuation(text: str, kept_marks: str) -> list[str]:
    pieces = regex.findall(rf"(?V1)[[^\p{{P}}\s]%&@#{regex.escape(kept_marks)}]+", text)
    return list(filter(None, (piece.strip(kept_marks) for piece in pieces)))


def _lower_case_words(text: str) -> list[str]:
    lowered = unicodedata.normalize("NFC", _INVISIBLE.sub("", _compatibility_form(text).lower()))
    return _split_at_punctuation(_CHINESE_CHARACTER.sub(r" \1 ", lowered), "'")


class FirstRulesNormaliser(Normaliser):
    def __init__(
        self, vocabulary: Iterable[str], *, is_open: bool = False, language: str | None = None
    ) -> None:
        super().__init__(vocabulary, is_open=is_open, language=language)
        self._word_of_folding = {_fold(word): word for word in sorted(self._vocabulary.words)}

    def find(self, word: str) -> str | None:
        composed = unicodedata.normalize("NFC", word)
        return composed if composed in self else self._word_of_folding.get(_fold(word))

    def letters(self, word: str) -> tuple[str, ...]:
        text = "".join(_lower_case_words(word)).replace("'", "")
        return () if _TAG.fullmatch(word) else split_letters(text, _LETTER)

    def is_noise(self, word: str) -> bool:
        return False  # a tag counted as a word that has no pronunciation

    def _join_tags(self, text: str) -> str:
        return text

    def _split(self, token: str) -> list[str]:
        words = []
        for part in _TAG.split(token):
            if part in ("", "<eps>", "<s>", "</s>"):
                continue
            if _TAG.fullmatch(part):
                words.append(part)
            elif self._is_open:
                words += _lower_case_words(part)
            else:
                words += self._match(unicodedata.normalize("NFC", part.translate(_LOOKALIKES)), ".-'")
        return [self.find(word) or word for word in words]

    def _match(self, token: str, kept_marks: str) -> list[str]:
        """Split at one more of the marks each time, until the vocabulary has the pieces."""
        if self.find(token):
            return [token]
        if not kept_marks:
            return self._longest_matches(token) if _UNSPACED.search(token) else [token]
        words = []
        for piece in _split_at_punctuation(token, kept_marks):
            abbreviation = f"{piece}."
            if "." in piece and abbreviation in token and self.find(abbreviation):
                words.append(abbreviation)
            else:
                words += self._match(piece, kept_marks[1:])
        return words

    def _longest_matches(self, text: str) -> list[str]:
        words = []
        while text:
            prefixes = (text[:length] for length in range(MAX_UNSPACED_LENGTH, 0, -1))
            words.append(next(filter(self.find, prefixes), text[0]))
            text = text[len(words[-1]) :]
        return words
