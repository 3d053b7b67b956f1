"""Cutting runs of timed words out of an utterance, for rough text and for a teacher's labels alike."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from storage.annotations.timed_text import Word

MIN_PART_SECONDS = 1.0
MAX_QUIET_SECONDS = 0.4  # that a cut leaves beside a word


def wanted_runs(is_wanted: Iterable[bool]) -> Iterator[tuple[int, int]]:
    """Yield the place of the first word of each run of wanted words, and the place after its last."""
    first = 0
    for is_kept, run in groupby(is_wanted):
        stop = first + len(list(run))
        if is_kept:
            yield first, stop
        first = stop


def times_of_cut(
    words: Sequence[Word], first: int, stop: int, whole_start: float, whole_end: float
) -> tuple[float, float]:
    """Return where to cut a run out. It gets some quiet on each side, but at most half of a pause."""
    start = words[first].start
    end = words[stop - 1].end
    earliest = (words[first - 1].end + start) / 2 if first else whole_start
    latest = (end + words[stop].start) / 2 if stop < len(words) else whole_end
    return max(start - MAX_QUIET_SECONDS, earliest), min(end + MAX_QUIET_SECONDS, latest)
