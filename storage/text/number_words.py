"""Numbers in words, by the rules of Unicode's CLDR, which the `unicode-rbnf` package applies.

Each function yields readings, the likeliest first, and may repeat one. A soft hyphen marks where the parts
of a compound meet.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain

from unicode_rbnf import FormatOptions, RbnfEngine
from unicode_rbnf.engine import RbnfError

from storage.text.customs import YEARS_AS_CARDINALS, YEARS_BY_DIGIT
from storage.text.language import Language

_MAX_CARDINAL_DIGITS = 15  # the library counts in floating point
_MIN_CODE_DIGITS = 7  # so many with no separator are likelier a telephone number than a quantity
_MAX_PAIRED_DIGITS = 10
LIKELY_YEARS = range(1100, 2100)
_MAX_DAY = 31  # a bare number up to this may be an ordinal, as in dates and kings' names

_YEAR_RULES = "spellout-numbering-year"
_UNSPOKEN_RULES = re.compile("year|financial|days")
_DIGIT = re.compile(r"\d")
_OTHER_NAMES = {"nb": "no"}


def find_rules(language: Language) -> str | None:
    """Return the name of the library's rules for a language, or None if it has none."""
    supported = RbnfEngine.get_supported_languages()
    names = (_OTHER_NAMES.get(name, name) for name in language.locale_names)
    return next((name for name in names if name in supported), None)


class NumberWords:
    def __init__(self, rules: str) -> None:
        self._engine = RbnfEngine.for_language(rules)
        self._code = rules.partition("_")[0]
        names = [
            name
            for name, rule_set in self._engine.rulesets.items()
            if name.startswith("spellout") and not rule_set.is_private and not _UNSPOKEN_RULES.search(name)
        ]
        self._ordinal_rules = [name for name in names if "ordinal" in name]
        self._ordinal_rules.sort(key=lambda name: name != "spellout-ordinal-masculine")
        self._cardinal_rules = [name for name in names if "ordinal" not in name]
        self._cardinal_rules.sort(key=lambda name: name != "spellout-cardinal")

    def _spell(self, number: int | str, rule_names: Iterable[str]) -> Iterator[str]:
        for name in rule_names:
            try:
                text = self._engine.format_number(
                    number, ruleset_names=[name], options=FormatOptions.PRESERVE_SOFT_HYPENS
                ).text
            except RbnfError:
                continue
            if not _DIGIT.search(text):  # rules fall back on digits where they have no words
                yield text

    def cardinals(self, number: int, *, before_noun: bool = False) -> Iterator[str]:
        """Yield each gender and case. Before a noun, German's `eins` is less likely than `ein`."""
        names = self._cardinal_rules
        if before_noun:
            names = sorted(names, key=lambda name: name != "spellout-cardinal-masculine")
        return self._spell(number, names) if number < 10**_MAX_CARDINAL_DIGITS else iter(())

    def ordinals(self, number: int) -> Iterator[str]:
        return self._spell(number, self._ordinal_rules) if number < 10**_MAX_CARDINAL_DIGITS else iter(())

    def years(self, number: int) -> Iterator[str]:
        if self._code in YEARS_BY_DIGIT:
            return self.one_by_one(str(number))
        return self._spell(number, [_YEAR_RULES])

    @cached_property
    def shortest_ending(self) -> int:
        """The fewest letters that make digits an ordinal: two in `2nd`, but one in French `2e`."""
        if "digits-ordinal" not in self._engine.rulesets:
            return 1
        text = self._engine.format_number(2, ruleset_names=["digits-ordinal"]).text
        return max(1, sum(map(str.isalpha, text)))

    def _in_groups(self, groups: Iterable[str]) -> str:
        words = []
        for group in groups:
            if group.startswith("0"):
                words += [self._digit_names[int(digit)] for digit in group]
            else:
                words.append(next(self.cardinals(int(group))))
        return " ".join(words)

    def one_by_one(self, digits: str) -> Iterator[str]:
        yield " ".join(self._digit_names[int(digit)] for digit in digits)

    def in_pairs(self, digits: str) -> Iterator[str]:
        """Yield the likes of `four eleven`."""
        if len(digits) <= _MAX_PAIRED_DIGITS:
            yield self._in_groups(re.findall(r"\d\d?(?=(?:\d\d)*$)", digits))

    @cached_property
    def _digit_names(self) -> list[str]:
        return [next(self.cardinals(digit)) for digit in range(10)]

    @cached_property
    def _are_years_ordinals(self) -> bool:
        return not set(self.years(1984)).isdisjoint(self.ordinals(1984))

    def bare(self, digits: str, *, may_be_ordinal: bool) -> Iterator[str]:
        """Read digits that have no separator, sign or unit to tell what they are."""
        number = int(digits)
        if len(digits) > 1 and digits.startswith("0"):
            yield from chain(self.one_by_one(digits), self.in_pairs(digits))
            if len(digits) == 2:  # as in a date
                yield from chain(self.cardinals(number), self.ordinals(number) if may_be_ordinal else ())
            return
        if number in LIKELY_YEARS and self._code not in YEARS_AS_CARDINALS:
            yield from self.years(number)
        if len(digits) >= _MIN_CODE_DIGITS and not digits.endswith("000"):
            yield from self.one_by_one(digits)
        yield from self.cardinals(number)
        if len(digits) == 4:
            yield from self.years(number)  # which is also `twenty-five hundred`
        yield from chain(self.one_by_one(digits), self.in_pairs(digits))
        is_date = 0 < number <= _MAX_DAY or (number in LIKELY_YEARS and self._are_years_ordinals)
        if is_date and may_be_ordinal:
            yield from self.ordinals(number)

    def quantities(self, number: int) -> Iterator[str]:
        """Read a whole number that comes with a unit."""
        yield from self.cardinals(number, before_noun=True)
        if 1000 < number < 10_000 and number % 100 == 0:
            yield from self.years(number)

    @cached_property
    def _point(self) -> str | None:
        """The word for the decimal sign, which the library gives only inside a number."""
        for name in self._cardinal_rules:
            for five in self._spell(5, [name]):
                for text in self._spell("5.5", [name]):
                    if text.startswith(five) and text.endswith(five):
                        return text[len(five) : -len(five)].strip()
        return None

    def decimals(self, whole: int, fraction: str) -> Iterator[str]:
        if len(str(whole)) + len(fraction) > _MAX_CARDINAL_DIGITS:
            return
        if int(fraction[:7]):  # the library takes a smaller fraction for none
            yield from self._spell(f"{whole}.{fraction}", self._cardinal_rules)
        if self._point:
            start = f"{next(self.cardinals(whole), '')} {self._point}"
            yield f"{start} {next(self.one_by_one(fraction))}"
            yield f"{start} {self._in_groups([fraction])}"

    @cached_property
    def minus(self) -> str | None:
        """The pattern of a negative number, in which `{}` stands for its size."""
        for text in self._spell(-5, self._cardinal_rules[:1]):
            if self._digit_names[5] in text:
                return text.replace(self._digit_names[5], "{}")
        return None
