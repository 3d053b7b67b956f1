"""A CSV, TSV or JSONL file with a row for each utterance, by the column names that the usual tools write."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from storage.audio.spans import Clip, Span, checked_span
from storage.corpus.relative_paths import find_base
from storage.errors import InputError, require
from storage.io.streams import absolute, is_s3
from storage.io.text import text_lines
from storage.kaldi.specifiers import Place

SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")

_COLUMNS = {
    "path": (
        "path",
        "audio",
        "audio_filepath",
        "audio_path",
        "file",
        "file_name",
        "filename",
        "wav",
        "wav_filename",
    ),
    "text": ("text", "sentence", "transcript", "transcription", "words"),
    "speaker": ("speaker", "speaker_id", "spk_id", "client_id"),
    "id": ("id", "key", "utt_id"),
    "start": ("start", "offset", "start_time", "begin"),
    "end": ("end", "end_time", "stop"),
    "duration": ("duration",),
}
_SUFFIX = re.compile(r"\.(?<=[^/]\.)[^./]+$")  # with the dot first, it is found far faster


class _Row(NamedTuple):
    """None where the manifest has no such column."""

    line: int
    path: str | None
    text: str | None
    speaker: str | None
    id: str | None
    start: str | None
    end: str | None
    duration: str | None


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


@lru_cache(maxsize=256)
def _columns_of(names: tuple[str, ...]) -> list[int | None]:
    """For each of _COLUMNS, its place among these names."""
    places = {_plain(name): place for place, name in enumerate(names)}
    return [
        next((places[name] for name in map(_plain, known) if name in places), None)
        for known in _COLUMNS.values()
    ]


def _no_path(path: str, line: int, names: Iterable[str]) -> InputError:
    expected = f"expected a file in a column named {', '.join(_COLUMNS['path'])}"
    return InputError(f"{path} line {line}: {expected}; found {', '.join(names)[:200]}")


def _json_text(name: str, value: object) -> str:
    require(not isinstance(value, list | dict), f"expected text or a number as {name}")
    return str(value).strip().encode(errors="replace").decode()  # JSON allows half a surrogate pair


def _json_rows(path: str) -> Iterator[_Row]:
    for number, line in enumerate(text_lines(path), 1):
        if not line.strip():
            continue
        try:
            given = json.loads(line)
        except (ValueError, RecursionError):
            given = None
        if not isinstance(given, dict):
            raise InputError(f"{path} line {number}: expected one JSON object a line")
        names = tuple(name for name, value in given.items() if value is not None)
        try:
            values = [
                None if n is None else _json_text(names[n], given[names[n]]) for n in _columns_of(names)
            ]
        except InputError as error:
            raise InputError(f"{path} line {number}: {error}") from None
        if not values[0]:
            raise _no_path(path, number, given)
        yield _Row(number, *values)


def _table_rows(path: str) -> Iterator[_Row]:
    header = next((line for line in text_lines(path) if line.strip()), "")
    delimiter = max(",\t;|", key=header.count)  # a spreadsheet uses semicolons in many countries
    # Tab-separated corpora hold bare quotation marks. Those that a spreadsheet adds are only punctuation.
    is_quoted = delimiter in ",;" or header.startswith('"')
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    rows = csv.reader(
        text_lines(path), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    try:
        filled = (row for row in rows if any(map(str.strip, row)))
        names = tuple(next(filled, ()))
        columns = _columns_of(names)
        for row in filled:
            if len(row) > len(names) and any(map(str.strip, row[len(names) :])):
                raise InputError(
                    f"{path} line {rows.line_num} has {len(row)} fields, and the header {len(names)};"
                    f" text that holds {delimiter!r} needs quotation marks"
                )
            places = columns if len(row) >= len(names) else _columns_of(names[: len(row)])
            values = [None if place is None else row[place].strip() for place in places]
            if not values[0]:
                raise _no_path(path, rows.line_num, names[: len(row)])
            yield _Row(rows.line_num, *values)
    except csv.Error as error:
        raise InputError(f"{path} line {rows.line_num}: {error}") from None


def _span(row: _Row, recording: Place) -> Span:
    """A duration with no start only describes the file."""
    if not (row.start or row.end):
        return Span(recording)
    span = checked_span(recording, row.start or 0, row.end or -1)
    if row.duration and not row.end:
        return span._replace(end=span.start + checked_span(recording, 0, row.duration).end)
    return span


def as_key(name: str) -> str:
    return "_".join(name.split())


def _base(path: str, rows: Iterable[_Row]) -> str:
    """Of relative paths. The first ones decide."""
    home = absolute(path).rpartition("/")[0]
    return find_base(path, (str(row.path) for row in rows), [home, f"{home}/clips", str(Path.cwd())])


def read_manifest(path: str) -> Iterator[Clip]:
    read_rows = _json_rows if path.lower().endswith((".jsonl", ".json")) else _table_rows
    base = None
    for row in read_rows(path):
        file = found = str(row.path)
        if file[0] != "/" and not is_s3(file):
            base = base or _base(path, read_rows(path))
            found = absolute(file, base)
        try:
            span = _span(row, Place(found))
        except InputError as error:
            raise InputError(f"{path} line {row.line}: {error}") from None
        name = row.id or _SUFFIX.sub("", file) + (f"-{span.start:.10g}" if span.start else "")
        yield Clip(as_key(name), path, row.line, span, row.text, as_key(row.speaker or "") or None)
