"""Reading a user's lexicon: Kaldi's form, with or without probabilities, or CMUdict's. And writing one.

A number after a word may be a probability, a phone or a mistake. The other lines tell which.
"""

import re
import sys
from collections.abc import Collection, Iterable
from typing import NamedTuple

from components.language.lexicon_rows import NUMBER, SOUNDS_LIKE, Row, format_row, read_rows
from components.language.symbols import RESERVED_WORDS
from storage.errors import InputError, require
from storage.text.tags import is_tag

MISSING_WORDS = "missing_words"  # names the lists of `word count` that runs write, and users fill in
GUESSED_WORDS = "guessed_words"  # names the lexicons that runs write, and users correct
_SILENCE_PROBABILITIES = 3  # follow a word's own in lexiconp_silprob.txt
_VARIANT_NUMBER = re.compile(r"(?<=.)\([0-9]+\)$")  # as in CMUdict's READ(2)
_BETWEEN_SLASHES = re.compile(r"/([^/]+)/")  # as dictionaries print phones
_JOINED_BY_COMMA = re.compile(r"[^,;]+[,;]([^\W\d]\S*)")
_WORD_LIKE = re.compile(r"[^\W\d_]{4,}([,;].*)?")
_WHOLE_NUMBER = re.compile(r"[0-9]{1,12}")
_HIGHEST_TONE = 9
_MAX_FALLING_BY_CHANCE = 3  # lines whose tones may happen to be in order


class LexiconLine(NamedTuple):
    place: str  # its file and line, for messages
    word: str
    symbols: list[str]  # phones; or with `sounds_like`, other words
    probability: float
    sounds_like: bool


def _is_fraction(field: str) -> bool:
    return not field[0].isalpha() and not field.isdigit() and NUMBER.fullmatch(field) is not None


def _may_have_probability(fields: list[str]) -> bool:
    return len(fields) > 1 and (fields[0] == "1" or _is_fraction(fields[0]))


def _is_mostly_numbered(numbered: list[list[str]], other_count: int) -> bool:
    """Tell whether most lines have a probability, of those that show what a bare 1 means."""
    if any(fields[0].startswith("1.0") for fields in numbered):
        # Their writer uses no bare 1. They may be guesses that were added to a plain lexicon.
        numbered = [fields for fields in numbered if fields[0] == "1"]
    return len(numbered) > other_count


def _is_noise_word(word: str) -> bool:
    """Tell whether a word is one that recipes give a long-named phone, such as `garbage`."""
    return is_tag(word) or word.lower() in ("sil", "unk", "oov")


def _end_in_counts(pronunciations: list[list[str]]) -> bool:
    """Tell whether the numbers that end lines are counts, the highest first, and not tones."""
    numbers = [int(fields[-1]) for fields in pronunciations if _WHOLE_NUMBER.fullmatch(fields[-1])]
    if not numbers or numbers != sorted(numbers, reverse=True):
        return False
    if any(field.isdigit() for fields in pronunciations for field in fields[:-1]):
        return False
    are_few = 2 * len(numbers) < len(pronunciations)  # a tone would end nearly every line
    return are_few or numbers[0] > _HIGHEST_TONE or len(numbers) > _MAX_FALLING_BY_CHANCE


def _without_silence_probabilities(fields: list[str]) -> list[str]:
    numbers = fields[:_SILENCE_PROBABILITIES]
    are_numbers = len(numbers) == _SILENCE_PROBABILITIES and all(map(NUMBER.fullmatch, numbers))
    return fields[_SILENCE_PROBABILITIES:] if are_numbers and any(map(_is_fraction, numbers)) else fields


def _without_slashes(phones: list[str]) -> list[str]:
    match = _BETWEEN_SLASHES.fullmatch(" ".join(phones)) if phones and phones[0][0] == "/" else None
    return match[1].split() if match else phones


