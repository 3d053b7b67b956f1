"""One line of an nnet3 config or an xconfig: a first word, then `key=value` pairs."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from storage.errors import InputError

T = TypeVar("T")
REQUIRED: Any = object()
MAX_DIM = 1 << 20

_KEY = re.compile(r"(?<!\S)([A-Za-z_][\w.-]*)=")


def parse_bool(text: str) -> bool:
    if text.lower() not in ("true", "false", "t", "f"):
        raise ValueError("expected true or false")
    return text.lower().startswith("t")


def parse_float(text: str) -> float:
    if not abs(value := float(text)) < 3e38 or math.isnan(value):
        raise ValueError("expected a finite number")
    return value


def parse_int(text: str) -> int:
    if abs(value := int(text)) >= 1 << 31:
        raise ValueError("too large")
    return value


def parse_dim(text: str) -> int:
    if not 0 < (value := int(text)) <= MAX_DIM:
        raise ValueError(f"a dimension must be between 1 and {MAX_DIM}")
    return value


def parse_ints(text: str) -> tuple[int, ...]:
    return tuple(parse_int(part) for part in text.split(","))


class Options:
    """Remembers which keys were asked for, so that a misspelt one is an error."""

    def __init__(self, line: str) -> None:
        head, *pairs = _KEY.split(line)
        self.kind = head.strip()
        if len(self.kind.split()) != 1:
            raise InputError(f"expected one word and then key=value pairs, found '{line.strip()[:80]}'")
        self.values: dict[str, str] = {}
        self._taken: set[str] = set()
        for key, value in zip(pairs[::2], pairs[1::2], strict=True):
            value = value.strip()
            if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
                value = value[1:-1]
            self.values[key] = value

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def take(self, key: str, parse: Callable[[str], T], default: T = REQUIRED) -> T:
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
        if unused := [key for key in self.values if key not in self._taken]:
            raise InputError(f"unknown or unsupported option: {', '.join(unused)}")


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that hold something other than a comment."""
    for number, line in enumerate(text.splitlines(), 1):
        if content := line.partition("#")[0].strip():
            yield number, content
