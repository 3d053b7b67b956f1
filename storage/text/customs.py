"""The little about reading aloud that Unicode's CLDR does not record. A bar parts readings."""

# ruff: noqa: RUF001

from collections.abc import Mapping
from dataclasses import dataclass, field

Rewrite = tuple[str, str]  # a regular expression, and what takes its place

# Where `3.` is an ordinal.
DOTTED_ORDINALS = {"bs", "cs", "da", "de", "et", "fi", "fo", "hr", "hu", "is", "lb", "lv", "nb", "nn", "no"}
DOTTED_ORDINALS |= {"pl", "sk", "sl", "sr", "tr"}
# Where a year may be read digit by digit. The library's rules for that lose the zeros.
YEARS_BY_DIGIT = {"ja", "yue", "zh"}
# Where the library's special reading of a year is the rarer one.
YEARS_AS_CARDINALS = {"fr", "ja"}


@dataclass(frozen=True, kw_only=True)
class Customs:
    abbreviations: Mapping[str, str] = field(default_factory=dict)  # one with no full stop may have one
    signs_before: Mapping[str, str] = field(default_factory=dict)  # of a number, which `{}` stands for
    signs_after: Mapping[str, str] = field(default_factory=dict)
    hundredths: Mapping[str, str] = field(default_factory=dict)  # what follows a sum, by currency sign
    usually: tuple[Rewrite, ...] = ()  # gives a likelier reading than the library's
    sometimes: tuple[Rewrite, ...] = ()  # gives a less likely one
    decades: Mapping[str, tuple[Rewrite, ...]] = field(default_factory=dict)  # by the ending, as in `1980s`
    full_hour: str = "{}"
    between: str = ""  # the two ends of a range


CUSTOMS = {
    "en": Customs(
        abbreviations={
            "Mr": "mister",
            "Mrs": "missus",
            "Ms.": "ms",
            "Dr": "doctor|drive",
            "St": "saint|street",
            "Mt.": "mount",
            "Prof.": "professor",
            "Capt.": "captain",
            "Lt.": "lieutenant",
            "Sgt": "sergeant",
            "Rev.": "reverend",
            "Jr": "junior",
            "Ltd": "limited",
            "vs": "versus",
            "etc": "et cetera",
            "e.g.": "for example|e g",
            "i.e.": "that is|i e",
            "&": "and",
        },
        signs_before={"No.": "number {}", "#": "number {}", "№": "number {}"},
        hundredths={
            "$": "and {} cents|{} cents|and {} cent",
            "€": "and {} cents|{} cents",
            "£": "and {} pence|{} pence",
        },
        sometimes=(
            (r"\bzero\b", "oh"),
            (r"^one (?=hundred|thousand|million|billion)", "a "),
            (r"^zero (?=point)", ""),
        ),
        decades={"s": ((r"y$", "ie"), (r"$", "s"))},
        full_hour="{}|{} o'clock",
        between="to",
    ),
    "de": Customs(
        abbreviations={
            "Dr": "Doktor",
            "Prof.": "Professor",
            "St.": "Sankt",
            "Nr": "Nummer",
            "bzw": "beziehungsweise",
            "ca.": "circa",
            "usw": "und so weiter",
            "z.B.": "zum Beispiel",
            "d.h.": "das heißt",
            "&": "und",
        },
        usually=((r"^ein\xad?(?=hundert|tausend)", ""),),
        decades={"er": ((r"$", "er"),)},
        between="bis",
    ),
    "es": Customs(
        abbreviations={"Sr": "señor", "Sra": "señora", "Dr": "doctor", "Dra": "doctora", "etc": "etcétera"},
        between="a",
    ),
    "fr": Customs(
        abbreviations={"M.": "monsieur", "Mme": "madame", "Mlle": "mademoiselle", "Dr": "docteur", "&": "et"},
        signs_before={"n°": "numéro {}"},
        signs_after={"h": "{} heures|{} heure"},
        between="à",
    ),
    "it": Customs(abbreviations={"Sig.": "signor", "Dott.": "dottor", "ecc.": "eccetera"}),
    "ko": Customs(signs_after={"%": "{} 퍼센트"}),
    "nl": Customs(
        abbreviations={
            "dhr": "de heer",
            "mevr": "mevrouw",
            "dr": "dokter|doctor",
            "nr": "nummer",
            "bijv": "bijvoorbeeld",
            "enz": "enzovoort",
            "&": "en",
        },
        sometimes=((r"^(\w+tien)(?=\w)(?!honderd|de$)", "\\1\xadhonderd\xad"),),
        between="tot",
    ),
    "pt": Customs(abbreviations={"Sr": "senhor", "Sra": "senhora", "Dr": "doutor", "Dra": "doutora"}),
    "ru": Customs(
        abbreviations={"т.е.": "то есть", "т.к.": "так как", "т.д.": "так далее", "ул.": "улица|улице|улицы"},
        signs_before={"№": "номер {}"},
        signs_after={"руб": "{} рублей|{} рубля|{} рубль", "г.": "{} года|{} году|{} год|{} граммов"},
        usually=((r"^одн\w+ (?=тысяч)", ""),),
    ),
    "zh": Customs(signs_after={"%": "百分之{}"}),
}
