"""Kaldi's names for tables (`ark,t:file`, `scp:file`) and for places in them (`file:12[0:9]`)."""

import logging
import re
from typing import NamedTuple

from storage.errors import InputError
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.io.streams import absolute, is_command

ROW_OVERRUN = 3  # Segment times are rounded, so Kaldi lets a range end this far past the last row.

_OPTIONS = re.compile(r"((?:\w+ *, *)*(?:ark|scp)(?: *, *\w+)*):(.*)", re.DOTALL)
_READ_OPTIONS = {"ark", "scp", "b", "t", "o", "no", "p", "np", "s", "ns", "cs", "ncs", "bg"}
_WRITE_OPTIONS = {"ark", "scp", "b", "t", "f", "nf", "p"}
_RANGE = re.compile(r"(?:(\d{1,18}):(\d{1,18})|:)(?:,(?:(\d{1,18}):(\d{1,18})|:))?")

log = logging.getLogger(__name__)


class ReadSpecifier(NamedTuple):
    is_script: bool
    name: str  # a path, `-` or `command |`
    permissive: bool = False


class WriteSpecifier(NamedTuple):
    ark: str
    script: str | None
    binary: bool


class Place(NamedTuple):
    """Where an scp line points."""

    path: str  # absolute, or `command |`
    offset: int | None = None
    part: str | None = None  # the text between [ and ]

    def __str__(self) -> str:
        offset = "" if self.offset is None else f":{self.offset}"
        return self.path + offset + ("" if self.part is None else f"[{self.part}]")


def _split(text: str, known: set[str]) -> tuple[list[str], str] | None:
    """A specifier's options and the name after the colon, or None if `text` is no specifier."""
    if not (match := _OPTIONS.fullmatch(text)):
        return None
    options = [option.strip() for option in match[1].split(",")]
    if unknown := [option for option in options if option not in known]:
        raise InputError(f"{text}: unknown option {unknown[0]!r}")
    return options, match[2].strip() or "-"


def is_specifier(text: str) -> bool:
    """Whether `text` starts as an rspecifier or a wspecifier does, with `ark:`, `scp,p:` or the like."""
    return _OPTIONS.fullmatch(text) is not None


def parse_rspecifier(text: str) -> ReadSpecifier:
    """Parse an rspecifier, or a bare path: an scp file if it is named like one, and otherwise an ark."""
    if not (split := _split(text, _READ_OPTIONS)):
        return ReadSpecifier(text.endswith((".scp", ".scp.gz")), text)
    options, name = split
    if "ark" in options and "scp" in options:
        raise InputError(f"{text}: a table is read as ark or as scp, not as both")
    return ReadSpecifier("scp" in options, name, "p" in options)


def parse_wspecifier(text: str) -> WriteSpecifier:
    """Parse a wspecifier, or a bare path that is named like an ark."""
    if not (split := _split(text, _WRITE_OPTIONS)):
        if text.endswith((".ark", ".ark.gz")):
            return WriteSpecifier(text, script=None, binary=True)
        raise InputError(f"{text}: expected a wspecifier, such as ark:FILE, ark,t:- or ark,scp:ARK,SCP")
    options, name = split
    if "scp" not in options:
        return WriteSpecifier(name, None, "t" not in options)
    ark, _, script = name.partition(",")
    if "ark" not in options[: options.index("scp")] or not ark or not script or ark == script:
        raise InputError(f"{text}: an scp file is written beside its ark, as ark,scp:ARK,SCP")
    if ark == "-" or ark.startswith("|") or ark.endswith(".gz"):
        raise InputError(f"{text}: an scp file can only point into a plain file")
    return WriteSpecifier(ark, script, "t" not in options)


def parse_place(text: str, base: str, allow_commands: bool) -> Place:
    """Parse the part of an scp line after the key. A relative path starts from the folder `base`."""
    place = _parse_place(text, base)
    # The check is on what will be opened, since `command |:0` is a command too once its offset is off.
    if is_command(place.path) and not allow_commands:
        raise InputError(
            f"`{place.path}` is a shell command; to run the commands in scp files, pass --allow-commands"
        )
    return place


def _parse_place(text: str, base: str) -> Place:
    if not text:
        raise InputError("the line has a key and no file")
    part = None
    if text.endswith("]") and "[" in text:
        text, _, part = text[:-1].rpartition("[")
        if not _RANGE.fullmatch(part):
            raise InputError(f"expected a range such as [3:5] or [3:5,0:12], found [{part}]")
    if is_command(text):
        return Place(text, None, part)
    path, colon, digits = text.rpartition(":")
    if not (colon and digits.isascii() and digits.isdigit()):
        return Place(absolute(text, base), None, part)
    if len(digits) > 18:
        raise InputError(f"the offset {digits[:40]} is past the end of any file")
    return Place(absolute(path, base), int(digits), part)


def block_of(place: Place, shape: tuple[int, ...]) -> tuple[int, int, int, int]:
    """The first row, rows, first column and columns that the place's range selects in a matrix."""
    match = _RANGE.fullmatch(place.part or ":")
    assert match
    rows, columns = shape
    whole = (0, rows - 1, 0, columns - 1)
    top, bottom, left, right = (int(text or end) for text, end in zip(match.groups(), whole, strict=True))
    if not (top <= bottom < rows + ROW_OVERRUN and top < rows and left <= right < columns):
        raise InputError(f"the range is outside the matrix, which is {rows}x{columns}")
    if bottom >= rows:
        log.warning("%s: the range ends past the last row, %d, so it is cut there", place, rows - 1)
    return top, min(bottom + 1, rows) - top, left, right + 1 - left


def existing_folder(source: str) -> Folder | None:
    """The folder that `source` names, or None if it is a table, a file, a command or absent."""
    if is_specifier(source) or is_command(source) or source == "-":
        return None
    folder = open_folder(source)
    return folder if folder.is_folder() else None
