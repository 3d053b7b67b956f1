"""Putting the readings of numerals and abbreviations in a vocabulary's words."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Self

from storage.text.boundaries import DIGIT, DIGIT_AFTER_LETTER, GLUE
from storage.text.language import Language
from storage.text.tags import is_tag, split_at_tags
from storage.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from storage.text.speller import Speller, Stretch

Readings = tuple[str, ...]  # of one stretch of text, the likeliest first. Each is normalised text

MAX_READINGS = 64

_MAX_REMEMBERED = 200_000  # tokens, since a large text has no end of numbers
_SOFT_HYPHEN = "\u00ad"
_DECIMAL_DIGIT = re.compile(r"\d")


def has_unread_digits(word: str, vocabulary: Vocabulary) -> bool:
    if word.isalpha() or word in vocabulary.words or not DIGIT.search(word) or is_tag(word):
        return False
    return not (DIGIT_AFTER_LETTER.search(word) and vocabulary.has_digits_as_letters)


class SpellingOut:
    def __init__(
        self, speller: "Speller", vocabulary: Vocabulary, split: Callable[[str], list[str]], *, is_open: bool
    ) -> None:
        """`split` gives the words of a token as it is typed."""
        self.sentence_end = speller.sentence_end
        self._speller = speller
        self._vocabulary = vocabulary
        self._split = split
        self._is_open = is_open
        self._likeliest_of_token: dict[str, str] = {}
        self._readings_of_token: dict[str, list[Readings]] = {}
        self._words_of_piece: dict[str, str] = {}

    @classmethod
    def of(
        cls,
        language: Language | None,
        vocabulary: Vocabulary,
        split: Callable[[str], list[str]],
        *,
        is_open: bool,
    ) -> Self | None:
        """Returns None if there is no language, or the library has no numbers for it."""
        if not language:
            return None
        from storage.text.speller import speller_for  # only a command with --language pays for the import

        speller = speller_for(language)
        return cls(speller, vocabulary, split, is_open=is_open) if speller else None

    def forget(self) -> None:
        self._likeliest_of_token.clear()
        self._readings_of_token.clear()
        self._words_of_piece.clear()

    @staticmethod
    def has_digits(text: str) -> bool:
        return _DECIMAL_DIGIT.search(text) is not None

    def glue(self, text: str) -> str:
        return self._speller.glue(text) if self.has_digits(text) else text

    def likeliest(self, token: str) -> str:
        if token not in self._likeliest_of_token:
            if not self._speller.has_work(token):
                return " ".join(self._split(token))
            if len(self._likeliest_of_token) >= _MAX_REMEMBERED:
                self.forget()
            self._likeliest_of_token[token] = " ".join(map(next, self._read(token)))
        return self._likeliest_of_token[token]

    def readings(self, token: str) -> list[Readings]:
        if token not in self._readings_of_token:
            if len(self._readings_of_token) >= _MAX_REMEMBERED:
                self.forget()
            distinct = (dict.fromkeys(readings) for readings in self._read(token))
            self._readings_of_token[token] = [tuple(islice(readings, MAX_READINGS)) for readings in distinct]
        return self._readings_of_token[token]

    def _as_typed(self, text: str) -> list[str]:
        pieces = text.split(GLUE) if self.has_digits(text) else [text]
        return list(chain.from_iterable(map(self._split, pieces)))

    def _read(self, token: str) -> Iterator[Iterator[str]]:
        """Yield the readings of each stretch of a token."""
        parts = split_at_tags(token)
        stretches_of_parts = [[] if is_tag(part) else self._speller.stretches(part) for part in parts]
        typed_words = self._as_typed(token)
        if not any(stretches_of_parts) or self._is_vocabularys_own(typed_words):
            yield from (iter([word]) for word in typed_words)
            return
        for part, stretches in zip(parts, stretches_of_parts, strict=True):
            if not stretches:
                yield from (iter([word]) for word in self._as_typed(part))
            for stretch in stretches:
                yield from self._read_stretch(stretch)

    def _is_vocabularys_own(self, words: list[str]) -> bool:
        """Tell whether a token's digits belong to a word such as `3d` or `ma1`."""
        with_digits = [word for word in words if self.has_digits(word) and not is_tag(word)]
        if len(with_digits) > 1 and any(map(str.isdecimal, with_digits)):
            return False  # `3.5` is not the words `3` and `5`
        return bool(with_digits) and not any(
            has_unread_digits(word, self._vocabulary) for word in with_digits
        )

    def _read_stretch(self, stretch: "Stretch") -> Iterator[Iterator[str]]:
        if stretch.readings:
            readings = map(self._in_words, stretch.readings)
            likeliest = next(readings)
            # Lexicons list `mr`, but transcripts have `mister`. So it stays only if the other is not there.
            if (
                self.has_digits(stretch.typed)
                or self._knows(likeliest)
                or not self._knows_typed(stretch.typed)
            ):
                yield chain([likeliest], readings)
                return
        yield from (iter([word]) for word in self._as_typed(stretch.typed))

    def _knows(self, text: str) -> bool:
        return self._vocabulary.words.issuperset(text.split())

    def _knows_typed(self, typed: str) -> bool:
        words = self._split(typed)
        return bool(words) and self._vocabulary.words.issuperset(words)

    def _in_words(self, reading: str) -> str:
        return " ".join(filter(None, map(self._piece_in_words, reading.split())))

    def _piece_in_words(self, piece: str) -> str:
        """A model may have only the parts of a number that is written as one word, as German's are."""
        if piece not in self._words_of_piece:
            parts = piece.split(_SOFT_HYPHEN)
            tokens = None if self._is_open else self._vocabulary.split_compound(parts)
            words = chain.from_iterable(map(self._split, tokens or ["".join(parts)]))
            self._words_of_piece[piece] = " ".join(words)
        return self._words_of_piece[piece]
