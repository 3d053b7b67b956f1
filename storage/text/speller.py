"""Spelling out the numerals and abbreviations of one language."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

import regex

from storage.text.boundaries import sentence_end
from storage.text.customs import CUSTOMS, Customs
from storage.text.language import Language
from storage.text.number_words import NumberWords, find_rules
from storage.text.numerals import Numerals, any_of

_UNREAD_SIGN = regex.compile(r"[\p{No}\p{Sc}%\u066a\u2030]")  # such as ½, or a currency that has no name


class Stretch(NamedTuple):
    """A part of a token."""

    typed: str
    readings: Iterator[str] | None  # the likeliest first. None if it is to be read as it is typed


class Speller:
    def __init__(self, language: Language, rules: str) -> None:
        self._language = language
        self._customs = CUSTOMS.get(language.code, Customs())
        self._numerals = Numerals(language, NumberWords(rules), self._customs)
        abbreviations = self._customs.abbreviations
        self._readings_of_abbreviation = {
            key.casefold().rstrip("."): abbreviations[key] for key in abbreviations
        }
        one_letter = [key for key in abbreviations if len(key) == len("M.") and key.endswith(".")]
        others = [key for key in abbreviations if key not in one_letter]
        others += [f"{key}." for key in others if key.isalpha()]
        titles = [key.rstrip(".") for key in others if key.istitle()]  # known by their capitals alone
        forms = f"(?i:{any_of(others)})|{any_of([*one_letter, *titles])}"
        abbreviation = rf"(?<![\p{{L}}\p{{M}}\p{{N}}]['\u2019]?)(?:{forms})"
        self._pattern = regex.compile(
            rf"{self._numerals.pattern}|(?P<abbreviation>{abbreviation})(?![\p{{L}}\p{{M}}\p{{N}}'\u2019])",
            regex.V1,
        )
        self.sentence_end = sentence_end(unless=rf"(?<={abbreviation})|{self._numerals.not_sentence_end}")

    def __reduce__(self) -> tuple:
        return speller_for, (self._language,)

    def has_work(self, token: str) -> bool:
        """Tell whether a token has a numeral or an abbreviation."""
        if token.isalpha() and token.casefold() not in self._readings_of_abbreviation:
            return False
        return self._pattern.search(token) is not None

    def glue(self, text: str) -> str:
        return self._numerals.glue(text)

    def _with_variants(self, readings: Iterable[str]) -> Iterator[str]:
        for text in readings:
            usual = [regex.sub(*rewrite, text) for rewrite in self._customs.usually]
            yield from dict.fromkeys([*usual, text])
            yield from (regex.sub(*rewrite, text) for rewrite in self._customs.sometimes)

    def _read(self, match: regex.Match[str]) -> list[Iterator[str]]:
        if match["abbreviation"]:
            return [iter(self._readings_of_abbreviation[match[0].casefold().rstrip(".")].split("|"))]
        parts = list(map(self._with_variants, self._numerals.read(match)))
        likeliest = [list(islice(readings, 1)) for readings in parts]
        return list(map(chain, likeliest, parts)) if all(likeliest) else []

    def stretches(self, token: str) -> list[Stretch]:
        """Cut a token around its numerals and abbreviations. Returns nothing if there are none to read."""
        stretches = []
        position = 0
        for match in self._pattern.finditer(token):
            parts = self._read(match)
            if not parts:
                return []
            stretches.append(Stretch(token[position : match.start()], None))
            stretches += [Stretch(match[0], readings) for readings in parts]
            position = match.end()
        if not stretches:
            return []
        stretches.append(Stretch(token[position:], None))
        is_unclear = any(_UNREAD_SIGN.search(typed) for typed, readings in stretches if readings is None)
        return [] if is_unclear else [stretch for stretch in stretches if stretch.typed]


@cache
def speller_for(language: Language) -> Speller | None:
    """Return None if the library has no numbers for the language."""
    rules = find_rules(language)
    return Speller(language, rules) if rules else None
