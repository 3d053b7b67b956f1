"""ARPA language models. kaldilm makes the grammar. A fault would end its process, so checks come first."""

import math
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from components.language.symbols import RESERVED_WORDS
from storage.errors import InputError, require
from storage.io.text import text_lines

MAX_ORDER = 10
MAX_NGRAMS = 200_000_000

_MAX_PREFACE_LINES = 100
_Lines = Iterator[tuple[int, list[bytes]]]  # each line's number and fields


def _filled_lines(path: str) -> _Lines:
    for number, line in enumerate(text_lines(path, "a language model"), 1):
        if fields := line.encode().split():
            yield number, fields


def _skip_preface(lines: _Lines) -> bool:
    """Read up to the line that opens the data, and tell whether there is one."""
    return any(fields == [b"\\data\\"] for _, fields in islice(lines, _MAX_PREFACE_LINES))


def is_arpa(path: str) -> bool:
    return _skip_preface(_filled_lines(path)) or bool(re.search(r"\.arpa(\.gz)?$", path.lower()))


def _read_counts(path: str, lines: _Lines) -> list[int]:
    """Read how many n-grams of each order the head promises."""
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


def _is_ngram(fields: list[bytes], order: int) -> bool:
    """Tell whether a line is a log-probability, `order` words, and perhaps a back-off weight."""
    try:
        backoff = float(fields[-1]) if len(fields) == order + 2 else 0.0
        return order < len(fields) <= order + 2 and float(fields[0]) < math.inf and backoff < math.inf
    except ValueError:
        return False


def _read_section(
    path: str, lines: _Lines, order: int, promised: int, closing: bytes
) -> Iterator[list[bytes]]:
    """Yield the n-grams of one order, up to the line that closes them."""
    count = 0
    for number, fields in lines:
        if fields[0] == closing and len(fields) == 1:
            require(
                count == promised, f"{path} has {count:,} {order}-grams, and its head promises {promised:,}"
            )
            return
        if _is_ngram(fields, order):
            count += 1
            yield fields
        elif next(lines, None):  # a bad last line is where the file was cut
            raise InputError(f"{path} line {number}: expected a log-probability and {order} words")
    raise InputError(f"{path} is cut short: it ends after {count:,} of its {promised:,} {order}-grams")


def copy_checked(path: str, copy: BinaryIO) -> list[str]:
    """Check an ARPA file, and copy it in its plainest form. Returns its words, the likeliest first."""
    lines = _filled_lines(path)
    require(_skip_preface(lines), f"{path} has no line \\data\\, so it is not an ARPA file")
    counts = _read_counts(path, lines)
    log_probabilities = {}
    copy.write(b"\\data\\\n" + b"".join(b"ngram %d=%d\n" % pair for pair in enumerate(counts, 1)))
    for order, count in enumerate(counts, 1):
        copy.write(b"\n\\%d-grams:\n" % order)
        closing = b"\\end\\" if order == len(counts) else b"\\%d-grams:" % (order + 1)
        for fields in _read_section(path, lines, order, count, closing):
            copy.write(b" ".join(fields) + b"\n")
            if order == 1:
                log_probabilities[fields[1].decode()] = float(fields[0])
    copy.write(b"\n\\end\\\n")
    for word in RESERVED_WORDS:
        if word in ("<s>", "</s>"):
            require(word in log_probabilities, f"{path} lacks the word {word}")
        else:
            require(word not in log_probabilities, f"{path} cannot have the word {word}")
    return sorted(
        log_probabilities.keys() - RESERVED_WORDS, key=lambda word: (-log_probabilities[word], word)
    )


class Conversion(NamedTuple):
    checked_copy: Path
    word_table: Path
    grammar: Path  # to write


def convert(files: Conversion) -> None:
    """Write the grammar of an ARPA file. This needs a process of its own, whose stderr it closes."""
    import kaldilm

    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    kaldilm.arpa2fst(
        str(files.checked_copy),
        str(files.grammar),
        disambig_symbol="#0",
        read_symbol_table=str(files.word_table),
    )
