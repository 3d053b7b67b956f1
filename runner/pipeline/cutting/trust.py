"""How far each aligned word can be trusted, and the utterances that have only trusted words."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.special import expit

from runner.pipeline.cutting.matches import MAX_SECONDS, Match, pause_score
from runner.pipeline.cutting.scripts import Script
from runner.pipeline.cutting.timing import Timing
from runner.pipeline.cutting.word_runs import MAX_QUIET_SECONDS, MIN_PART_SECONDS, times_of_cut, wanted_runs
from storage.annotations.timed_text import Word
from storage.corpus.lists.writing import Trusted
from storage.text.typed_words import as_typed

TRUSTED = 0.5  # the least confidence
UNCHECKED_DOUBT = 1.0  # of a word that has no pronunciation, and is not known to be right or wrong
OVERLAP_DOUBT = 3.0

_MIN_USUAL_MISFIT = 1.0
_MISFITS_PER_PHONE = 1.5  # usual ones, that a right word may have
# The excess over that at which a word is as likely wrong as right. Next to no right word is misheard.
_LIMIT_IF_HEARD = 7.0
_LIMIT_IF_MISHEARD = -10.0
_MIN_EXCESS = -8.0
_MISFITS_PER_LOG_ODDS = 2.0


def usual_misfit(aligned: Iterable[tuple[Match, Timing]]) -> float:
    """Return the misfit of a phone, in the words that were heard as they are written."""
    misfit = 0.0
    phone_count = 1
    for match, timing in aligned:
        misfit += timing.misfits[match.agrees].sum()
        phone_count += timing.spans.lengths[match.agrees].sum()
    return max(misfit / phone_count, _MIN_USUAL_MISFIT)


def doubts(match: Match, timing: Timing, usual: float) -> np.ndarray:
    """Return the log-odds that each word is wrong: its misfit, in usual ones, over what it may have."""
    excess = np.maximum(timing.misfits / usual - _MISFITS_PER_PHONE * timing.spans.lengths, _MIN_EXCESS)
    return (excess - np.where(match.agrees, _LIMIT_IF_HEARD, _LIMIT_IF_MISHEARD)) / _MISFITS_PER_LOG_ODDS


def confidences(word_doubts: np.ndarray) -> list[float]:
    return expit(-word_doubts).round(3).tolist()


def _short_parts(match: Match, words: list[Word], first: int, stop: int) -> Iterator[tuple[int, int]]:
    if stop - first == 1 or words[stop - 1].end - words[first].start <= MAX_SECONDS - 2 * MAX_QUIET_SECONDS:
        yield first, stop
        return

    def score(place: int) -> float:
        pause = words[place].start - words[place - 1].end
        return pause_score(pause, match.words[place - 1], (place - first) / (stop - first))

    middle = max(range(first + 1, stop), key=score)
    yield from _short_parts(match, words, first, middle)
    yield from _short_parts(match, words, middle, stop)


def runs_in_doubt(word_doubts: np.ndarray) -> np.ndarray:
    """Mark the words that are in doubt together with a neighbour."""
    in_doubt = np.pad(word_doubts > 0, 1)
    return in_doubt[1:-1] & (in_doubt[:-2] | in_doubt[2:])


def parts_with(is_wanted: np.ndarray, script: Script, match: Match, words: list[Word]) -> Iterator[Trusted]:
    """Cut out the words that are not wanted. `words` are the match's own, with their times."""
    whole = match.utterance
    if whole.end - whole.start <= MAX_SECONDS and is_wanted.all():
        yield Trusted(whole, min(word.conf for word in words))
        return
    for run_first, run_stop in wanted_runs(is_wanted):
        for first, stop in _short_parts(match, words, run_first, run_stop):
            if stop - first > 1 and words[stop - 1].end - words[first].start >= MIN_PART_SECONDS:
                start, end = times_of_cut(words, first, stop, whole.start, whole.end)
                part = script.part(start, end, as_typed(match.words[first:stop]), whole.speaker)
                yield Trusted(part, min(word.conf for word in words[first:stop]))
