"""A CSV, TSV or JSONL file with a row for each utterance, such as NeMo's and Common Voice's."""

from collections import Counter
from collections.abc import Callable, Iterator

from storage.corpus.corpus_format import CorpusFormat, ReadOptions
from storage.corpus.file_names import stem_of
from storage.corpus.lists.column_names import MODEL_LABELLED
from storage.corpus.lists.durations import LoneDurations
from storage.corpus.lists.relative_paths import FileFinder, find_base
from storage.corpus.lists.rows import (
    JSON_SUFFIXES,
    TABLE_SUFFIXES,
    Row,
    cell,
    has_suffix,
    no_path_error,
    read_rows,
)
from storage.corpus.lists.stretches import channel_of, times_of
from storage.corpus.utterance import Utterance, as_key
from storage.errors import InputError, require
from storage.io.locations import open_folder
from storage.io.text import text_lines

RowReader = Callable[[str], Iterator[Row]]

_AUDIO_FOLDERS = ("clips", "audios")  # of Common Voice's read and spontaneous speech


def read_transcript(path: str) -> str:
    """Read a file that holds one transcript."""
    return " ".join(filter(None, map(str.strip, text_lines(path, "a transcript"))))


def _teacher_of(row: Row) -> str | None:
    provenance = cell(row, row.columns.provenance) or ""
    return provenance.removeprefix(MODEL_LABELLED) if provenance.startswith(MODEL_LABELLED) else None


class _RowInterpreter:
    """Makes the utterance of each row of one manifest."""

    def __init__(self, path: str, rows: RowReader) -> None:
        names = (cell(row, row.columns.path) for row in rows(path))
        text_names = (cell(row, row.columns.text_path) for row in rows(path))
        self._path = path
        self._recordings = FileFinder(lambda: find_base(path, filter(None, names), _AUDIO_FOLDERS))
        self._text_files = FileFinder(lambda: find_base(path, filter(None, text_names)))
        self._lone_durations = LoneDurations()

    def _text(self, row: Row) -> str | None:
        if text := cell(row, row.columns.text):
            return text.replace("\n", " ")
        if text_name := cell(row, row.columns.text_path):
            _, text_path = self._text_files.find(text_name)
            return read_transcript(text_path)
        return text

    def utterance(self, row: Row, name: str) -> Utterance:
        columns = row.columns
        name, audio = self._recordings.find(name)
        start, end = times_of(row, audio, self._lone_durations)
        channel = channel_of(row) if columns.channel is not None or columns.maybe_channels else None
        if not (key := cell(row, columns.id)):
            stem = stem_of(name)
            key = f"{stem}-{start:.10g}" if start else stem
        speaker = cell(row, columns.speaker)
        return Utterance(
            as_key(key),
            audio,
            self._text(row),
            as_key(speaker) if speaker else None,
            start,
            end,
            channel,
            teacher=None if columns.provenance is None else _teacher_of(row),
            origin=self._path,
            line=row.line,
        )


def _utterances(path: str, rows: RowReader) -> Iterator[Utterance]:
    interpreter = _RowInterpreter(path, rows)
    for row in rows(path):
        if not (name := cell(row, row.columns.path)):
            raise no_path_error(f"{path} line {row.line}", row.columns.names)
        try:  # `error_context` would cost a tenth of the time, over a million rows
            utterance = interpreter.utterance(row, name)
        except InputError as error:
            is_placed = str(error).startswith(path)
            raise InputError(str(error) if is_placed else f"{path} line {row.line}: {error}") from None
        yield utterance


def _keys_of_several_channels(path: str, rows: RowReader) -> set[str]:
    """Find the keys that need their channel added, and check that the channels are counted from 0."""
    keys: Counter[str] = Counter()
    channels = set()
    for utterance in _utterances(path, rows):
        keys[utterance.key] += 1
        channels.add(utterance.channel)
    require(
        channels - {None} != {1, 2},
        f"{path}: its column channel has 1 and 2, and channels are counted from 0; write left and right",
    )
    return {key for key, count in keys.items() if count > 1}


def read_manifest(path: str, rows: RowReader = read_rows) -> Iterator[Utterance]:
    shared_keys = None
    for utterance in _utterances(path, rows):
        if utterance.channel is not None:
            if shared_keys is None:
                shared_keys = _keys_of_several_channels(path, rows)
            if utterance.key in shared_keys:
                utterance = utterance._replace(key=f"{utterance.key}-ch{utterance.channel}")
        yield utterance


def _read(path: str, options: ReadOptions) -> Iterator[Utterance]:
    return read_manifest(path)


MANIFEST = CorpusFormat(
    description="a CSV, TSV or JSONL manifest",
    matches=lambda path: (
        has_suffix(path, JSON_SUFFIXES + TABLE_SUFFIXES) and not open_folder(path).is_folder()
    ),
    read=_read,
    missing_transcript=lambda utterance: f"{utterance.label} has no transcript in its column `text`",
)
