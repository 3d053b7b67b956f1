"""Finding the characters of typed transcripts that are likely to be mistakes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import regex

from runner.pipeline.findings.finding import Finding, counted
from storage.corpus.corpus import Corpus
from storage.text.characters import APOSTROPHES, JOINERS, fold
from storage.text.tags import is_tag, join_tags, split_at_tags

_TOKEN = re.compile(r"[^ \t\r\n]+")  # a no-break space may be a byte of a garbled letter

# The marks of direction are at home in Arabic and Hebrew, and the zero-width space in Thai and Khmer.
_INVISIBLE = regex.compile(rf"[\p{{C}}--[{JOINERS}\u061c\u200b\u200e\u200f]]", regex.V1)

# What becomes of UTF-8 that is read as Windows-1252 or Latin-1: a lead byte, and then continuation bytes.
_BYTE_OF_CHARACTER = {bytes([byte]).decode("cp1252", "ignore") or chr(byte): byte for byte in range(128, 256)}
_CONTINUATION = "[\x80-\xbf" + "".join(sign for sign, byte in _BYTE_OF_CHARACTER.items() if byte < 0xC0) + "]"
# Most runs of three bytes must come twice, since French has an accent before an ellipsis and a quote.
_MOJIBAKE = regex.compile(
    rf"[\xc2-\xc5\xc9\xce-\xd1\xd7-\xd9]{_CONTINUATION}|[\xe1\xe2\xef]{_CONTINUATION}{{2}}"
    rf"|(?:[\xe0-\xef]{_CONTINUATION}{{2}}){{2}}"
)
_LOST_CHARACTER = "\N{REPLACEMENT CHARACTER}"

# Only these have letters that pass for each other's. Other scripts take in Latin names as a matter of course.
_SCRIPTS = {name: regex.compile(rf"\p{{{name}}}") for name in ("Latin", "Greek", "Cyrillic")}
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
# With so many mixed words, and such a share of the distinct ones, mixing is the language's spelling.
_MIN_MIXED_SPELLINGS = 10
_MIN_MIXED_SHARE = 0.05

_MAX_RARE_COUNT = 3
_MAX_RARE_SHARE = 0.002  # of all the characters
_NEVER_RARE = regex.compile(
    rf"[[\p{{P}}\p{{N}}\p{{Z}}\p{{C}}\p{{Han}}\p{{Hangul}}{APOSTROPHES}]--[#%&*@\\_\xa7\xb6]]", regex.V1
)


class _Use(NamedTuple):
    times: int
    first_key: str  # of the utterance that has it first


def _typed_tokens(corpus: Corpus) -> dict[str, _Use]:
    """Count the distinct tokens, without their tags, so that each is looked at once."""
    counts = Counter[str]()
    first_keys: dict[str, str] = {}
    for key, text in zip(corpus.keys(), corpus.texts(), strict=True):
        tokens = _TOKEN.findall(join_tags(text or "", ()))
        counts.update(tokens)
        if len(counts) > len(first_keys):
            for token in tokens:
                first_keys.setdefault(token, key)
    uses: dict[str, _Use] = {}
    for token, count in counts.items():
        for part in split_at_tags(token):
            if not is_tag(part):
                _add_use(uses, part, _Use(count, first_keys[token]))
    return uses


def _add_use(uses: dict[str, _Use], name: str, use: _Use) -> None:
    earlier = uses.get(name)
    uses[name] = _Use(earlier.times + use.times, earlier.first_key) if earlier else use


def _is_garbled(token: str) -> bool:
    if _LOST_CHARACTER in token:
        return True
    if not _MOJIBAKE.search(token):
        return False
    try:
        bytes(_BYTE_OF_CHARACTER.get(character, ord(character)) for character in token).decode()
    except ValueError:
        return False
    return True


def _mixed_scripts(token: str) -> str | None:
    """Name the scripts of a run of letters that has more than one."""
    for letters in _LETTERS.findall(token):
        names = [name for name, script in _SCRIPTS.items() if script.search(letters)]
        if len(names) > 1:
            return " and ".join(names)
    return None


def _mixed_tokens(tokens: Mapping[str, _Use]) -> dict[str, str]:
    tokens_by_scripts = defaultdict(list)
    for token in tokens:
        if not token.isascii() and (scripts := _mixed_scripts(token)):
            tokens_by_scripts[scripts].append(token)
    spelling_from = max(_MIN_MIXED_SPELLINGS, _MIN_MIXED_SHARE * len(tokens))
    return {
        token: f"{scripts}, in {tokens[token].first_key}"
        for scripts, mixed in tokens_by_scripts.items()
        if len(mixed) < spelling_from
        for token in mixed
    }


def _character_name(character: str) -> str:
    code = f"U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()
    return f"{character} {code}" if character.isprintable() else code


def _rare_characters(characters: Mapping[str, _Use]) -> list[str]:
    total = sum(use.times for use in characters.values())
    ascii_total = sum(use.times for character, use in characters.items() if character.isascii())
    is_latin = 2 * ascii_total > total  # then a rare q or z is no mistake
    return [
        character
        for character, use in characters.items()
        if use.times <= min(_MAX_RARE_COUNT, _MAX_RARE_SHARE * total)
        and not _NEVER_RARE.match(character)
        and not (is_latin and "a" <= character <= "z")
    ]


def _described(names: Iterable[str], uses: Mapping[str, _Use]) -> dict[str, str]:
    return {name: f"{counted(uses[name].times, 'time')}, first in {uses[name].first_key}" for name in names}


def _by_character_name(cases: Mapping[str, str]) -> dict[str, str]:
    return {_character_name(character): detail for character, detail in cases.items()}


def find_odd_characters(typed: Corpus) -> list[Finding]:
    tokens = _typed_tokens(typed)
    garbled = _described((token for token in tokens if not token.isascii() and _is_garbled(token)), tokens)
    mixed = _mixed_tokens(tokens)
    invisible: dict[str, _Use] = {}
    characters: dict[str, _Use] = {}
    for token, use in tokens.items():
        if token in garbled or token in mixed:
            continue
        for character in _INVISIBLE.findall(token):
            _add_use(invisible, character, use)
        for character in fold(token):
            _add_use(characters, character, use)
    return [
        Finding(
            kind="mojibake",
            title="Words garbled by a wrong encoding",
            remedy="Save the original text again, as UTF-8",
            cases=garbled,
        ),
        Finding(
            kind="mixed_scripts",
            title="Words that mix scripts",
            remedy="Type them again, since a letter may only look right",
            cases=mixed,
        ),
        Finding(
            kind="control_characters",
            title="Control and invisible characters",
            remedy="Remove them",
            cases=_by_character_name(_described(invisible, invisible)),
        ),
        Finding(
            kind="rare_characters",
            title="Rare characters",
            remedy="See whether they are typing errors",
            cases=_by_character_name(_described(_rare_characters(characters), characters)),
        ),
    ]
