"""One line of an nnet3 config or an xconfig: a first word, then `key=value` pairs."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from storage.errors import InputError
from storage.kaldi.wire import read_matrix_file

T = TypeVar("T")
REQUIRED: Any = object()
MAX_DIM = 1 << 20

_KEY = re.compile(r"(?<![^\s)])([A-Za-z_][\w.-]*)=")
_SHELL = re.compile(r"\$[{(\[]{0,2}\w{0,80}\}?|`[^`]{0,80}`")


def parse_bool(text: str) -> bool:
    """Parse true, false, t or f, in any case. Like the parsers below, it raises ValueError."""
    if text.lower() not in ("true", "false", "t", "f"):
        raise ValueError("expected true or false")
    return text.lower().startswith("t")


def parse_float(text: str) -> float:
    """Parse a number that float32 can hold."""
    value = float(text)
    if not abs(value) < 3e38 or math.isnan(value):
        raise ValueError("expected a finite number")
    return value


def parse_int(text: str) -> int:
    """Parse an integer that int32 can hold."""
    value = int(text)
    if abs(value) >= 1 << 31:
        raise ValueError("too large")
    return value


def parse_dim(text: str) -> int:
    """Parse a dimension, from 1 to MAX_DIM."""
    value = int(text)
    if not 0 < value <= MAX_DIM:
        raise ValueError(f"a dimension must be between 1 and {MAX_DIM}")
    return value


def parse_ints(text: str) -> tuple[int, ...]:
    """Parse integers that are separated by commas."""
    return tuple(parse_int(part) for part in text.split(","))


def parse_matrix(text: str) -> np.ndarray:
    """Parse a matrix written as [ 1 2 ; 3 4 ], or read the Kaldi matrix file that the text names."""
    if not (text.startswith("[") and text.endswith("]")):
        return read_matrix_file(text)
    return np.array([row.split() for row in text[1:-1].split(";")], np.float32)


def format_matrix(matrix: np.ndarray) -> str:
    """Return the matrix as [ 1 2 ; 3 4 ], with enough digits to give the same float32 back."""
    rows = matrix.astype(np.float32).tolist()
    return f"[ {' ; '.join(' '.join(f'{value:.9g}' for value in row) for row in rows)} ]"


def refuse_shell_variables(lines: Iterable[str]) -> None:
    """Raise an InputError if the lines hold a shell variable or command left over from a recipe."""
    if variables := list(dict.fromkeys(word for line in lines for word in _SHELL.findall(line))):
        raise InputError(
            f"shell variables are left in it: {', '.join(variables[:20])}. A recipe's script fills them in;"
            " write their values here, or use the file that the script wrote"
        )


def _pairs(line: str) -> Iterator[tuple[str, str]]:
    """Yield the keys and values of a line. A value runs up to the next key, unless it is in quotes."""
    key = _KEY.search(line)
    while key:
        start = key.end()
        if line[start : start + 1] in ("'", '"'):
            end = line.find(line[start], start + 1)
            following = _KEY.search(line, end + 1)
            if end < 0 or line[end + 1 : following.start() if following else None].strip():
                raise InputError(f"the quotes after {key[0][:80]} do not enclose its whole value")
            yield key[1], line[start + 1 : end].strip()
        else:
            following = _KEY.search(line, start)
            yield key[1], line[start : following.start() if following else None].strip()
        key = following


class Options:
    """The first word and the key=value pairs of one line.

    It remembers which keys were asked for, so that a misspelt one is an error. Of a repeated key the first
    value counts, as in Kaldi, whose own scripts write such lines.
    """

    def __init__(self, line: str) -> None:
        refuse_shell_variables([line])
        self.kind = _KEY.split(line, 1)[0].strip()
        if len(self.kind.split()) != 1:
            raise InputError(f"expected one word and then key=value pairs, found '{line.strip()[:80]}'")
        self.values: dict[str, str] = {}
        self.repeated: list[str] = []
        self._taken: set[str] = set()
        for key, value in _pairs(line):
            if key in self.values:
                self.repeated.append(key)
            self.values.setdefault(key, value)

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def take(self, key: str, parse: Callable[[str], T], default: T = REQUIRED) -> T:
        """Return a key's parsed value or its default, and mark the key as known.

        A bad value is an InputError, and so is a missing key that has no default.
        """
        self._taken.add(key)
        if key not in self.values:
            if default is REQUIRED:
                raise InputError(f"{key}= is missing")
            return default
        try:
            return parse(self.values[key])
        except ValueError as error:
            raise InputError(f"bad value {key}={self.values[key][:80]}: {error}") from error

    def refuse_unused(self) -> None:
        """Raise an InputError if the line has a key that `take` was never asked for."""
        if unused := [key for key in self.values if key not in self._taken]:
            raise InputError(f"unknown or unsupported option: {', '.join(unused)[:200]}")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line that holds more than a comment, without the comment, and with its number from 1."""
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if content := line.partition("#")[0].strip():
            yield number, content
