"""From what subtitles show to what is said: without markup, names, sound captions and rolling repeats."""

import html
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import regex

from storage.corpus.annotation_files.file_text import one_line
from storage.corpus.utterance import Cue

# SRT has no escapes. So Descant writes this invisible word joiner after a sign that is only text.
LITERAL = "\u2060"

_VOICE = regex.compile(r"<v(?:\.[^\s<>]*+)?\s++([^<>]{1,200})>")
_MARKUP = regex.compile(
    r"<rt>[^<]*+"  # the reading above a Japanese word
    r"|</?(?:[biusvcp]|em|strong|font|span|lang|ruby|rt)(?:[.\s][^<>]{0,200})?>"
    r"|<\d[\d:.]++>"  # a karaoke time
    r"|\{\\[^{}]*+\}|\{[a-z]:[^{}]*+\}",
    regex.IGNORECASE,
)
_LINE_BREAK = regex.compile(r"<br\s*/?>", regex.IGNORECASE)
_ENTITY = regex.compile(r"&#?\w{1,10};")
_DIRECTION_MARKS = regex.compile(r"[\u200e\u200f\u202a-\u202e\ufeff]")
_SOUND = regex.compile(
    rf"\[(?!{LITERAL})[^\[\]]*+\]|\((?!{LITERAL})[^()]*+\)"
    rf"|[\uff08\uff3b\u3010](?!{LITERAL})[^\uff09\uff3d\u3011]{{0,200}}[\uff09\uff3d\u3011]"
    rf"|^\*(?!{LITERAL})[^*\n]++\*$",
    regex.MULTILINE,
)
_OPENING_BRACKET = regex.compile(r"[\[(\uff08\uff3b\u3010]")  # which may close on the next line
_MUSIC = regex.compile(rf"[\u2669-\u266c\U0001f3b5\U0001f3b6](?!{LITERAL})|^#(?:\s|$)")
_NEW_SPEAKER = regex.compile(rf"(?:>>++|[-\u2010\u2013\u2014]++(?!\d))(?!{LITERAL})\s*")
_TURN_IN_LINE = regex.compile(r"\s(?=>>)|(?<=[.?!])\s(?=-\s?\p{Lu})")
_LABEL = regex.compile(r"(\p{Lu}[\w.'\u2019-]{0,30}(?: [\p{Lu}\d#][\w.'\u2019-]{0,30}){0,2}) ?:(?:\s+|$)")
_SIGN = regex.compile(r"[-\u2010\u2013\u2014>:\[(\uff08\uff3b\u3010*#\u2669-\u266c\U0001f3b5\U0001f3b6]")
_MARKUP_SIGN = regex.compile(r"\\|\{|<(?=[/\w])|&(?=#?\w+;)|[-\u2013\u2014](?=\s*>)")

_MIN_LABEL_COUNT = 3  # for a label that is not in capitals to be taken for a name
_MIN_LABELLED_SHARE = 0.2  # of the cues, or such a label is more likely a word, as in "Note: ..."
_FLASH_SECONDS = 0.05  # automatic captions show a line alone for so long, as it scrolls up
_MAX_ROLLING_GAP_SECONDS = 0.25


class ShownCue(NamedTuple):
    """A subtitle as it stands on the screen."""

    start: float
    end: float
    lines: list[str]
    speaker: str | None


def _without_markup(cue: ShownCue) -> ShownCue:
    """WebVTT's voices stay, each at the start of a line."""
    text = _LINE_BREAK.sub("\n", "\n".join(cue.lines))
    text = _VOICE.sub(lambda voice: f"\n\0{one_line(voice[1])}\0", text)
    lines = [line.strip() for line in _MARKUP.sub("", text).split("\n")]
    return cue._replace(lines=[line for line in lines if line])


def _scrolled_count(previous: ShownCue, cue: ShownCue) -> int:
    """Count a cue's first lines that were the last ones of the cue before, leaving it at least one."""
    if cue.start - previous.end > _MAX_ROLLING_GAP_SECONDS:
        return 0
    counts = range(1, min(len(previous.lines), len(cue.lines) - 1) + 1)
    return max((count for count in counts if previous.lines[-count:] == cue.lines[:count]), default=0)


