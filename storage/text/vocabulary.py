"""Finding the words of a lexicon or a model in text as it was typed."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import regex

from storage.text.boundaries import CHINESE_CHARACTER, DIGIT_AFTER_LETTER, LINK, STEM, UNSPACED_SCRIPTS
from storage.text.characters import APOSTROPHES, DOTLESS_I, JOINERS, as_spelt, fold, is_turkic
from storage.text.tags import is_tag

_MAX_STEMS = 8  # in one word, such as mother-in-law
_MAX_EDGE_MARKS = 3  # at either end of a word
MAX_UNSPACED_LENGTH = 16  # of a word, in characters with their marks
# If so many words have a capital after a small letter, the two are different letters, as in Buckwalter's.
_MIN_MIXED_CASE_SHARE = 0.2
_MIN_DIGIT_SHARE = 0.2  # of the words, for digits to be part of the spelling
_MIN_DIGIT_WORDS = 10
_MIN_WORDS_WITH_ENDING = 50

# Keyboards lack the letters that look like an apostrophe, and writers differ over joiners.
_LOOSELY = str.maketrans(dict.fromkeys("\u02bb\u02bc\ua78c", "'") | dict.fromkeys(JOINERS, ""))
_INNER_CAPITAL = regex.compile(r"\p{Ll}\p{Lu}")
_UNSPACED = regex.compile(UNSPACED_SCRIPTS, regex.V1)
_UNSPACED_UNIT = regex.compile(rf"(?={UNSPACED_SCRIPTS})\X|[^{UNSPACED_SCRIPTS}]+", regex.V1)


class _Match(NamedTuple):
    start: int
    end: int
    word: str | None  # None if the vocabulary lacks it


def _edge_lengths(marks: str, *, are_between_stems: bool) -> list[int]:
    """Return how many of the marks beside a stem may be the word's own, the likeliest first.

    `marks` run outwards from the stem.
    """
    lengths = list(range(min(len(marks), _MAX_EDGE_MARKS), -1, -1))
    is_separator = marks.startswith(("--", "..")) or (are_between_stems and marks in ("-", "."))
    return lengths[::-1] if is_separator else lengths


class Vocabulary:
    def __init__(self, words: Iterable[str]) -> None:
        self.words = set(words)
        self.is_turkic = is_turkic(self.words)
        # Where a word is there in several cases, the lower one stands for any that is not.
        self._word_of_folding = {self.fold(word): word for word in sorted(self.words)}
        self._word_of_loose_folding = {
            folding.translate(_LOOSELY): word
            for folding, word in self._word_of_folding.items()
            if not folding.isascii() and folding.translate(_LOOSELY) != folding
        }
        # The capitals of these do not tell their small letters.
        self._word_of_capitals = {
            folding.upper(): word
            for folding, word in self._word_of_folding.items()
            if "ß" in folding or DOTLESS_I in folding
        }

    def fold(self, word: str) -> str:
        return fold(word, turkic=self.is_turkic)

    def find(self, typed: str) -> str | None:
        """Return one word as the vocabulary spells it, or None if it lacks the word."""
        if typed in self.words:
            return typed
        typed = as_spelt(typed)
        if typed in self.words:
            return typed
        folding = self.fold(typed)
        return self._word_of_folding.get(folding) or self._find_loosely(typed, folding)

    def _find_loosely(self, typed: str, folding: str) -> str | None:
        loose_folding = folding if folding.isascii() else folding.translate(_LOOSELY)
        if word := self._word_of_folding.get(loose_folding) or self._word_of_loose_folding.get(loose_folding):
            return word
        if word := self._word_of_capitals.get(typed):
            return word
        if self.is_turkic and (word := self._word_of_folding.get(fold(typed))):  # a foreign word, such as IBM
            return word
        capitals = self._in_capitals(typed)
        return capitals if capitals in self.words else None

    def _in_capitals(self, word: str) -> str:
        return as_spelt((word.replace("i", "\u0130") if self.is_turkic else word).upper())

    @cached_property
    def _is_in_capitals(self) -> bool:
        spoken = [word for word in self.words if not is_tag(word)]
        return sum(map(str.isupper, spoken)) > sum(map(str.islower, spoken))

    @cached_property
    def _is_case_spelling(self) -> bool:
        mixed_count = sum(1 for word in self.words if not word.islower() and _INNER_CAPITAL.search(word))
        return mixed_count > _MIN_MIXED_CASE_SHARE * len(self.words)

    @cached_property
    def has_digits_as_letters(self) -> bool:
        """Whether its spelling has digits, as one that numbers its tones does."""
        count = sum(1 for word in self.words if DIGIT_AFTER_LETTER.search(word))
        return count > max(_MIN_DIGIT_WORDS, _MIN_DIGIT_SHARE * len(self.words))

    def split_compound(self, parts: list[str]) -> list[str] | None:
        """Join a compound's parts into the longest words that it has. Returns None if it lacks a part."""
        words = []
        while parts:
            count = next((n for n in range(len(parts), 0, -1) if self.find("".join(parts[:n]))), 0)
            if not count:
                return None
            words.append("".join(parts[:count]))
            parts = parts[count:]
        return words

    def new_word(self, typed: str) -> str:
        """Return the one spelling of a word that it lacks: in plain type, and in its usual case."""
        if self._is_case_spelling:
            return typed
        folding = self.fold(typed)
        return self._in_capitals(folding) if self._is_in_capitals else folding

    def split(self, token: str) -> list[str]:
        """Split text that has no spaces into the longest words. Any other word stays as it was typed."""
        token = as_spelt(token)
        words = []
        for start, end, word in self._rejoined(token, self._matches(token)):
            if word:
                words.append(word)
            elif _UNSPACED.search(token, start, end):
                words += self._split_unspaced(token[start:end])
            else:
                words.append(token[start:end])
        return words

    def _matches(self, token: str) -> Iterator[_Match]:
        """Yield the longest word that begins at each stem, with any marks that belong to it."""
        stems = [stem.span() for stem in STEM.finditer(token)]
        position = 0
        for number, (start, end) in enumerate(stems):
            if start >= position:
                spans = self._spans(token, position, stems[number : number + _MAX_STEMS + 1])
                matches = (_Match(first, last, self.find(token[first:last])) for first, last in spans)
                match = next((match for match in matches if match.word), _Match(start, end, None))
                position = match.end
                yield match

    @staticmethod
    def _spans(token: str, position: int, stems: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        """Yield the places that a word which begins with the first stem may take, the likeliest first."""
        start = stems[0][0]
        marks_before = token[position:start][::-1]
        for count in range(min(len(stems), _MAX_STEMS), 0, -1):
            end = stems[count - 1][1]
            is_last = count == len(stems)
            marks_after = token[end:] if is_last else token[end : stems[count][0]]
            if marks_before.startswith(tuple(APOSTROPHES)) and marks_after.startswith(tuple(APOSTROPHES)):
                yield start - 1, end + 1
                yield start, end  # a quoted word is likelier than one that has only one of the two marks
            for before in _edge_lengths(marks_before, are_between_stems=position > 0):
                for after in _edge_lengths(marks_after, are_between_stems=not is_last):
                    yield start - before, end + after

    @cached_property
    def _characters(self) -> set[str]:
        return set("".join(self._word_of_folding))

    @cached_property
    def _attached_endings(self) -> set[str]:
        """Endings such as `'s` that many words have, and so do not stand alone though they are words."""
        endings = Counter(word[word.rindex("'") :] for word in self._word_of_folding if "'" in word[1:])
        return {ending for ending, count in endings.items() if count >= _MIN_WORDS_WITH_ENDING}

    def _rejoined(self, token: str, matches: Iterable[_Match]) -> list[_Match]:
        """Undo each split inside a word: `don't` is not `don` and `t`, unless no word has an apostrophe."""
        rejoined: list[_Match] = []
        for match in matches:
            if rejoined and rejoined[-1].end + 1 == match.start and LINK.match(token, rejoined[-1].end):
                is_split_so = fold(token[rejoined[-1].end]) not in self._characters
                if not (is_split_so and rejoined[-1].word and match.word):
                    rejoined[-1] = _Match(rejoined[-1].start, match.end, None)
                    continue
            is_adjacent = rejoined and rejoined[-1].end == match.start
            if is_adjacent and match.word and self.fold(match.word) in self._attached_endings:
                rejoined[-1] = _Match(rejoined[-1].start, match.end, None)
                continue
            rejoined.append(match)
        return rejoined

    def _split_unspaced(self, text: str) -> list[str]:
        """Split off the longest words. What lies between stays whole, but a Chinese character is a word."""
        units = _UNSPACED_UNIT.findall(text)
        spaced = []
        start = 0
        while start < len(units):
            for end in range(min(len(units), start + MAX_UNSPACED_LENGTH), start, -1):
                if word := self.find("".join(units[start:end])):
                    spaced.append(f" {word} ")
                    start = end
                    break
            else:
                unit = units[start]
                is_word = CHINESE_CHARACTER.match(unit) or not _UNSPACED.match(unit)
                spaced.append(f" {unit} " if is_word else unit)
                start += 1
        return "".join(spaced).split()
