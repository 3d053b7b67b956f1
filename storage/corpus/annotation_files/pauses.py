"""Grouping timed words into utterances, at the pauses between them."""

from collections.abc import Iterator, Sequence
from typing import Protocol, TypeVar

PAUSE_SECONDS = 0.5
MAX_GROUP_SECONDS = 20.0

_MIN_CUT_SECONDS = 5.0  # of a group that ends only because it would be too long


class _Timed(Protocol):
    @property
    def start(self) -> float: ...

    @property
    def end(self) -> float: ...


_Word = TypeVar("_Word", bound=_Timed)


def _gap_before(words: Sequence[_Timed], position: int) -> float:
    return round(words[position].start - words[position - 1].end, 3)


def _group_end(words: Sequence[_Timed], first: int) -> int:
    """Return the position after the last word of the group that begins at `first`."""
    start = words[first].start
    for position in range(first + 1, len(words)):
        if _gap_before(words, position) >= PAUSE_SECONDS:
            return position
        if words[position].end - start > MAX_GROUP_SECONDS:
            latest_first = range(position, first, -1)
            cuts = [cut for cut in latest_first if words[cut].start - start >= _MIN_CUT_SECONDS]
            return max(cuts, key=lambda cut: _gap_before(words, cut), default=position)
    return len(words)


def split_at_pauses(words: Sequence[_Word]) -> Iterator[list[_Word]]:
    """Yield the words in groups. Speech that goes on too long without a pause is cut at its widest gap."""
    first = 0
    while first < len(words):
        end = _group_end(words, first)
        yield list(words[first:end])
        first = end
