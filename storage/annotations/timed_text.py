"""A recording's words with their times, which every writer takes."""

from collections.abc import Sequence
from typing import NamedTuple


class Word(NamedTuple):
    """A recognised word, with Vosk's names for its fields."""

    word: str
    start: float  # seconds into the recording
    end: float
    conf: float  # confidence, from 0 to 1


class Phone(NamedTuple):
    name: str
    start: float  # seconds into the recording
    end: float


class Passage(NamedTuple):
    """What one speaker says at a stretch. A word is written as it is, and may hold a space, as in 5 000."""

    words: list[Word]
    speaker: str | None = None
    phones: Sequence[Phone] = ()
    channel: int | None = None  # counted from 0


class TimedText(NamedTuple):
    """All the passages of one recording. They may overlap."""

    key: str
    audio: str  # the recording's path, or its s3:// URL
    seconds: float  # its length
    passages: list[Passage]
