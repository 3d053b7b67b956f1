"""Finding the word and the other fields in each line of a lexicon, as an editor or a spreadsheet saved it."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from storage.errors import InputError, require
from storage.io.text import IfUnsure, text_lines
from storage.text.characters import as_spelt
from storage.text.tags import is_tag, join_tags

SOUNDS_LIKE = "="
NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")

_COMMENT_LINE = re.compile(r'"?(;;;|#([\s,;#]|$))|"?sep=.?"?$')  # the last is Excel's
_COMMENT = re.compile(r"\s#(\s|$|[^\W\d]{2})")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_LINES_FOR_DELIMITER = 1000
_MIN_REGULAR_LINES = 3
_MAX_TITLE_ROWS = 5  # above a header
_WORD_COLUMN = re.compile(r"(head)?words?|orthography|spelling|graphemes?", re.IGNORECASE)
_PHONES_COLUMN = re.compile(
    r"phone(me)?s?|pron(unciations?)?|(phonetic[ _])?transcription|ipa|x-?sampa|arpabet", re.IGNORECASE
)
_PROBABILITY_COLUMN = re.compile(r"prob(ability)?", re.IGNORECASE)
_MORE_PHONES_COLUMN = re.compile(r"|(phone(me)?|column)[ _]?[0-9]+", re.IGNORECASE)


class Row(NamedTuple):
    number: int  # of its line
    word: str
    fields: list[str]  # any numbers, and then the phones
    has_columns: bool  # whether more than a space sets the word apart


def _content_lines(path: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text_lines(path, "a lexicon", IfUnsure.SKIP), 1):
        text = as_spelt(line).replace("\u200b", "").rstrip()
        if text and not _COMMENT_LINE.match(text.lstrip()):
            yield number, _COMMENT.split(text)[0] if "#" in text else text


def _is_delimiter(mark: str, texts: list[str]) -> bool:
    """Tell whether a comma or a semicolon parts the columns. It may also be in a few words or phones."""
    if any(_named_columns(text.replace('"', "").split(mark)) for text in texts[: _MAX_TITLE_ROWS + 1]):
        return True
    mark_counts = {text.count(mark) for text in texts}
    if len(texts) >= _MIN_REGULAR_LINES and len(mark_counts) == 1 and "\t" not in texts[0]:
        return mark_counts != {0}
    word = rf'"[^"]*"|[^\s{mark}]*[^\s0-9{mark}][0-9]*'  # so 1,000 is no word and a phone
    has_columns = re.compile(rf"\s*({word}) ?{mark}|[^\t]*{mark}$")
    share = sum(has_columns.match(text) is not None for text in texts) / max(1, len(texts))
    return share >= 0.5


def _cells(text: str, delimiter: str) -> list[str]:
    if '"' not in text:
        return [cell.strip() for cell in text.split(delimiter)]
    if delimiter != "\t":
        (row,) = csv.reader([text + "\n"], delimiter=delimiter, skipinitialspace=True)
        require("\n" not in row[-1], "a quotation mark is not closed, or a cell has a line break")
        return [cell.strip() for cell in row]
    # Here a lone quotation mark is text, such as X-SAMPA's mark of stress.
    cells = (cell.strip() for cell in text.split(delimiter))
    return [cell[1:-1].replace('""', '"').strip() if _QUOTED.fullmatch(cell) else cell for cell in cells]


def format_row(cells: list[str]) -> str:
    """Return a line of cells and tabs. Only a cell that would lose its own quotation marks is quoted."""
    quoted = ('"' + cell.replace('"', '""') + '"' if _QUOTED.fullmatch(cell) else cell for cell in cells)
    return "\t".join(quoted) + "\n"


def _ends_broken_cell(text: str, last_columns: list[str]) -> bool:
    """Tell whether a line closes a quoted cell that began in the last line that had tabs."""
    is_open = last_columns[-1].startswith('"') and last_columns[-1].count('"') == 1
    return is_open and text.endswith('"') and "\t" not in text


def _named_columns(cells: list[str]) -> list[int] | None:
    """Return the columns of the word, any probability and the phones, if these cells are a header."""

    def columns_of(name: re.Pattern[str]) -> list[int]:
        return [column for column, cell in enumerate(cells) if name.fullmatch(cell.strip())]

    word_columns = columns_of(_WORD_COLUMN)
    phones_columns = columns_of(_PHONES_COLUMN)
    if not (word_columns and phones_columns):
        return None
    more_columns = [column for column in columns_of(_MORE_PHONES_COLUMN) if column > phones_columns[0]]
    return [word_columns[0], *columns_of(_PROBABILITY_COLUMN), *phones_columns, *more_columns]


def _under_header(table: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Take any header off a table, with the columns that it shows to hold something else."""
    for place, (_, header) in enumerate(table[: _MAX_TITLE_ROWS + 1]):
        if len(header) == 1 and _named_columns(header[0].split()):
            return table[place + 1 :]
        if columns := _named_columns(header):
            return [
                (number, [cells[column] for column in columns if column < len(cells)] + cells[len(header) :])
                for number, cells in table[place + 1 :]
                if cells != header
            ]
    return table


def _row(number: int, cells: list[str], *, has_wide_gaps: bool) -> Row:
    """`has_wide_gaps` says that two spaces follow the words of this file, as they do in CMUdict."""
    if len(cells) == 1 and has_wide_gaps:
        cells = cells[0].split("  ", 1)
    first_cell, *other_cells = cells
    word, *fields = (join_tags(first_cell, ()) if is_tag(first_cell) else first_cell).split()
    if other_cells and fields and not (fields[0] == SOUNDS_LIKE or NUMBER.fullmatch(fields[0])):
        raise InputError(
            f'"{first_cell}" stands where one word should. Give each word a line of its own,'
            f" or join them as {'_'.join(first_cell.split())}, here and in the text"
        )
    if len(other_cells) > 1:
        phone_cells = [cell for cell in other_cells if not (cell == SOUNDS_LIKE or NUMBER.fullmatch(cell))]
        if len(phone_cells) > 1 and any(" " in cell for cell in phone_cells):
            raise InputError(
                f'{word} has both "{phone_cells[0]}" and "{phone_cells[1]}". Give each pronunciation a line'
                " of its own. Delete any other column, or add a header that names `word` and `phones`"
            )
    for cell in other_cells:
        fields += cell.split()
    return Row(number, word, fields, has_columns=bool(other_cells))


def read_rows(path: str) -> list[Row]:
    lines = list(_content_lines(path))
    sample = [text for _, text in lines[:_LINES_FOR_DELIMITER]]
    delimiter = next((mark for mark in ";," if _is_delimiter(mark, sample)), "\t")
    has_wide_gaps = 2 * sum(re.match(r"\S+  ", text) is not None for text in sample) > len(sample)
    table = []
    rows = []
    last_columns = [""]
    try:
        for number, text in lines:
            require(not _ends_broken_cell(text, last_columns), "a cell has a line break before this line")
            cells = _cells(text, delimiter)
            if len(cells) > 1:
                last_columns = cells
            table.append((number, cells))
        for number, cells in _under_header(table):
            if filled_cells := list(filter(None, cells)):
                rows.append(_row(number, filled_cells, has_wide_gaps=has_wide_gaps))
    except (InputError, csv.Error) as error:
        raise InputError(f"{path} line {number}: {error}") from None
    return rows