class _LineParser:
    def __init__(self, rows: list[Row], known_phones: Collection[str], file_name: str) -> None:
        had_counts = MISSING_WORDS in file_name  # each line ended in one, so a whole number is likely one
        may_have_counts = not known_phones and GUESSED_WORDS not in file_name
        pronunciations = [row.fields for row in rows if row.fields and SOUNDS_LIKE not in row.fields[:2]]
        numbered = list(filter(_may_have_probability, pronunciations))
        self._has_fractions = any(_is_fraction(fields[0]) for fields in numbered)
        self._is_all_numbered = len(numbered) == len(pronunciations)
        self._is_mostly_numbered = _is_mostly_numbered(numbered, len(pronunciations) - len(numbered))
        self._ends_in_counts = had_counts or (may_have_counts and _end_in_counts(pronunciations))
        self._had_counts = had_counts
        self._first_row = rows[0]
        self._is_table = rows[-1].has_columns
        # Only the field that comes straight after a word is in doubt.
        self._sure_phones = {*known_phones, *(phone for fields in pronunciations for phone in fields[1:])}
        if had_counts:
            self._sure_phones = {phone for phone in self._sure_phones if not phone.isdigit()}
        self._all_phones = self._sure_phones.union(fields[0] for fields in pronunciations)
        self._longest_phone = max(map(len, self._sure_phones), default=sys.maxsize)

    def parse(self, place: str, row: Row) -> LexiconLine:
        word = _VARIANT_NUMBER.sub("", row.word)
        self._check_word(word)
        symbols = row.fields
        probability = 1.0
        if self._has_probability(symbols):
            probability = float(symbols[0].replace(",", "."))
            require(0 < probability <= 1, f"{word} cannot have the probability {probability:g}")
            symbols = _without_silence_probabilities(symbols[1:])
        elif symbols and (symbols[0] not in self._sure_phones or symbols[1:2] == [SOUNDS_LIKE]):
            self._check_first_phone(row)
        sounds_like = symbols[:1] == [SOUNDS_LIKE]
        symbols = symbols[1:] if sounds_like else _without_slashes(symbols)
        if not symbols:
            raise InputError(f"{word} has no phones. Write them after it, or delete the line")
        if not sounds_like:
            self._check_last_phone(word, symbols[-1])
        return LexiconLine(place, word, list(map(sys.intern, symbols)), probability, sounds_like)

    def _has_probability(self, fields: list[str]) -> bool:
        if not _may_have_probability(fields):
            return False
        if fields[0] != "1" or fields[1] == SOUNDS_LIKE or self._is_all_numbered:
            return True
        return self._has_fractions and (self._is_mostly_numbered or "1" not in self._sure_phones)

    def _check_word(self, word: str) -> None:
        if word in RESERVED_WORDS:
            raise InputError(f"{word} cannot be a word")
        if (joined := _JOINED_BY_COMMA.fullmatch(word)) and joined[1] in self._all_phones:
            raise InputError(f"{word} looks like a word and a phone; put a space between them")

    def _check_first_phone(self, row: Row) -> None:
        """Refuse a field that only ever follows a word, if it looks like a count or like another word."""
        first, *others = row.fields
        advice = f"If it is a phone, put a probability before it: {row.word} 1.0 {' '.join(row.fields)}"
        if NUMBER.fullmatch(first):
            require(others, f"{row.word} has no phones, only the number {first}. Write them in its place")
            require(
                all(map(str.isdigit, others)),
                f"the number {first} after {row.word} does not look like a phone."
                f" If it is a count, delete it. {advice}",
            )
        may_be_header = row is self._first_row and self._is_table and not _is_noise_word(row.word)
        if len(first) > self._longest_phone and _WORD_LIKE.fullmatch(first) and (others or may_be_header):
            raise InputError(
                f"{first} looks like a word, and a line has one word and then its phones."
                f" If this is a title or a header, delete it. {advice}"
            )

    def _check_last_phone(self, word: str, last: str) -> None:
        if _is_fraction(last):
            raise InputError(f"{last} is no phone. A probability comes straight after its word")
        if self._ends_in_counts and last.isdigit():
            remedy = "give the file another name" if self._had_counts else "join it to its vowel"
            raise InputError(
                f"the number {last} after the phones of {word} looks like a count; delete it."
                f" If it is a tone, {remedy}"
            )


def read_lexicon_lines(path: str, known_phones: Collection[str] = ()) -> list[LexiconLine]:
    """Read a lexicon. `known_phones` are sure to be phones, though they may look like numbers."""
    rows = read_rows(path)
    require(rows, f"{path} holds no words")
    parser = _LineParser(rows, known_phones, path.rpartition("/")[2])
    lines = []
    for row in rows:
        place = f"{path} line {row.number}"
        try:
            lines.append(parser.parse(place, row))
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    return lines


def format_lexicon_line(word: str, probability: float, phones: Iterable[str]) -> str:
    """Return a line of Kaldi's lexiconp.txt. With a probability before it, no phone is taken for one."""
    return format_row([word, f"{probability:#.3g}", " ".join(phones)])
