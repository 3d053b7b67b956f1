"""Reading a list of phrases, a line each: a run-time grammar, or words to add to a model."""

import json
from collections.abc import Iterator
from itertools import islice

from storage.errors import InputError, require
from storage.io.text import text_lines

MAX_PHRASES = 200_000
MAX_PHRASE_WORDS = 100


def _json_strings(path: str, text: str) -> list[str]:
    try:
        phrases = json.loads(text)
    except (ValueError, RecursionError):
        phrases = None
    if not (isinstance(phrases, list) and all(isinstance(phrase, str) for phrase in phrases)):
        raise InputError(f"{path} begins as a JSON list of phrases does, and is none; write a phrase a line")
    return phrases


def read_phrases(path: str) -> Iterator[tuple[str, str]]:
    """Yield the place and the text of each phrase. The JSON list that Vosk's own API takes will do too."""
    lines = list(islice(text_lines(path), MAX_PHRASES + 1))
    unit = "line"
    if "".join("".join(lines[:2]).split()).startswith('["'):
        lines = _json_strings(path, "".join(lines))
        unit = "phrase"
    require(len(lines) <= MAX_PHRASES, f"{path} has more than {MAX_PHRASES:,} {unit}s")
    for number, line in enumerate(lines, 1):
        place = f"{path} {unit} {number}"
        require(len(line.split()) <= MAX_PHRASE_WORDS, f"{place} has more than {MAX_PHRASE_WORDS} words")
        if line.strip() and not line.lstrip().startswith("# "):
            yield place, line.strip()
