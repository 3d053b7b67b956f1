"""Text that people wrote, line by line."""

import io
from collections.abc import Iterator

from storage.errors import InputError
from storage.io.streams import open_input

MAX_LINE = 1 << 22


def text_lines(path: str, expected: str = "a text file") -> Iterator[str]:
    """Yield the lines of a UTF-8 file. Each keeps its line end, which becomes LF."""
    with io.TextIOWrapper(open_input(path, expected), "utf-8-sig") as stream:
        try:
            for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE), ""), 1):
                if len(line) >= MAX_LINE:
                    raise InputError(f"{path} line {number} is longer than {MAX_LINE} characters")
                if "\0" in line:
                    raise InputError(f"{path} is not UTF-8 text; save it as UTF-8")
                yield line
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
