"""A CSV, TSV or JSONL file with a row for each utterance, by the column names that the usual tools write."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from storage.corpus.corpus_format import CorpusFormat
from storage.corpus.relative_paths import find_base
from storage.corpus.utterance import Utterance, as_key, parse_times
from storage.errors import InputError, require
from storage.io.locations import open_folder
from storage.io.streams import absolute, is_command, is_s3
from storage.io.text import text_lines

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")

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
_FILE_SUFFIX = re.compile(r"\.(?<=[^/]\.)[^./]+$")  # with the dot first, it is found far faster


class _Row(NamedTuple):
    """A row's values, in the order of _COLUMNS. Each is None if the manifest has no such column."""

    line: int
    path: str | None
    text: str | None
    speaker: str | None
    id: str | None
    start: str | None
    end: str | None
    duration: str | None


def _folded_name(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


@lru_cache(maxsize=256)
def _columns_of(names: tuple[str, ...]) -> list[int | None]:
    """Find the place of each of _COLUMNS among these names."""
    places = {_folded_name(name): place for place, name in enumerate(names)}
    return [
        next((places[name] for name in map(_folded_name, aliases) if name in places), None)
        for aliases in _COLUMNS.values()
    ]


def _no_path_error(path: str, line: int, names: Iterable[str]) -> InputError:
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
            fields = json.loads(line)
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise InputError(f"{path} line {number}: expected one JSON object a line")
        names = tuple(name for name, value in fields.items() if value is not None)
        try:
            values = [
                None if place is None else _json_text(names[place], fields[names[place]])
                for place in _columns_of(names)
            ]
        except InputError as error:
            raise InputError(f"{path} line {number}: {error}") from None
        if not values[0]:
            raise _no_path_error(path, number, fields)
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
                raise _no_path_error(path, rows.line_num, names[: len(row)])
            yield _Row(rows.line_num, *values)
    except csv.Error as error:
        raise InputError(f"{path} line {rows.line_num}: {error}") from None


def _times(row: _Row) -> tuple[float, float]:
    """Return a row's start and end. A duration with no start only describes the file."""
    if not (row.start or row.end):
        return 0.0, math.inf
    start, end = parse_times(row.start or 0, row.end or -1)
    if row.duration and not row.end:
        _, duration = parse_times(0, row.duration)
        end = start + duration
    return start, end


def _key(row: _Row, start: float) -> str:
    if row.id:
        return as_key(row.id)
    stem = _FILE_SUFFIX.sub("", str(row.path))
    return as_key(f"{stem}-{start:.10g}" if start else stem)


def _find_base(path: str, rows: Iterable[_Row]) -> str:
    parent = absolute(path).rpartition("/")[0]
    return find_base(path, (str(row.path) for row in rows), [parent, f"{parent}/clips", str(Path.cwd())])


def _read(path: str, allow_commands: bool) -> Iterator[Utterance]:
    read_rows = _json_rows if path.lower().endswith((".jsonl", ".json")) else _table_rows
    base = None
    for row in read_rows(path):
        audio = str(row.path)
        if audio[0] != "/" and not is_s3(audio) and not is_command(audio):
            base = base or _find_base(path, read_rows(path))
            audio = absolute(audio, base)
        try:  # `error_context` would cost a tenth of the time, over a million rows
            start, end = _times(row)
        except InputError as error:
            raise InputError(f"{path} line {row.line}: {error}") from None
        speaker = as_key(row.speaker or "") or None
        yield Utterance(_key(row, start), audio, row.text, speaker, start, end, origin=path, line=row.line)


MANIFEST = CorpusFormat(
    description="a CSV, TSV or JSONL manifest",
    matches=lambda path: path.lower().endswith(_SUFFIXES) and not open_folder(path).is_folder(),
    read=_read,
    missing_transcript=lambda utterance: f"{utterance.label} has no transcript in its column `text`",
)
