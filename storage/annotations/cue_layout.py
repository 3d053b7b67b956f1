"""Breaking a passage into subtitles that are easy to read."""

import unicodedata
from collections.abc import Iterator
from itertools import pairwise

import regex

from storage.annotations.timed_text import Passage, Word
from storage.corpus.annotation_files.cue_cleaning import ShownCue
from storage.text.boundaries import UNSPACED_SCRIPTS

LINE_WIDTH = 42  # in characters, of which a Chinese one counts as two
MAX_CUE_SECONDS = 7.0

_PAUSE_SECONDS = 1.0  # no cue stays up through one
_MIN_FILLED_SHARE = 1 / 3  # of the words that would fit in a cue
_UNSPACED = (
    rf"[[{UNSPACED_SCRIPTS}\u3000-\u303f\uff01-\uff60]--\p{{Hangul}}]"  # Korean is written with spaces
)
_UNSPACED_CHARACTER = regex.compile(_UNSPACED, regex.V1)
_CHARACTER = regex.compile(
    r"[\p{Ps}\p{Pi}]*\X[\p{Pe}\p{Pf}\p{Po}]*"
)  # with the punctuation that clings to it
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}\u2026][\p{Pe}\p{Pf}\"']*$")
_CLAUSE_END = regex.compile(r"[\p{Terminal_Punctuation}\p{Pd}][\p{Pe}\p{Pf}\"']*$")


def _width(text: str) -> int:
    visible = [character for character in text if unicodedata.category(character) != "Mn"]
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in visible)


def _joined(words: list[Word]) -> str:
    text = words[0].word
    for previous, word in pairwise(words):
        is_unspaced = _UNSPACED_CHARACTER.match(previous.word[-1]) and _UNSPACED_CHARACTER.match(word.word)
        text += word.word if is_unspaced else f" {word.word}"
    return text


def _pieces(word: Word) -> list[Word]:
    """Cut text that has no spaces and fits no line into characters, which share its time evenly."""
    if _width(word.word) <= LINE_WIDTH or not _UNSPACED_CHARACTER.search(word.word):
        return [word]
    texts: list[str] = []
    for character in _CHARACTER.findall(word.word):
        if not texts or (_UNSPACED_CHARACTER.match(texts[-1][-1]) and _UNSPACED_CHARACTER.match(character)):
            texts.append(character)
        else:
            texts[-1] += character
    step = (word.end - word.start) / len(texts)
    return [
        Word(text, word.start + number * step, word.start + (number + 1) * step, word.conf)
        for number, text in enumerate(texts)
    ]


def _break_merit(words: list[Word], position: int) -> float:
    """Rate a break before this word. A pause of half a second is as good as the end of a sentence."""
    previous = words[position - 1]
    merit = 4 * (words[position].start - previous.end)
    if _SENTENCE_END.search(previous.word):
        return merit + 2
    return merit + 1 if _CLAUSE_END.search(previous.word) else merit


def _fits_line(words: list[Word]) -> bool:
    return len(words) == 1 or _width(_joined(words)) <= LINE_WIDTH


def _fitting_end(words: list[Word], first: int) -> int:
    """Return the position after the last word that a cue from `first` has room and time for."""
    line_start = first
    for position in range(first + 1, len(words)):
        word = words[position]
        is_after_pause = word.start - words[position - 1].end >= _PAUSE_SECONDS
        if is_after_pause or word.end - words[first].start > MAX_CUE_SECONDS:
            return position
        if not _fits_line(words[line_start : position + 1]):
            if line_start != first:
                return position
            line_start = position
    return len(words)


def _cue_end(words: list[Word], first: int) -> int:
    last = _fitting_end(words, first)
    if last == len(words):
        return last
    earliest = first + int(_MIN_FILLED_SHARE * (last - first))
    return max(range(last, earliest, -1), key=lambda position: round(_break_merit(words, position), 1))


def _lines(words: list[Word]) -> list[str]:
    if _fits_line(words):
        return [_joined(words)]

    def merit(position: int) -> float:
        imbalance = abs(_width(_joined(words[:position])) - _width(_joined(words[position:])))
        return _break_merit(words, position) - 2 * imbalance / LINE_WIDTH

    breaks = [
        place for place in range(1, len(words)) if _fits_line(words[:place]) and _fits_line(words[place:])
    ]
    best = max(breaks, key=merit)
    return [_joined(words[:best]), _joined(words[best:])]


def lay_out(passage: Passage) -> Iterator[ShownCue]:
    """Yield cues of one or two lines. A word that is longer than a line gets one to itself."""
    words = [piece for word in passage.words for piece in _pieces(word)]
    first = 0
    while first < len(words):
        end = _cue_end(words, first)
        yield ShownCue(words[first].start, words[end - 1].end, _lines(words[first:end]), passage.speaker)
        first = end
