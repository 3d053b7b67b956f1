"""Reading ARPA language models."""

import math
import re
from collections.abc import Callable, Iterator
from itertools import islice, repeat
from typing import NamedTuple

import numpy as np

from components.language.language_model import LanguageModel
from components.language.ngram.acceptor import MAX_ORDER
from components.language.ngram.probabilities import normalised
from components.language.ngram.table import (
    ABSENT,
    BOUNDARY,
    Listing,
    NGrams,
    costs_of,
    from_listings,
    probabilities_of,
    sums,
)
from components.language.symbols import RESERVED_WORDS
from storage.errors import InputError, require
from storage.io.text import IfUnsure, text_lines

MAX_NGRAMS = 200_000_000

_MAX_PREFACE_LINES = 10_000
_BLOCK_LINES = 20_000
_MAX_WORD_BYTES = 4000
_MAX_LOG_PROBABILITY = 1  # some tools write a little over 0
_MAX_LOGARITHM = 99  # in size. Most tools write -99 for the logarithm of 0
_START = -2  # <s>, until it is known to be in its place
# A unigram whose word is nothing but white space, so that its back-off weight would pass for the word.
_BLANK_UNIGRAM = re.compile(r"\S+(\t *\t|[ \t]*[\v\f][ \t]*)(-?[0-9]+\.[0-9]+|-99|0)\s*")
_BLANK_WORD = b" "
_Lines = Iterator[tuple[int, str]]  # each with its number


def _filled_lines(path: str, if_unsure: IfUnsure = IfUnsure.REFUSE) -> _Lines:
    lines = text_lines(path, "a language model", if_unsure)
    return (pair for pair in enumerate(lines, 1) if not pair[1].isspace())


def _skip_preface(lines: _Lines) -> bool:
    """Read up to the line that opens the data, and tell whether there is one."""
    return any(line.strip() == "\\data\\" for _, line in islice(lines, _MAX_PREFACE_LINES))


def is_arpa(path: str) -> bool:
    return path.lower().endswith((".arpa", ".arpa.gz")) or _skip_preface(
        _filled_lines(path, IfUnsure.REPLACE)
    )


def _read_counts(path: str, lines: _Lines) -> list[int]:
    """Read how many n-grams of each order the head promises."""
    counts: list[int] = []
    for number, line in lines:
        if counts and line.strip() == _heading(1, counts):
            require(sum(counts) <= MAX_NGRAMS, f"{path} has more than {MAX_NGRAMS:,} n-grams; prune it")
            return counts
        match = re.fullmatch(rf"ngram{len(counts) + 1}=([0-9]{{1,12}})", "".join(line.split()))
        if not match:
            raise InputError(f"{path} line {number}: expected ngram {len(counts) + 1}=COUNT, or \\1-grams:")
        counts.append(int(match[1]))
        require(len(counts) <= MAX_ORDER, f"{path} has n-grams of more than {MAX_ORDER} words")
    raise InputError(f"{path} is cut short: it ends before its 1-grams")


def _heading(order: int, counts: list[int]) -> str:
    return f"\\{order}-grams:" if order <= len(counts) else "\\end\\"


class _Block(NamedTuple):
    words: np.ndarray  # of bytes: a row for each n-gram
    costs: np.ndarray
    backoff_costs: np.ndarray


def _costs(fields: np.ndarray, most: float) -> np.ndarray:
    """Turn logarithms into costs. Raises ValueError for one that is no number, or is over `most`."""
    values = np.fromiter(map(float, fields), np.float64, len(fields))
    if not (values <= most).all() or b"_" in b"".join(fields):
        raise ValueError
    return (np.maximum(values, -_MAX_LOGARITHM) * -math.log(10)).astype(np.float32)


def _parse(lines: list[str], order: int) -> _Block:
    """Raises ValueError unless each line has a log-probability, the words, and perhaps a back-off weight."""
    # All lines are split at once, with a field between them that no text has.
    fields = np.array(" \0 ".join([*lines, ""]).encode().split(), object)
    ends = np.flatnonzero(fields == np.array(b"\0", object))
    lengths = np.diff(ends, prepend=-1) - 1
    firsts = ends - lengths
    has_backoff = lengths == order + 2
    if not (has_backoff | (lengths == order + 1)).all():
        raise ValueError
    if order == 1:
        is_blank = np.array([bool(_BLANK_UNIGRAM.fullmatch(line)) for line in lines], bool)
        fields[firsts[is_blank & ~has_backoff] + 1] = _BLANK_WORD
    backoff_costs = np.zeros(len(lines), np.float32)
    backoff_costs[has_backoff] = _costs(fields[firsts[has_backoff] + order + 1], _MAX_LOGARITHM)
    words = fields[firsts[:, None] + np.arange(1, order + 1)]
    return _Block(words, _costs(fields[firsts], _MAX_LOG_PROBABILITY), backoff_costs)


