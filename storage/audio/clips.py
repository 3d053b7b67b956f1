"""An utterance as a stretch of a recording."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from storage.audio.decoding import Audio, read_audio
from storage.errors import InputError, require
from storage.io.streams import file_stamp, stamped_size
from storage.kaldi.specifiers import Place

_MOST_OVERSHOOT = 0.5  # seconds by which a segment may end after its recording, as in Kaldi
_USUAL_BYTES_A_SECOND, _USUAL_SECONDS = 20_000, 10.0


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


def grouped(clips: Sequence[Clip], seconds: float, most_seconds: float) -> Iterator[Sequence[Clip]]:
    """Runs of about so many seconds. Those of one recording stay together, up to `most_seconds`."""
    first, total = 0, 0.0
    for stop, clip in enumerate(clips, 1):
        total += clip.span.likely_seconds(file_stamp(clip.span.recording.path))
        goes_on = stop < len(clips) and clips[stop].span.recording == clip.span.recording
        if stop == len(clips) or total >= (most_seconds if goes_on else seconds):
            yield clips[first:stop]
            first, total = stop, 0.0


def checked_span(recording: Place, start: str | float, end: str | float, channel: int | None = None) -> Span:
    """From times as a file gives them. An `end` of -1 is that of the recording."""
    try:
        first, last = float(start), float(end)
    except ValueError:
        raise InputError(
            f"expected times in seconds, found {str(start)[:40]!r} and {str(end)[:40]!r}"
        ) from None
    last = math.inf if last == -1 else last
    require(0 <= first < last, f"it cannot start at {first:g} s and end at {last:g} s")
    return Span(recording, first, last, channel)


def _excerpt(whole: Audio, span: Span) -> Audio:
    samples, length = whole.samples, whole.seconds
    if span.start or span.end < math.inf:
        is_inside = span.start < length and not length + _MOST_OVERSHOOT < span.end < math.inf
        require(
            is_inside, f"it runs from {span.start:g} to {span.end:g} s, and {span.recording} has {length:g} s"
        )
        first, stop = (int(min(time, length) * whole.rate + 0.5) for time in (span.start, span.end))
        samples = samples[first:stop]
    return Audio(samples if span.gain == 1 else samples * span.gain, round(whole.rate * span.speed))


def read_spans(spans: Sequence[Span], folder: str | None) -> Iterator[tuple[int, Audio | InputError]]:
    """Each one's place in `spans`, and its audio. A recording is read once, so they come out of order."""
    together: dict[tuple[Place, int | None], list[int]] = {}
    for number, span in enumerate(spans):
        together.setdefault((span.recording, span.channel), []).append(number)
    for (recording, channel), numbers in together.items():
        try:
            whole = read_audio(recording, channel, folder)
        except InputError as error:
            yield from ((number, error) for number in numbers)
            continue
        for number in numbers:
            try:
                yield number, _excerpt(whole, spans[number])
            except InputError as error:
                yield number, error
