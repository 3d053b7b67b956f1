"""ARPA language models. kaldilm makes the graph. A fault would end its process, so each is checked first."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from components.language.lexicon_file import NOT_WORDS
from storage.errors import InputError, require
from storage.io.text import text_lines

MAX_ORDER = 10
MAX_NGRAMS = 200_000_000

_LINES_OF_PREFACE = 100
_Lines = Iterator[tuple[int, list[bytes]]]


def _fields(path: str) -> _Lines:
    numbered = enumerate(text_lines(path, "a language model"), 1)
    return ((number, fields) for number, line in numbered if (fields := line.encode().split()))


def _opens(lines: _Lines) -> bool:
    return any(
        fields == [b"\\data\\"] for _, (_, fields) in zip(range(_LINES_OF_PREFACE), lines, strict=False)
    )


def is_arpa(path: str) -> bool:
    return _opens(_fields(path)) or bool(re.search(r"\.arpa(\.gz)?$", path.lower()))


def _counts(path: str, lines: _Lines) -> list[int]:
    counts: list[int] = []
    for number, fields in lines:
        if counts and fields == [b"\\1-grams:"]:
            require(sum(counts) <= MAX_NGRAMS, f"{path} has more than {MAX_NGRAMS:,} n-grams; prune it")
            return counts
        match = re.fullmatch(rb"ngram%d=([0-9]{1,12})" % (len(counts) + 1), b"".join(fields))
        if not match:
            raise InputError(f"{path} line {number}: expected ngram {len(counts) + 1}=COUNT, or \\1-grams:")
        counts.append(int(match[1]))
        require(len(counts) <= MAX_ORDER, f"{path} has n-grams of more than {MAX_ORDER} words")
    raise InputError(f"{path} is cut short: it ends before its 1-grams")


def _section(path: str, lines: _Lines, order: int, count: int, closing: bytes) -> Iterator[list[bytes]]:
    found = 0
    for number, fields in lines:
        if fields[0] == closing and len(fields) == 1:
            require(found == count, f"{path} has {found:,} {order}-grams, and its head promises {count:,}")
            return
        try:
            backoff = float(fields[-1]) if len(fields) == order + 2 else 0.0
            is_sound = order < len(fields) <= order + 2 and float(fields[0]) < math.inf and backoff < math.inf
        except ValueError:
            is_sound = False
        if not is_sound and next(lines, None):
            raise InputError(f"{path} line {number}: expected a log-probability and {order} words")
        found += is_sound
        if is_sound:
            yield fields
    raise InputError(f"{path} is cut short: it ends after {found:,} of its {count:,} {order}-grams")


def copy_checked(path: str, copy: BinaryIO) -> list[str]:
    """Write it in its plainest form. Returns its words, the likeliest first."""
    require(_opens(lines := _fields(path)), f"{path} has no line \\data\\, so it is not an ARPA file")
    counts, chances = _counts(path, lines), {}
    copy.write(b"\\data\\\n" + b"".join(b"ngram %d=%d\n" % pair for pair in enumerate(counts, 1)))
    for order, count in enumerate(counts, 1):
        copy.write(b"\n\\%d-grams:\n" % order)
        closing = b"\\end\\" if order == len(counts) else b"\\%d-grams:" % (order + 1)
        for fields in _section(path, lines, order, count, closing):
            copy.write(b" ".join(fields) + b"\n")
            if order == 1:
                chances[fields[1].decode()] = float(fields[0])
    copy.write(b"\n\\end\\\n")
    for word in NOT_WORDS:
        is_needed = word in ("<s>", "</s>")
        require(
            (word in chances) == is_needed,
            f"{path} {'lacks' if is_needed else 'cannot have'} the word {word}",
        )
    return sorted(chances.keys() - NOT_WORDS, key=lambda word: (-chances[word], word))


def convert(files: tuple[Path, Path, Path]) -> None:
    """From a checked copy and its words to an FST. It needs a process of its own, and silences it."""
    import kaldilm

    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    copy, words, target = map(str, files)
    kaldilm.arpa2fst(copy, target, disambig_symbol="#0", read_symbol_table=words)
