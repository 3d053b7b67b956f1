"""The signs that stand beside a number, and how they are said: per cent, units and currencies.

The names are those of Unicode's CLDR, through Babel. In a pattern, `{}` stands for the number.
"""

import re
from decimal import Decimal
from functools import cached_property

from babel import Locale, localedata
from babel.numbers import (
    format_compact_decimal,
    get_currency_name,
    get_currency_symbol,
    get_decimal_symbol,
    get_group_symbol,
    get_territory_currencies,
)
from babel.units import UnknownUnitError, format_unit

from storage.text.language import Language

Amount = int | Decimal

# Each language's own symbols count too, such as км. A lone letter, such as m, has too many meanings.
_UNITS = {
    "%": "concentr-percent",
    "°": "angle-degree",
    "°C": "temperature-celsius",
    "°F": "temperature-fahrenheit",
    "℃": "temperature-celsius",
    "℉": "temperature-fahrenheit",
    "km": "length-kilometer",
    "cm": "length-centimeter",
    "mm": "length-millimeter",
    "ft": "length-foot",
    "kg": "mass-kilogram",
    "mg": "mass-milligram",
    "lb": "mass-pound",
    "ml": "volume-milliliter",
    "km/h": "speed-kilometer-per-hour",
    "mph": "speed-mile-per-hour",
}
_CURRENCIES = {
    "$": "USD",
    "US$": "USD",
    "€": "EUR",
    "£": "GBP",
    "¥": "JPY",
    "₽": "RUB",
    "₹": "INR",
    "₩": "KRW",
    "₺": "TRY",
}
# What two currencies' names share is what people say: `dollars`, and not `US dollars`.
_NAMESAKES = {"USD": "CAD", "GBP": "EGP", "RUB": "BYN", "INR": "PKR", "KRW": "KPW", "TRY": "ITL"}
_STEM_LENGTH = 3  # that an adjective shares with its country, as `Japanese` does
_PLURAL_SAMPLES = (5, 2, 1, Decimal("1.5"))  # between them they have a language's plural forms

_NUMBER = re.compile(r"\d+")
_NAME_PART = re.compile(r"[^\s-]+")
_ONLY_WORDS = re.compile(r"[^%\u066a°/\d]*")


class Measures:
    def __init__(self, language: Language) -> None:
        self._locale = Locale.parse(next(filter(localedata.exists, language.locale_names), "root"))
        self.decimal_sign = get_decimal_symbol(self._locale)
        self.group_sign = get_group_symbol(self._locale)
        self.currencies = dict(_CURRENCIES)  # by their signs, like the next
        self.units = dict(_UNITS)
        for code in get_territory_currencies(language.territory)[:1]:
            self.currencies[get_currency_symbol(code, self._locale)] = code
        for unit in _UNITS.values():
            symbol = self._unit_pattern(unit, 5, "short").replace("{}", "").strip()
            if len(symbol) > 1 and symbol.isalpha():
                self.units.setdefault(symbol, unit)
        self._patterns: dict[tuple[str, str], list[str]] = {}

    def _unit_pattern(self, unit: str, amount: Amount, length: str) -> str:
        try:
            text = format_unit(amount, unit, length, format="0", locale=self._locale)  # type: ignore[arg-type]
        except UnknownUnitError:
            return ""
        # Babel falls back on the symbol, or on its own name for the unit.
        return "" if unit in text else _NUMBER.sub("{}", text)

    def _currency_patterns(self, code: str, amount: Amount) -> list[str]:
        count = float(amount)
        name = get_currency_name(code, count, self._locale)
        if name == code:
            return []
        parts = _NAME_PART.findall(name)
        if code in _NAMESAKES:
            namesake = _NAME_PART.findall(get_currency_name(_NAMESAKES[code], count, self._locale).lower())
            parts = [part for part in parts if part.lower() in namesake] or [name]
        else:
            country = self._locale.territories.get(code[:2], "")[:_STEM_LENGTH].lower()
            parts = [part for part in parts if part[:_STEM_LENGTH].lower() != country] or [name]
        return [f"{{}} {min(parts, key=len)}", f"{{}} {name}"]

    def _find_patterns(self, sign: str, amount: Amount) -> list[str]:
        if sign in self.currencies:
            return self._currency_patterns(self.currencies[sign], amount)
        pattern = self._unit_pattern(self.units[sign], amount, "long")
        is_spoken = "{}" in pattern and _ONLY_WORDS.fullmatch(pattern) and sign not in pattern.split()
        return [pattern] if is_spoken else []

    def patterns(self, sign: str, amount: Amount) -> list[str]:
        """List the ways to say a sign, first the one that agrees with the amount. There may be none."""
        key = sign, self._locale.plural_form(amount)
        if key not in self._patterns:
            samples = (amount, *_PLURAL_SAMPLES)
            patterns = (pattern for sample in samples for pattern in self._find_patterns(sign, sample))
            self._patterns[key] = list(dict.fromkeys(patterns))
        return self._patterns[key]

    @cached_property
    def scale_words(self) -> set[str]:
        """`million` and its like, which come between an amount and its currency when it is said."""
        texts = (
            format_compact_decimal(count * 1000**power, format_type="long", locale=self._locale)
            for power in range(1, 5)
            for count in (1, 2, 5)
        )
        return {word for text in texts for word in text.split()[1:] if word.isalpha()}
