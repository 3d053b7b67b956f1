"""Passages as tiers, in which no interval may be empty or overlap another."""

import re
from collections import defaultdict
from collections.abc import Iterable

from storage.annotations.timed_text import Passage, TimedText
from storage.corpus.annotation_files.file_text import one_line
from storage.corpus.annotation_files.tiers import Interval, Tier, TierKind, aligner_name

_NOT_WRITABLE = re.compile(r"[\ud800-\udfff\ufffe\uffff]")  # in UTF-8 or in XML


def writable(text: str) -> str:
    return _NOT_WRITABLE.sub("\ufffd", one_line(text))


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def _in_sequence(intervals: Iterable[tuple[float, float, str]]) -> list[Interval]:
    """Round times to milliseconds, so that each interval lasts at least one and follows the one before."""
    sequence = []
    end_ms = 0
    for start, end, text in intervals:
        start_ms = max(milliseconds(start), end_ms)
        end_ms = max(milliseconds(end), start_ms + 1)
        sequence.append(Interval(start_ms / 1000, end_ms / 1000, text))
    return sequence


def tidy_passages(timed_text: TimedText) -> list[Passage]:
    """Return the passages that have words, by their starts. Each word has a length, and follows the last."""
    passages = []
    for passage in timed_text.passages:
        words = [word for word in passage.words if writable(word.word)]
        intervals = _in_sequence((word.start, word.end, writable(word.word)) for word in words)
        words = [
            word._replace(word=text, start=start, end=end)
            for word, (start, end, text) in zip(words, intervals, strict=True)
        ]
        if words:
            passages.append(passage._replace(words=words, speaker=writable(passage.speaker or "") or None))
    return sorted(passages, key=lambda passage: passage.words[0].start)


def _lanes(passages: list[Passage]) -> list[list[Passage]]:
    """Share one speaker's passages among as few lanes as keep them from overlapping."""
    lanes: list[list[Passage]] = []
    for passage in passages:
        free_lanes = [lane for lane in lanes if lane[-1].words[-1].end <= passage.words[0].start]
        if free_lanes:
            free_lanes[0].append(passage)
        else:
            lanes.append([passage])
    return lanes


def _lane_tiers(passages: list[Passage], speaker: str | None, lane: int) -> list[Tier]:
    utterances = []
    words = []
    phones = []
    for passage in passages:
        text = " ".join(word.word for word in passage.words)
        utterances.append(Interval(passage.words[0].start, passage.words[-1].end, text))
        words += [Interval(word.start, word.end, word.word) for word in passage.words]
        phones += [(phone.start, phone.end, writable(phone.name)) for phone in passage.phones]
    intervals = {TierKind.UTTERANCES: utterances, TierKind.WORDS: words}
    if phones:
        intervals[TierKind.PHONES] = _in_sequence(phones)
    return [Tier(aligner_name(kind, speaker, lane), intervals[kind], speaker) for kind in intervals]


def tiers_of(timed_text: TimedText) -> list[Tier]:
    """Return each speaker's tiers of utterances, words and any phones. With no passages, they are empty."""
    by_speaker = defaultdict(list)
    for passage in tidy_passages(timed_text):
        by_speaker[passage.speaker].append(passage)
    tiers = []
    for speaker, passages in by_speaker.items():
        for number, lane in enumerate(_lanes(passages)):
            tiers += _lane_tiers(lane, speaker, number)
    return tiers or _lane_tiers([], None, 0)
