"""Praat's TextGrid, in its long or short text form.

Both forms are the same sequence of numbers and quoted strings, and all that lies between is comment. They are
read so here. The libraries look for the labels instead, and stumble on a text such as `item [noise]`, a time
such as 5e-17, or a file that was cut short.
"""

import re

from storage.corpus.annotation_files.file_text import one_line, read_text
from storage.corpus.annotation_files.tiers import Interval, Tier, labelled
from storage.errors import InputError, require

_TOKEN = re.compile(
    r'"(?P<string>(?:[^"]++|"")*+)"'
    r"|(?<![^\s=])(?P<number>[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?)(?!\S)"
    r"|(?P<damage>\"|(?<![^\s=])[-+]?\d\S*)"
    r"|!.*"  # a comment
)


class _Values:
    """Takes a file's numbers and strings in turn."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._text = read_text(path, may_be_empty=False)
        self._tokens = (token for token in _TOKEN.finditer(self._text) if token.lastgroup)

    def _unexpected(self, token: re.Match[str], expected: str) -> InputError:
        line = self._text.count("\n", 0, token.start()) + 1
        return InputError(f"{self._path} line {line}: expected {expected}, found {token[0][:40]!r}")

    def _next(self, kind: str, expected: str) -> str:
        token = next(self._tokens, None)
        if token is None:
            raise InputError(f"{self._path} is cut short, or is no TextGrid: expected {expected} at its end")
        if token.lastgroup != kind:
            raise self._unexpected(token, expected)
        return token[kind]

    def string(self) -> str:
        return one_line(self._next("string", "a text in quotation marks").replace('""', '"'))

    def time(self) -> float:
        return float(self._next("number", "a time in seconds"))

    def count(self) -> int:
        count = self._next("number", "a size")
        require(count.isdecimal() and len(count) < 10, f"{self._path}: {count[:40]} is not a size")
        return int(count)

    def check_end(self) -> None:
        if token := next(self._tokens, None):
            raise self._unexpected(token, "no more than its sizes say")


def _read_interval(values: _Values) -> Interval:
    start = values.time()
    end = values.time()
    return Interval(start, end, values.string())


def read_textgrid(path: str) -> list[Tier]:
    """Return the tiers of intervals. Those of points have no speech."""
    values = _Values(path)
    is_textgrid = values.string().startswith("ooTextFile") and values.string() == "TextGrid"
    require(is_textgrid, f'{path} is no TextGrid: expected Object class = "TextGrid" at its start')
    values.time()  # the file's start and end
    values.time()
    tiers = []
    for _ in range(values.count()):
        tier_class = values.string()
        name = values.string()
        values.time()  # the tier's start and end
        values.time()
        if tier_class == "IntervalTier":
            intervals = [_read_interval(values) for _ in range(values.count())]
            tiers.append(Tier(name, labelled(intervals)))
            continue
        require(tier_class == "TextTier", f"{path}: the tier {name!r} has the unknown class {tier_class!r}")
        for _ in range(values.count()):
            values.time()
            values.string()
    values.check_end()
    return tiers
