"""Judging what a teacher wrote, by the ways in which teachers go wrong. The student checks it again later."""

import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from runner.pipeline.cutting.word_runs import MIN_PART_SECONDS, times_of_cut, wanted_runs
from runner.teachers.teacher import Hearing
from storage.annotations.timed_text import Word
from storage.corpus.annotation_files.cue_cleaning import ShownCue, clean_cues
from storage.text.tags import is_tag

# Why audio has no label.
NO_SPEECH = "no speech was found"
TRANSCRIBED = "another list has it"
FOREIGN = "it is in another language"
NO_WORDS = "the teacher heard no words"
REPEATED = "the teacher repeats itself, or writes more than can have been said"
DROPPED = "the teacher leaves words out"
UNSURE = "the teacher is unsure"

_WORDS_IN_MEAN = 5
_MIN_WORD_CONFIDENCE = 0.5  # of that mean
# A recogniser that is given music or noise stretches its words, and may be sure of them all the same.
_MAX_WORD_SECONDS = 0.8
_MAX_SECONDS_PER_LETTER = 0.1  # on top of that

# Of the letters that the usual speaker says in the same time, give or take those of a second.
_FEWEST_LETTERS = 0.55
_MOST_LETTERS = 1.9
_LETTERS_PER_DIGIT = 4


class Label(NamedTuple):
    start: float  # seconds into its passage, like the next
    end: float
    text: str
    confidence: float


class Judged(NamedTuple):
    """What is believed of one passage."""

    labels: list[Label]
    doubt: str  # why the rest of it has none
    letters: int = 0  # that the teacher wrote for all of it, if any of it is believed


def _spoken(text: str) -> str:
    """Whisper learnt from subtitles, so its text is cleaned as theirs is: of [Music], dashes and the like."""
    return " ".join(cue.text for cue in clean_cues([ShownCue(0.0, 1.0, [text], None)]))


def _letter_count(text: str) -> int:
    return sum(map(str.isalpha, text)) + _LETTERS_PER_DIGIT * sum(map(str.isdecimal, text))


def _confidence(word: Word) -> float:
    is_stretched = word.end - word.start > _MAX_WORD_SECONDS + _MAX_SECONDS_PER_LETTER * len(word.word)
    return 0.0 if is_stretched else word.conf


def _sure_words(words: Sequence[Word]) -> list[bool]:
    """A word is judged with its neighbours. Keeping only the easy words would teach the student little."""
    reach = _WORDS_IN_MEAN // 2
    confidences = list(map(_confidence, words))
    is_sure = []
    for place, word in enumerate(words):
        confidence = statistics.fmean(confidences[max(place - reach, 0) : place + reach + 1])
        is_sure.append(confidence >= _MIN_WORD_CONFIDENCE and not is_tag(word.word))
    return is_sure


def _sure_runs(words: Sequence[Word], seconds: float) -> Iterator[Label]:
    is_sure = _sure_words(words)
    for first, stop in wanted_runs(is_sure):
        run = words[first:stop]
        if run[-1].end - run[0].start >= MIN_PART_SECONDS or all(is_sure):
            start, end = times_of_cut(words, first, stop, 0.0, seconds)
            text = " ".join(word.word for word in run)
            yield Label(start, end, text, statistics.fmean(word.conf for word in run))


def judge_hearing(hearing: Hearing, seconds: float, min_confidence: float) -> Judged:
    """Judge one passage by itself. Where words have times, those in doubt are cut out."""
    if hearing.other_language:
        return Judged([], FOREIGN)
    if hearing.is_endless:
        return Judged([], REPEATED)
    if hearing.words:
        is_sure = statistics.fmean(map(_confidence, hearing.words)) >= min_confidence
        labels = list(_sure_runs(hearing.words, seconds)) if is_sure else []
        return Judged(labels, UNSURE, _letter_count(hearing.text) if labels else 0)
    text = _spoken(hearing.text)
    letters = _letter_count(text)
    if not letters:
        return Judged([], NO_WORDS)
    has_lost_words = letters < _letter_count(hearing.text)  # what stood in brackets may have been spoken
    if hearing.confidence < min_confidence or has_lost_words:
        return Judged([], UNSURE)
    return Judged([Label(0.0, seconds, text, hearing.confidence)], NO_SPEECH, letters)


def judge_pace(judged: Sequence[Judged], speech_seconds: Sequence[float]) -> list[Judged]:
    """Doubt the texts that are far too short or too long for their speech, by the pace of all the others."""
    pairs = list(zip(judged, speech_seconds, strict=True))
    paces = [passage.letters / seconds for passage, seconds in pairs if passage.letters]
    usual = statistics.median(paces) if paces else 0.0
    result = []
    for passage, seconds in pairs:
        if passage.letters and passage.letters < _FEWEST_LETTERS * usual * (seconds - 1):
            passage = Judged([], DROPPED)
        elif passage.letters > _MOST_LETTERS * usual * (seconds + 1):
            passage = Judged([], REPEATED)
        result.append(passage)
    return result
