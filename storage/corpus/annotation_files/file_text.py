"""The text of an annotation file, which is read whole."""

import re

from storage.errors import require
from storage.io.streams import name_os_errors, open_input
from storage.io.text import decode_text

MAX_MEBIBYTES = 128

# A no-break or thin space beside a digit stays, since it may hold a numeral together, as in 5 000.
_SPACING = re.compile(r"[\s\x00-\x1f]{2,}|[\x00-\x1f]|[^\S \u00a0\u2009\u202f]|(?<!\d)[^\S ](?!\d)")


def read_text(path: str, may_be_empty: bool = True) -> str:
    with open_input(path) as stream, name_os_errors("read", path):
        data = stream.read((MAX_MEBIBYTES << 20) + 1)
    require(len(data) <= MAX_MEBIBYTES << 20, f"{path} is larger than {MAX_MEBIBYTES} MiB")
    require(not data.startswith(b"ooBinaryFile"), f"{path} is in Praat's binary form; save it as a text file")
    text = decode_text(data, path)
    require(may_be_empty or text.strip(), f"{path} is empty")
    return text


def one_line(text: str) -> str:
    """Return a text with a single space for each line break or run of spaces."""
    return _SPACING.sub(" ", text).strip()