class _Body:
    """The sections of an open file. An order that has no n-grams needs none."""

    def __init__(self, path: str, lines: _Lines, counts: list[int]) -> None:
        self._path = path
        self._lines = lines
        self._counts = counts
        self._order_of_heading = {_heading(order, counts): order for order in range(2, len(counts) + 2)}
        self._next_order = 1

    def section(self, order: int) -> Iterator[_Block]:
        """Yield the n-grams of the next order in blocks, of which there is at least one."""
        yield _parse([], order)
        promised = self._counts[order - 1]
        if order < self._next_order:
            require(not promised, self._miscount(order, 0))
            return
        for count in range(0, promised, _BLOCK_LINES):
            wanted = min(_BLOCK_LINES, promised - count)
            numbered = list(islice(self._lines, wanted))
            try:
                block = _parse([line for _, line in numbered], order)
            except ValueError:
                raise self._fault(order, count, numbered) from None
            require(len(numbered) == wanted, self._cut_short(order, count + len(numbered)))
            yield block
        number, line = next(self._lines, (0, ""))
        self._next_order = self._order_of_heading.get(line.strip(), 0)
        if self._next_order <= order:
            require(not _is_ngram(line, order), self._surplus(order, number))
            raise self._fault(order, promised, [(number, line)])

    def _fault(self, order: int, count: int, numbered: list[tuple[int, str]]) -> InputError:
        """Describe the first of these lines that is no n-gram. `count` n-grams came before them."""
        place = next(place for place, (_, line) in enumerate(numbered) if not _is_ngram(line, order))
        number, line = numbered[place]
        if self._order_of_heading.get(line.strip(), 0) > order:
            return InputError(self._miscount(order, count + place))
        if place + 1 == len(numbered) and not next(self._lines, None):  # a bad last line is where it was cut
            return InputError(self._cut_short(order, count + place))
        return InputError(f"{self._path} line {number}: expected a log-probability and {order} words")

    def _miscount(self, order: int, count: int) -> str:
        return f"{self._path} has {count:,} {order}-grams, and its head promises {self._counts[order - 1]:,}"

    def _cut_short(self, order: int, count: int) -> str:
        promised = self._counts[order - 1]
        return f"{self._path} is cut short: it ends after {count:,} of its {promised:,} {order}-grams"

    def _surplus(self, order: int, number: int) -> str:
        promised = self._counts[order - 1]
        place = f"{self._path} line {number}"
        return f"{place}: there are more {order}-grams than the {promised:,} that its head promises"


def _is_ngram(line: str, order: int) -> bool:
    try:
        _parse([line], order)
    except ValueError:
        return False
    return True


def _is_usable(word: bytes) -> bool:
    """Tell whether a word can stand in a symbol table. No other could have a pronunciation."""
    return len(word) <= _MAX_WORD_BYTES and word.decode().split() == [word.decode()]


def _number_words(
    path: str, typed_words: list[bytes], respell: Callable[[str], str | None]
) -> tuple[list[str], dict[bytes, int]]:
    """Return the model's words, and the number of each word of the file that it keeps."""
    ends = {b"<s>": _START, b"</s>": BOUNDARY}
    for reserved in RESERVED_WORDS:
        if reserved.encode() in ends:
            require(reserved.encode() in typed_words, f"{path} lacks the word {reserved}")
        else:
            require(reserved.encode() not in typed_words, f"{path} cannot have the word {reserved}")
    words: dict[str, int] = {}
    numbers = dict(ends)
    for typed in typed_words:
        if typed not in ends and _is_usable(typed) and (word := respell(typed.decode())):
            numbers[typed] = words.setdefault(word, len(words) + 1)
    require(words, f"{path} has no words")
    return list(words), numbers


def _listing(block: _Block, numbers: dict[bytes, int]) -> Listing:
    """Number a block's words. As in Kaldi, an n-gram is left out if one is no unigram, or is out of place."""
    rows = np.fromiter(map(numbers.get, block.words.ravel(), repeat(ABSENT)), np.int32, block.words.size)
    rows = rows.reshape(block.words.shape)
    is_kept = (rows != ABSENT).all(axis=1) & (rows[:, 1:] != _START).all(axis=1)
    is_kept &= (rows[:, :-1] != BOUNDARY).all(axis=1)
    backoff_costs = np.where(rows[:, -1] == BOUNDARY, 0, block.backoff_costs)
    return Listing(rows[is_kept], block.costs[is_kept], backoff_costs[is_kept])


def _unigrams(listing: Listing, word_count: int) -> NGrams:
    """Words that became one share their probabilities, and take the likeliest one's back-off weight."""
    words = listing.rows[:, 0]
    is_start = words == _START
    probabilities = sums(words[~is_start], probabilities_of(listing.costs[~is_start]), word_count + 1)
    backoff_costs = np.zeros(word_count + 1)
    likeliest_last = np.argsort(-listing.costs, kind="stable")
    likeliest_last = likeliest_last[~is_start[likeliest_last]]
    backoff_costs[words[likeliest_last]] = listing.backoff_costs[likeliest_last]
    backoff_costs[BOUNDARY] = listing.backoff_costs[is_start][0]
    return NGrams.of_words(costs_of(probabilities)).with_backoff_costs(backoff_costs)


def read_arpa(path: str, respell: Callable[[str], str | None] = str) -> LanguageModel:
    """Read a model, with each word as `respell` returns it. A word for which that is None is left out.

    The costs stay as they are, unless several words became one.
    """
    lines = _filled_lines(path)
    require(_skip_preface(lines), f"{path} has no line \\data\\, so it is not an ARPA file")
    counts = _read_counts(path, lines)
    body = _Body(path, lines, counts)
    block = _Block(*map(np.concatenate, zip(*body.section(1), strict=True)))
    words, numbers = _number_words(path, block.words[:, 0].tolist(), respell)
    unigrams = _unigrams(_listing(block, numbers), len(words))
    listings = []
    for order in range(2, len(counts) + 1):
        parts = [_listing(block, numbers) for block in body.section(order)]
        listings.append(Listing(*map(np.concatenate, zip(*parts, strict=True))))
        listings[-1].rows[listings[-1].rows[:, 0] == _START, 0] = BOUNDARY
    table = from_listings(unigrams, listings)
    top = len(counts) - 1  # no history is so long, so nothing backs off from it
    table[top] = table[top].with_backoff_costs(np.zeros(len(table[top])))
    return LanguageModel(words, table if len(numbers) == len(words) + 2 else normalised(table))
