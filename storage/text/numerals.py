"""Finding the numerals in text, and the ways in which each may be read."""

import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain

import regex

from storage.text.boundaries import GLUE
from storage.text.customs import DOTTED_ORDINALS, Customs
from storage.text.language import Language
from storage.text.measures import Measures
from storage.text.number_words import LIKELY_YEARS, NumberWords

_MAX_LENGTH = 40  # of a number
_MAX_DOTTED_ORDINAL_DIGITS = 2  # a longer number before a full stop is likelier to end a sentence
_SPACE = r"[ \u00a0\u2009\u202f]"
_TIME = regex.compile(r"(\d\d?):([0-5]\d)")
_PLAIN_SIGNS = str.maketrans({"\u066b": ".", "\u066c": GLUE, "\u2019": GLUE, "'": GLUE})


def any_of(signs: Iterable[str]) -> str:
    """Make a regular expression for the longest of these that is there."""
    return "|".join(map(regex.escape, sorted(signs, key=lambda sign: (-len(sign), sign)))) or "(?!)"


def _in_ascii(number: str) -> str:
    plain = number.translate(_PLAIN_SIGNS)
    return plain if plain.isascii() else "".join(str(unicodedata.decimal(char, char)) for char in plain)


def _in_patterns(readings: Iterable[str], patterns: list[str]) -> Iterator[str]:
    return (pattern.format(reading) for reading in readings for pattern in patterns)