def _is_flash(cue: ShownCue) -> bool:
    return cue.end - cue.start <= _FLASH_SECONDS


def _without_rolling(cues: list[ShownCue]) -> list[ShownCue]:
    """In automatic captions, each line is shown again above the next. Other files keep all their repeats."""
    pairs = list(pairwise(cues))
    scrolled = [_scrolled_count(previous, cue) for previous, cue in pairs]
    scrolling_count = sum(map(bool, scrolled))
    has_flashes = any(_is_flash(cue) and cue.lines == previous.lines[-1:] for previous, cue in pairs)
    mostly_scrolls = scrolling_count >= 2 and 2 * scrolling_count > sum(len(cue.lines) > 1 for cue in cues)
    if not (has_flashes or mostly_scrolls):
        return cues
    kept = cues[:1]
    for (previous, cue), count in zip(pairs, scrolled, strict=True):
        is_all_old = cue.lines == previous.lines[-len(cue.lines) :]
        if not (is_all_old and _is_flash(cue)):
            kept.append(cue._replace(lines=cue.lines[count:]))
    return kept


def _unescaped(text: str) -> str:
    return _DIRECTION_MARKS.sub("", _ENTITY.sub(lambda entity: html.unescape(entity[0]), text))


def _turns(cue: ShownCue) -> Iterator[tuple[str | None, list[str]]]:
    """Yield the voice that the markup names and its lines, without sound captions and music."""
    voices_and_texts = [cue.speaker, *"\n".join(cue.lines).split("\0")]
    for voice, text in zip(voices_and_texts[::2], voices_and_texts[1::2], strict=True):
        speech = _SOUND.sub(" ", _unescaped(text or ""))
        lines = [one_line(line) for line in _TURN_IN_LINE.sub("\n", speech).split("\n")]
        yield voice and _unescaped(voice), [line for line in lines if line and not _MUSIC.search(line)]


def _names(cues: list[ShownCue]) -> set[str]:
    """Find the labels that are speakers' names: those in capitals, and in a meeting, those that recur."""
    lines = (line for cue in cues for _, lines in _turns(cue) for line in lines)
    labels = (_LABEL.match(_without_dash(line)) for line in lines)
    counts = Counter(label[1] for label in labels if label)
    recurring = {label: count for label, count in counts.items() if count >= _MIN_LABEL_COUNT}
    is_meeting = sum(recurring.values()) >= _MIN_LABELLED_SHARE * len(cues)
    return {label for label in counts if label.isupper() or (is_meeting and label in recurring)}


def _without_dash(line: str) -> str:
    dash = _NEW_SPEAKER.match(line)
    return line[dash.end() :] if dash else line


def _spoken(cue: ShownCue, names: set[str]) -> Iterator[Cue]:
    """Yield a cue for each speaker's turn."""
    turns: list[tuple[str | None, list[str]]] = []
    for voice, lines in _turns(cue):
        turns.append((voice, []))
        for line in lines:
            speech = _without_dash(line)
            label = _LABEL.match(speech)
            if label and label[1] in names:
                turns.append((label[1], []))
                speech = speech[label.end() :]
            elif speech != line:
                turns.append((voice, []))
            turns[-1][1].append(speech)
    for speaker, lines in turns:
        if text := one_line(" ".join(lines).replace(LITERAL, "")):
            yield Cue(cue.start, cue.end, text, speaker)


def clean_cues(shown: list[ShownCue]) -> list[Cue]:
    """Return what is said. A cue with two speakers becomes two, and one with no speech becomes none."""
    plain = [cue for cue in map(_without_markup, shown) if cue.lines]
    cues = _without_rolling(plain)
    names = _names(cues)
    return [spoken for cue in cues for spoken in _spoken(cue, names)]


def as_literal(line: str) -> str:
    """Mark the signs in a line of speech that a player or `clean_cues` would take for something else."""
    line = _MARKUP_SIGN.sub(rf"\g<0>{LITERAL}", line)
    patterns = (_OPENING_BRACKET, _SOUND, _MUSIC, _TURN_IN_LINE)
    starts_turn = _NEW_SPEAKER.match(line) or _LABEL.match(line)
    if starts_turn or any(pattern.search(line) for pattern in patterns):
        return _SIGN.sub(rf"\g<0>{LITERAL}", line)
    return line
