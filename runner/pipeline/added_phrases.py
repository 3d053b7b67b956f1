"""Reading what --add names: words and phrases, each with a boost."""

import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import PurePath

import regex

from components.language.lexicon_file import MISSING_WORDS
from runner.recognition.phrase_list import MAX_PHRASE_WORDS, read_phrases
from storage.errors import InputError, require
from storage.io.streams import file_stamp
from storage.text.normaliser import Normaliser
from storage.text.tags import is_tag

MIN_BOOST = 0.001
MAX_BOOST = 1000

Phrase = tuple[str, ...]

_NUMBER = r"(?P<number>[-+]?[0-9]*[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?)"
# A number is a boost after a tab, a colon or a spreadsheet's separator, unless that is inside 3:30 or 1,5.
_BOOST = regex.compile(rf'(?:\t|(?<!(?:^|\s)[0-9]+)[:,;])\s*"?{_NUMBER}"?[\s,;]*$')
_BARE_NUMBER = regex.compile(rf"\s{_NUMBER}$")
_THOUSANDS = regex.compile(r"[1-9][0-9]*,[0-9]{3}")
_NO_ENTRY = regex.compile(r'[\s,;"]*|sep=.')  # as spreadsheets write
_FILE_NAME = regex.compile(r"[^\s,]*[/\\][^,]*|[^,]*\.\p{L}\w{1,4}")
_WORD_SEPARATOR = regex.compile(r",(?!\s*[0-9.]+\s*(?:,|$))")


def is_file(argument: str) -> bool:
    """Tell a file's name from words that are given in its place. A mistyped name must not become a word."""
    if file_stamp(argument):
        return True
    require(
        not _FILE_NAME.fullmatch(argument),
        f"--add {argument}: there is no such file. If it is a word, put a comma after it",
    )
    return False


def _entries(argument: str) -> Iterator[tuple[str, str]]:
    """Yield the place and the text of each word or phrase."""
    if not is_file(argument):
        yield from (("--add", text.strip()) for text in _WORD_SEPARATOR.split(argument) if text.strip())
    elif MISSING_WORDS in PurePath(argument).name:  # its numbers are counts
        yield from ((place, _BARE_NUMBER.sub("", text)) for place, text in read_phrases(argument))
    else:
        yield from read_phrases(argument)


def _split_boost(place: str, text: str) -> tuple[str, float]:
    if match := _BOOST.search(text):
        require(not _THOUSANDS.fullmatch(match["number"]), f"{place}: write the boost with no comma")
        boost = float(match["number"].replace(",", "."))
        require(
            MIN_BOOST <= boost <= MAX_BOOST, f"{place}: a boost must be from {MIN_BOOST} to {MAX_BOOST:,}"
        )
        return text[: match.start()], boost
    if match := _BARE_NUMBER.search(text):
        phrase = text[: match.start()].strip()
        raise InputError(
            f"{place}: {match['number']} may be a boost or a word. Write `{phrase}:{match['number']}`"
            " for a boost, or the number in letters"
        )
    return text, 1.0


def _words(text: str, normaliser: Normaliser) -> Iterator[str]:
    """A new word stays whole, though running text in a script without spaces would be cut into old ones."""
    for token in normaliser.tokens(unicodedata.normalize("NFC", text)):
        words = normaliser.words(token)
        yield from ["".join(words)] if token.isalpha() else words


def read_added_phrases(arguments: Iterable[str], normaliser: Normaliser) -> dict[Phrase, float]:
    """Return the boost of each phrase, in the model's spelling. One that is listed twice takes the last."""
    boosts = {}
    for argument in arguments:
        count = 0
        for place, entry in _entries(argument):
            if _NO_ENTRY.fullmatch(entry):
                continue
            text, boost = _split_boost(place, entry)
            phrase = tuple(_words(text, normaliser))
            require(phrase, f"{place}: {entry[:40]!r} has no words")
            require(len(phrase) <= MAX_PHRASE_WORDS, f"{place}: a phrase may have {MAX_PHRASE_WORDS} words")
            if phrase := tuple(word for word in phrase if word in normaliser or not is_tag(word)):
                boosts[phrase] = boost
                count += 1
        require(count, f"--add {argument} has no words")
    return boosts
