"""Running text as books have it: wrapped lines, headings, and sentences that end inside quotes."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from statistics import median_high

import regex

_BLOCK_LINES = 2000  # judged together, since a file may be several books end to end
_MIN_LAST_LINES = 100  # fewer, at the end of a file, are taken to be like those before
_MIN_WIDTH = 30  # in characters
_FULL_SHARE = 0.8  # of the width, that a wrapped line reaches
_MIN_RUNNING_ON = 0.2  # the share of lines that stop inside a sentence
_MIN_ALIKE = 0.6  # the share of those that are about as long as the one before
_MIN_INNER_ENDS = 0.05  # the share of lines in which one sentence ends and another begins
_MAX_PARAGRAPH_LINES = 5000

_CLOSERS = "\"'\u2018\u2019\u201c\u201d\u00ab\u00bb)_*"
_INNER_END = regex.compile(rf"\p{{Sentence_Terminal}}[{_CLOSERS}]*\s+\W*\w|[\u3002\uff01\uff1f].")
_LAST_END = regex.compile(rf"(?r)\p{{Sentence_Terminal}}[{_CLOSERS}]*$")
_BROKEN_WORD = regex.compile(r"(?r)(\p{L}[\p{L}\p{M}]*)[-\u00ad\u2010\u00ac]$")
_FIRST_LETTERS = regex.compile(r"\p{Ll}[\p{L}\p{M}]*")
# Quotes or a dash between two sentences.
_HIDDEN_END = regex.compile(
    rf"(?<=[.!?])[{_CLOSERS}\u2014-]+(?:\s+|(?<=--|\u2014))(?=[\W_]{{0,3}}[\p{{Lu}}\p{{Lo}}])"
)
# A title has no vowel, or is one of a few others. Its full stop ends no sentence.
_TITLES = "[B-DF-HJ-NP-TV-Z][b-df-hj-np-tv-xz]{1,3}|MRS?|DR|Capt|Col|Gen|Hon|Messrs|Mlle|Mme|Prof|Rev|Sra"
_TITLE_STOP = regex.compile(rf"\.(?<=\b(?:{_TITLES})\.)(?=\s+\p{{Lu}})")


def _is_full(line: str, next_line: str, width: int) -> bool:
    return len(line) + 1 + len(next_line.partition(" ")[0]) >= _FULL_SHARE * width


def _wrapping_width(lines: list[str]) -> int | None:
    """Return the usual length of a wrapped line, or None if the lines do not end where a margin is.

    A list of commands may have lines of one length too, but it has no ends of sentences inside them.
    """
    filled = list(filter(None, lines))
    lengths = [
        len(line)
        for line, next_line in pairwise(filled)
        if not (_LAST_END.match(line) or next_line[0].isupper())
    ]
    if not lengths or len(lengths) < _MIN_RUNNING_ON * (len(filled) - 1):
        return None
    if sum(1 for line in filled if _INNER_END.search(line)) < _MIN_INNER_ENDS * len(filled):
        return None
    alike_count = sum(min(pair) >= _FULL_SHARE * max(pair) for pair in pairwise(lengths))
    width = median_high(lengths)
    return width if alike_count >= _MIN_ALIKE * (len(lengths) - 1) and width >= _MIN_WIDTH else None


def _continues(last_line: str, line: str, width: int, *, is_after_blank: bool) -> bool:
    is_mid_sentence = line[0].islower() and not _LAST_END.match(last_line)
    if is_after_blank:  # a page ended, or the text is double-spaced
        return is_mid_sentence and _is_full(last_line, line, width)
    return is_mid_sentence or (_is_full(last_line, line, width) and not last_line.isupper())


def _with_separator(last_line: str, line: str, is_word: Callable[[str], object]) -> str:
    """Return a line with what joins it to the next. A hyphen stays if it parts two words that are not one."""
    head = _BROKEN_WORD.match(last_line)
    tail = head and _FIRST_LETTERS.match(line)
    if not (head and tail):
        return last_line + " "
    is_compound = is_word(head[1]) and is_word(tail[0]) and not is_word(head[1] + tail[0])
    return last_line[:-1] + "-" if is_compound else last_line[:-1]


def _unwrapped(lines: Iterable[str], is_word: Callable[[str], object]) -> Iterator[str]:
    stripped = (unicodedata.normalize("NFC", line.strip()) for line in lines)
    paragraph: list[str] = []
    is_after_blank = False
    width = None
    while block := list(islice(stripped, _BLOCK_LINES)):
        if width is None or len(block) >= _MIN_LAST_LINES:
            width = _wrapping_width(block)
        for line in block:
            if not line:
                is_after_blank = True
                continue
            may_grow = 0 < len(paragraph) < _MAX_PARAGRAPH_LINES
            if width and may_grow and _continues(paragraph[-1], line, width, is_after_blank=is_after_blank):
                paragraph[-1] = _with_separator(paragraph[-1], line, is_word)
            elif paragraph:
                yield "".join(paragraph)
                paragraph = []
            paragraph.append(line)
            is_after_blank = False
    if paragraph:
        yield "".join(paragraph)


def paragraphs(lines: Iterable[str], is_word: Callable[[str], object]) -> Iterator[str]:
    """Yield each paragraph as one line, in which a full stop and a space end a sentence.

    Where lines are not wrapped, each is a paragraph. `is_word` helps to mend words that a line end broke.
    """
    for paragraph in _unwrapped(lines, is_word):
        yield _HIDDEN_END.sub(" ", _TITLE_STOP.sub("", paragraph))
