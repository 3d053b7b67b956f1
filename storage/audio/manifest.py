"""A CSV, TSV or JSONL file with a row for each utterance, by the column names that the usual tools write."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from storage.audio.bases import find_base
from storage.audio.clips import Clip, Span, checked_span
from storage.errors import InputError, blame, require
from storage.io.streams import absolute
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
_Row = dict[str, Any]


def _json_rows(path: str) -> Iterator[tuple[int, _Row]]:
    for number, line in enumerate(text_lines(path), 1):
        if line.strip():
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                row = None
            require(isinstance(row, dict), f"{path} line {number}: expected one JSON object a line")
            yield number, row


def _table_rows(path: str) -> Iterator[tuple[int, _Row]]:
    header = next((line for line in text_lines(path) if line.strip()), "")
    delimiter = max(",\t;|", key=header.count)  # a spreadsheet uses semicolons in many countries
    # Tab-separated corpora hold bare quotation marks. Those that a spreadsheet adds are only punctuation.
    is_quoted = delimiter in ",;" or header.startswith('"')
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    rows = csv.reader(
        text_lines(path), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    names: list[str] = []
    try:
        for row in (row for row in rows if "".join(row).strip()):
            if names:
                require(
                    not "".join(row[len(names) :]).strip(),
                    f"{path} line {rows.line_num} has {len(row)} fields, and the header {len(names)};"
                    f" text that holds {delimiter!r} needs quotation marks",
                )
                yield rows.line_num, dict(zip(names, row, strict=False))
            names = names or row
    except csv.Error as error:
        raise InputError(f"{path} line {rows.line_num}: {error}") from None


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _known(row: _Row) -> dict[str, str]:
    given = {_plain(name): value for name, value in row.items() if value is not None}
    found = {}
    for field, names in _COLUMNS.items():
        if name := next(filter(given.__contains__, map(_plain, names)), None):
            require(not isinstance(given[name], list | dict), f"expected text or a number as {name}")
            # JSON allows half a surrogate pair.
            found[field] = str(given[name]).strip().encode(errors="replace").decode()
    require(
        found.get("path"),
        f"expected a file in a column named {', '.join(_COLUMNS['path'])}; found {', '.join(row)[:200]}",
    )
    return found


def _span(row: dict[str, str], base: str) -> Span:
    """A duration with no start only describes the file."""
    recording = Place(absolute(row["path"], base))
    if not (row.get("start") or row.get("end")):
        return Span(recording)
    span = checked_span(recording, row.get("start") or 0, row.get("end") or -1)
    if row.get("duration") and not row.get("end"):
        return span._replace(end=span.start + checked_span(recording, 0, row["duration"]).end)
    return span


def as_key(name: str) -> str:
    return "_".join(name.split())


def read_manifest(path: str) -> Iterator[Clip]:
    rows = []
    for line, row in (_json_rows if path.lower().endswith((".jsonl", ".json")) else _table_rows)(path):
        with blame(f"{path} line {line}"):
            rows.append((line, _known(row)))
    home = absolute(path).rpartition("/")[0]
    base = find_base(path, (row["path"] for _, row in rows), [home, f"{home}/clips", str(Path.cwd())])
    for line, row in rows:
        with blame(f"{path} line {line}"):
            span = _span(row, base)
        stem = row["path"].removesuffix(PurePath(row["path"]).suffix)
        name = f"{stem}-{span.start:.10g}" if span.start else stem
        speaker = as_key(row.get("speaker", "")) or None
        yield Clip(as_key(row.get("id") or name), path, line, span, row.get("text"), speaker)