class Numerals:
    """Each function that reads yields the likeliest reading first, and none if it cannot be sure."""

    def __init__(self, language: Language, words: NumberWords, customs: Customs) -> None:
        self._words = words
        self._customs = customs
        self._measures = measures = Measures(language)
        self._has_dotted_ordinals = language.code in DOTTED_ORDINALS

        before = rf"(?<!\p{{L}})(?:{any_of([*measures.currencies, *customs.signs_before, '%'])})"
        after = rf"(?:{any_of([*measures.currencies, *measures.units, *customs.signs_after])})"
        after += r"(?![[\p{L}\p{No}]--\p{Han}]|(?<=\p{Sc})\d)"
        scale = rf"(?i:{any_of(measures.scale_words)})\b"
        self.pattern = (
            r"(?P<minus>(?<![^(\[])[-\u2013\u2212])?"
            rf"(?:(?P<before>{before}){GLUE}?)?"
            rf"(?P<number>\d++(?:[.,:/'\u2019\u066b\u066c{GLUE}]\d++)*+)"
            rf"(?:{GLUE}(?P<scale>{scale}))?"
            rf"(?:{GLUE}?(?P<after>{after})|(?P<ending>[-.:'\u2019]?[\p{{L}}\p{{M}}]++)|(?P<dot>\.))?"
            r"(?P<range>[-\u2013](?=\d))?"
        )
        group_space = _SPACE if measures.group_sign.isspace() else r"[\u00a0\u2009\u202f]"
        self._inner_space = regex.compile(
            rf"{_SPACE}(?:(?<=\d.)(?={after}|{scale})|(?<=\d.{scale}.)(?={after})"
            rf"|(?=\d)(?<=(?<!\d{_SPACE}?){before}.)"
            rf"|(?=\d{{3}}(?!\d))(?<=(?<![\d.,:])\d{{1,3}}{group_space}))",
            regex.V1,
        )
        group = any_of({measures.group_sign, GLUE} - {measures.decimal_sign})
        point = any_of({measures.decimal_sign, "."} - {measures.group_sign})
        self._amount = regex.compile(
            rf"(?P<whole>[1-9]\d{{0,2}}(?:(?:{group})\d{{2,3}})*(?:{group})\d{{3}}|\d+)"
            rf"(?:(?:{point})(?P<fraction>\d+))?"
        )
        # What a full stop may follow, with a space after it, and end no sentence.
        self.not_sentence_end = rf"(?<=(?<!\p{{L}})(?:{any_of(customs.signs_before)}))(?=\s\d)"
        if self._has_dotted_ordinals:
            self.not_sentence_end += r"|(?<=(?<![\d.,:])\d\d\.)"

    def glue(self, text: str) -> str:
        """Make one token of each numeral, such as `1 000 000`, `5 km` or `$2 million`."""
        return self._inner_space.sub(GLUE, text)

    def read(self, match: regex.Match[str]) -> list[Iterator[str]]:
        """Read a match of `pattern`. Returns the readings of each part, such as a number and a unit."""
        if len(match["number"]) > _MAX_LENGTH:
            return []
        number = _in_ascii(match["number"])
        sign = match["before"] or match["after"]
        if match["before"] and (match["after"] or match["ending"]):
            return []  # such as `$5m`
        parts = self._read_measure(number, sign, match["scale"]) if sign else [self._read_bare(number, match)]
        # A hyphen may as well be a dash, or part the groups of a telephone number.
        if parts and match["minus"]:
            parts[0] = _in_patterns(parts[0], [self._words.minus or "{}", "{}"])
        if parts and match["range"] and self._customs.between:
            parts[-1] = _in_patterns(parts[-1], ["{}", f"{{}} {self._customs.between}"])
        return parts

    def _read_bare(self, number: str, match: regex.Match[str]) -> Iterator[str]:
        if match["ending"]:
            yield from self._read_with_ending(number, match["ending"])
        elif match["scale"]:
            yield from (f"{text} {match['scale']}" for text in self._read_amount(number))
        elif match["dot"] and self._has_dotted_ordinals and number.isdecimal():
            if len(number) <= _MAX_DOTTED_ORDINAL_DIGITS:
                yield from self._words.ordinals(int(number))
            yield from chain(self._read_number(number), self._words.ordinals(int(number)))
        else:
            yield from self._read_number(number)

    def _parse(self, number: str) -> tuple[int, str] | None:
        """Return the whole part of an amount, and any digits after its decimal sign."""
        parts = self._amount.fullmatch(number)
        return (int(regex.sub(r"\D", "", parts["whole"])), parts["fraction"] or "") if parts else None

    def _read_amount(self, number: str) -> Iterator[str]:
        if amount := self._parse(number):
            whole, fraction = amount
            yield from self._words.decimals(whole, fraction) if fraction else self._words.quantities(whole)

    def _read_number(self, number: str, *, may_be_ordinal: bool = True) -> Iterator[str]:
        if number.isdecimal():
            return self._words.bare(number, may_be_ordinal=may_be_ordinal)
        if time := _TIME.fullmatch(number):
            return self._read_time(int(time[1]), time[2])
        return self._read_amount(number)

    def _read_time(self, hour: int, minutes: str) -> Iterator[str]:
        hours = next(self._words.cardinals(hour))
        if minutes == "00":
            yield from _in_patterns([hours], self._customs.full_hour.split("|"))
        yield from (f"{hours} {text}" for text in self._words.in_pairs(minutes))
        if minutes != "00":
            yield from (f"{hours} {text}" for text in self._words.cardinals(int(minutes)))

    def _read_with_ending(self, number: str, ending: str) -> Iterator[str]:
        """Read the likes of `21st` and `1980s`. Letters that are no ending are a word of their own."""
        letters = unicodedata.normalize("NFKC", ending.lstrip("-.:'\u2019"))
        whole, fraction = self._parse(number) or (0, "")
        is_inflected = False
        if whole and not fraction and (len(letters) > 1 or letters.islower()):
            for text in self._inflections(whole, letters.lower()):
                is_inflected = True
                yield text
        if not is_inflected or (len(ending) == 1 and ending.isascii()):
            yield from (f"{text} {letters}" for text in self._read_number(number, may_be_ordinal=False))

    def _inflections(self, number: int, ending: str) -> Iterator[str]:
        if ending in self._customs.decades and number % 10 == 0:
            for text in self._words.years(number):
                for pattern, replacement in self._customs.decades[ending]:
                    text = regex.sub(pattern, replacement, text)
                yield text
        elif len(ending) >= self._words.shortest_ending:
            cardinals = list(self._words.cardinals(number))
            forms = chain(self._words.ordinals(number), (text for text in cardinals if text != cardinals[0]))
            yield from (text for text in forms if text.endswith(ending))

    def _read_measure(self, number: str, sign: str, scale: str | None) -> list[Iterator[str]]:
        amount = self._parse(number)
        if not amount:
            return []
        whole, fraction = amount
        if sign in self._measures.currencies and len(fraction) == 2 and not scale:
            return [self._read_sum(whole, fraction, sign)]
        if own := self._customs.signs_before.get(sign) or self._customs.signs_after.get(sign):
            patterns = own.split("|")
            amounts = self._read_number(number, may_be_ordinal=whole in LIKELY_YEARS)
        else:
            size = Decimal(f"{whole}.{fraction}") if fraction else whole
            patterns = self._measures.patterns(sign, 1_000_000 if scale else size)
            amounts = self._read_amount(number)
        if scale:
            amounts = (f"{text} {scale}" for text in amounts)
        if all(pattern.startswith("{} ") for pattern in patterns):
            return [amounts, (pattern.removeprefix("{} ") for pattern in patterns)]
        return [_in_patterns(amounts, patterns)]

    def _read_sum(self, whole: int, fraction: str, sign: str) -> Iterator[str]:
        """Read a sum of money such as $5.50."""
        patterns = self._measures.patterns(sign, whole)[:1]
        if not patterns or not int(fraction):
            yield from _in_patterns(self._words.quantities(whole), patterns)
            return
        cents = next(self._words.cardinals(int(fraction)))
        cent_patterns = list(filter(None, self._customs.hundredths.get(sign, "").split("|")))
        if not whole:
            yield from _in_patterns([cents], [form for form in cent_patterns if form.startswith("{}")])
        for amount in self._words.quantities(whole):
            for rest in _in_patterns([cents], ["{}", *cent_patterns]):
                yield f"{patterns[0].format(amount)} {rest}"
            yield f"{amount} {cents}"
        yield from _in_patterns(self._words.decimals(whole, fraction), patterns)
