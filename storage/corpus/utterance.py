"""An utterance: a stretch of a recording, with its transcript and its speaker."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from storage.audio.spans import Span, belong_together
from storage.errors import InputError
from storage.io.streams import file_stamp
from storage.kaldi.specifiers import Place

_MAX_GROUP_SECONDS = 1800  # of one recording, beyond which a task would rather jump into it
# Control characters, and the surrogates in which Python holds a file name's bytes that are not UTF-8.
NOT_TEXT = re.compile(r"[\x00-\x1f\ud800-\udfff]")


class Cue(NamedTuple):
    """What one speaker says in one subtitle. Its times tell when it is shown, which is only a hint."""

    start: float  # seconds into the recording
    end: float
    text: str
    speaker: str | None


class Utterance(NamedTuple):
    """What every corpus reader makes, and every stage takes. A program needs only the first seven fields."""

    key: str  # its name, which is unique in its corpus
    audio: str | os.PathLike[str]  # the recording's path, or its s3:// URL
    text: str | None = None  # the transcript
    speaker: str | None = None
    start: float = 0.0  # seconds into the recording, like the next
    end: float = math.inf
    channel: int | None = None  # counted from 0. None is the mean of them all

    offset: int | None = None  # of the recording's bytes, in an ark of WAV files
    speed: float = 1.0  # at which a perturbed copy is played
    gain: float = 1.0
    cues: tuple[Cue, ...] = ()  # of its subtitles. Joined with spaces, they are its text as it was read
    teacher: str | None = None  # the model that wrote its text, if that is model-labelled
    origin: str = ""  # the file that lists it, or its folder
    line: int = 0  # in that file

    @property
    def span(self) -> Span:
        recording = Place(os.fspath(self.audio), self.offset)
        return Span(recording, self.start, self.end, self.channel, self.speed, self.gain)

    @property
    def words(self) -> list[str]:
        """The transcript, split at its spaces."""
        return (self.text or "").split()

    @property
    def label(self) -> str:
        """How a message names it."""
        place = f"{self.origin} line {self.line}" if self.line else self.origin
        return f"{place}: key {self.key}" if place else f"key {self.key}"

    def part(self, start: float, end: float, text: str | None) -> "Utterance":
        """Return a stretch of it, whose key has its start in hundredths of a second."""
        start = max(round(start, 2), self.start)
        return self._replace(
            key=f"{self.key}-{round(100 * start):08}",
            start=start,
            end=round(end, 2),
            text=text,
            speaker=None if self.speaker == self.key else self.speaker,  # in Kaldi, that means unknown
            cues=(),
        )


def as_key(name: str) -> str:
    """Make a name fit for Kaldi's tables. Spaces become _, and bytes that are not text become like %E9."""
    if " " not in name and name.isprintable():  # as nearly all are
        return name
    key = "_".join(name.split())
    return key if key.isprintable() else NOT_TEXT.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", key)


def parse_times(start: str | float, end: str | float) -> tuple[float, float]:
    """Parse and check a start and an end, in seconds. An end of -1 is that of the recording."""
    try:
        start_seconds = float(start)
        end_seconds = float(end)
    except (ValueError, TypeError):
        raise InputError(
            f"expected times in seconds, found {str(start)[:40]!r} and {str(end)[:40]!r}"
        ) from None
    if end_seconds == -1:
        end_seconds = math.inf
    if not 0 <= start_seconds < end_seconds:
        raise InputError(f"it cannot start at {start_seconds:g} s and end at {end_seconds:g} s")
    return start_seconds, end_seconds


def spans_in_groups(utterances: Iterable[Utterance], seconds: float) -> Iterator[list[Span]]:
    """Yield the spans in runs of about so many seconds, for a task each. Sort by recording first."""
    group: list[Span] = []
    group_seconds = 0.0
    for utterance in utterances:
        span = utterance.span
        if group and group_seconds >= (_MAX_GROUP_SECONDS if belong_together(group[-1], span) else seconds):
            yield group
            group = []
            group_seconds = 0.0
        group.append(span)
        group_seconds += span.likely_seconds(file_stamp(span.recording.path))
    if group:
        yield group
