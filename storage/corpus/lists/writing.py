"""Writing a manifest, or another table with tabs, that Descant, a spreadsheet and a script all read alike."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from storage.corpus.lists.column_names import MODEL_LABELLED, PROVENANCE
from storage.corpus.utterance import NOT_TEXT, Utterance
from storage.io.streams import absolute, is_command

_ACTIVE_SIGNS = ("=", "+", "-", "@", '"')  # at the start of a cell, they begin a formula or a quotation
_COLUMNS = ("id", "path", "speaker", "start", "end", "text", "confidence")


class Trusted(NamedTuple):
    utterance: Utterance
    confidence: float  # in its text, from 0 to 1


def _cell(text: str) -> str:
    text = NOT_TEXT.sub(" ", text)
    return f" {text}" if text.startswith(_ACTIVE_SIGNS) else text


def table_bytes(rows: Iterable[Sequence[str]]) -> bytes:
    """The first row is the header. A space keeps a spreadsheet from taking a cell for a formula."""
    lines = ("\t".join(map(_cell, row)) + "\n" for row in rows)
    return "".join(lines).encode()


def fits_manifest(utterance: Utterance) -> bool:
    """Tell whether its audio is a file of its own, whose path a cell can hold."""
    path = os.fspath(utterance.audio)
    return utterance.offset is None and not is_command(path) and not NOT_TEXT.search(path)


def manifest_bytes(rows: Sequence[Trusted]) -> bytes:
    has_channels = any(row.utterance.channel is not None for row in rows)
    has_teachers = any(row.utterance.teacher for row in rows)
    header = list(_COLUMNS)
    if has_channels:
        header.append("channel")
    if has_teachers:
        header.append(PROVENANCE)
    table = [header]
    for utterance, confidence in rows:
        cells = [
            utterance.key,
            absolute(os.fspath(utterance.audio)),
            utterance.speaker or "",
            f"{utterance.start:.3f}",
            f"{utterance.end:.3f}",
            utterance.text or "",
            f"{confidence:.3f}",
        ]
        if has_channels:
            cells.append({None: "", 0: "left", 1: "right"}.get(utterance.channel, str(utterance.channel)))
        if has_teachers:
            cells.append(MODEL_LABELLED + utterance.teacher if utterance.teacher else "")
        table.append(cells)
    return table_bytes(table)
