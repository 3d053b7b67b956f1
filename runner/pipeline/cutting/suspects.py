"""Ranking the transcripts by how likely they are to be wrong."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import kaldialign

from runner.pipeline.cutting.cutter import Aligned, Cut
from runner.pipeline.cutting.matches import Match
from runner.pipeline.cutting.trust import TRUSTED
from storage.corpus.utterance import Utterance

_DOUBT_PER_UNMATCHED_WORD = 5.0
_WORDS_AT_EACH_END = 100  # that are shown of a longer passage
_OVERLAP = "two speakers talk at once"


class Suspect(NamedTuple):
    utterance: Utterance  # with its text as it was typed. A long one has ... for its middle
    confidence: float  # that all its words are right
    problem: str  # or nothing, if it is trusted
    heard: str
    differences: list[tuple[str, str]]  # what is written, and what was heard in its place
    doubted: list[str]  # the words that do not fit the audio


def _shortened(words: Sequence[str]) -> str:
    if len(words) > 2 * _WORDS_AT_EACH_END:
        words = [*words[:_WORDS_AT_EACH_END], "...", *words[-_WORDS_AT_EACH_END:]]
    return " ".join(words)


def _differences(match: Match) -> list[tuple[str, str]]:
    pairs = kaldialign.align(match.written, match.heard, "")
    runs = (list(run) for differs, run in groupby(pairs, lambda pair: pair[0] != pair[1]) if differs)
    return [
        (" ".join(written for written, _ in run if written), " ".join(heard for _, heard in run if heard))
        for run in runs
    ]


def _of_aligned(cut: Cut, aligned: Aligned) -> Suspect:
    match = aligned.match
    words = aligned.passage.words
    doubted = [word for word in words if word.conf < TRUSTED]
    problem = ""
    if doubted:
        is_overlapped = any(cut.script.is_overlapped(word.start, word.end) for word in doubted)
        problem = _OVERLAP if is_overlapped else "some words do not fit"
    return Suspect(
        utterance=match.utterance,
        confidence=min(word.conf for word in words),
        problem=problem,
        heard=" ".join(match.heard),
        differences=_differences(match),
        doubted=[word.word for word in doubted],
    )


def _of_unmatched(cut: Cut, match: Match) -> Suspect:
    utterance = match.utterance
    if cut.script.is_overlapped(utterance.start, utterance.end):
        problem = _OVERLAP
    elif not match.words:
        problem = "the text lacks this speech"
    elif not match.heard:
        problem = "this text is not spoken"
    else:
        problem = "the text is not what is heard"
    is_short = max(len(match.words), len(match.heard)) <= 2 * _WORDS_AT_EACH_END
    return Suspect(
        utterance=utterance._replace(text=_shortened(utterance.words)),
        confidence=0.0,
        problem=cut.fault or problem,
        heard=_shortened(match.heard),
        differences=_differences(match) if is_short else [],
        doubted=[],
    )


def _with_doubts(cut: Cut, shares_text: bool) -> Iterator[tuple[float, Suspect]]:
    for aligned in cut.aligned:
        yield float(aligned.doubts.max()), _of_aligned(cut, aligned)
    for match in cut.unmatched:
        is_other_chapters = shares_text and len(match.words) > 2 * _WORDS_AT_EACH_END
        word_count = len(match.heard) if is_other_chapters else max(len(match.words), len(match.heard))
        if cut.fault:
            yield math.inf, _of_unmatched(cut, match)
        elif word_count:
            yield _DOUBT_PER_UNMATCHED_WORD * word_count, _of_unmatched(cut, match)


def rank_suspects(cuts: Sequence[Cut]) -> list[Suspect]:
    """Return every passage, aligned or not, with the most suspect first."""
    text_counts = Counter(cut.script.source.text for cut in cuts)
    scored = [pair for cut in cuts for pair in _with_doubts(cut, text_counts[cut.script.source.text] > 1)]
    return [suspect for _, suspect in sorted(scored, key=lambda pair: -pair[0])]
