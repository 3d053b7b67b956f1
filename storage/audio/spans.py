"""An utterance as a stretch of a recording."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from storage.audio.decoding import seeks_cheaply
from storage.errors import InputError
from storage.io.streams import file_stamp, stamped_size
from storage.kaldi.specifiers import Place

_USUAL_BYTES_A_SECOND, _USUAL_SECONDS = 20_000, 10.0
_LONGEST_GROUP = 1800  # seconds of one recording, beyond which a task would rather jump into it


class Span(NamedTuple):
    """In seconds."""

    recording: Place
    start: float = 0.0
    end: float = math.inf
    channel: int | None = None
    speed: float = 1.0  # at which it is played
    gain: float = 1.0

    def likely_seconds(self, stamp: str | None) -> float:
        """A guess from the file's stamp, for sharing out work without opening it."""
        if self.end < math.inf:
            return self.end - self.start
        size = stamped_size(stamp) if self.recording.offset is None else None
        return size / _USUAL_BYTES_A_SECOND if size else _USUAL_SECONDS


class Clip(NamedTuple):
    key: str
    origin: str  # the file that lists it, or its folder
    line: int  # there; or 0
    span: Span
    text: str | None = None
    speaker: str | None = None

    @property
    def label(self) -> str:
        return self.origin + (f" line {self.line}" if self.line else "") + f": key {self.key}"


def belong_together(span: Span, following: Span) -> bool:
    """Whether decoding these two in separate tasks would repeat work."""
    if span.recording != following.recording:
        return False
    return span.start == following.start or not seeks_cheaply(span.recording)


def grouped(clips: Iterable[Clip], seconds: float) -> Iterator[list[Clip]]:
    """Runs of about so many seconds, for a task each. Each recording's clips should be together."""
    group: list[Clip] = []
    total = 0.0
    for clip in clips:
        if group and total >= (_LONGEST_GROUP if belong_together(group[-1].span, clip.span) else seconds):
            yield group
            group = []
            total = 0.0
        group.append(clip)
        total += clip.span.likely_seconds(file_stamp(clip.span.recording.path))
    if group:
        yield group


def checked_span(recording: Place, start: str | float, end: str | float, channel: int | None = None) -> Span:
    """From times as a file gives them. An `end` of -1 is that of the recording."""
    try:
        first, last = float(start), float(end)
    except ValueError:
        raise InputError(
            f"expected times in seconds, found {str(start)[:40]!r} and {str(end)[:40]!r}"
        ) from None
    last = math.inf if last == -1 else last
    if not 0 <= first < last:
        raise InputError(f"it cannot start at {first:g} s and end at {last:g} s")
    return Span(recording, first, last, channel)
