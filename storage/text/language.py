"""The language that `--language` names."""

import re
from typing import NamedTuple

from storage.errors import InputError

_CODE = re.compile(
    r"(?P<language>[a-z]{2,3})(?:_(?P<script>[a-z]{4}))?(?:_(?P<territory>[a-z]{2}|\d{3}))?"
    r"(?:_[a-z]{5,8})?(?:\.utf_?8)?"  # a dialect, as in `rm-vallader`, and the ending of a Unix locale
)
_NO_LANGUAGE = "und"


class Language(NamedTuple):
    code: str  # such as `pt`
    script: str  # such as `Latn`
    territory: str  # such as `BR`

    @classmethod
    def parse(cls, typed: str) -> "Language":
        """Read a code such as `en`, `EN`, `eng`, `en-US` or `pt_BR`. What it omits is the likeliest."""
        from babel.core import get_global  # only a command with --language pays for the import

        likeliest = get_global("likely_subtags")
        parts = _CODE.fullmatch(typed.strip().lower().replace("-", "_"))
        code = parts["language"] if parts else _NO_LANGUAGE
        code = get_global("language_aliases").get(code, code).partition("_")[0]
        if not parts or code not in likeliest or code == _NO_LANGUAGE:
            raise InputError(
                f"--language: {typed[:40]!r} is not the code of a language. Give one such as en, de or pt-BR"
            )
        script = (parts["script"] or "").title()
        territory = (parts["territory"] or "").upper()
        usual = likeliest.get(f"{code}_{script or territory}", likeliest[code])
        _, usual_script, usual_territory = usual.split("_")
        return cls(code, script or usual_script, territory or usual_territory)

    def __str__(self) -> str:
        return f"{self.code}-{self.script}-{self.territory}"

    @property
    def locale_names(self) -> list[str]:
        """The names under which Unicode's CLDR may have its data, the most exact first."""
        return [
            f"{self.code}_{self.script}_{self.territory}",
            f"{self.code}_{self.territory}",
            f"{self.code}_{self.script}",
            self.code,
        ]
