"""What every teacher is, and what it says of a stretch of speech."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from components.features.resampling import resample
from runner.teachers.speech import RATE, Detector
from storage.annotations.timed_text import Word
from storage.audio.decoding import FULL_SCALE, Audio

WINDOW_SECONDS = 30  # that Whisper hears at once, at the same cost however little of it is speech
GAP_SECONDS = 0.3  # after each stretch of speech in a window


class Hearing(NamedTuple):
    """What a teacher wrote for one stretch of speech. It is kept as it came, and judged afterwards."""

    text: str
    confidence: float  # from 0 to 1
    words: Sequence[Word] = ()  # if their times, from the stretch's start, are good enough to cut by
    language: str | None = None  # in which it was written, if the teacher has a choice
    other_language: str | None = None  # that is spoken, if it is clearly not that one
    is_endless: bool = False  # whether the teacher had to be stopped


# Takes stretches of speech in their order, and the code of their language if that is known.
Transcriber = Callable[[Sequence[Audio], str | None], list[Hearing]]


@dataclass(frozen=True, kw_only=True)
class Teacher(ABC):
    """A model that has been found and checked. This is small, and goes to each worker, which loads it."""

    detector: ClassVar[Detector] = Detector.SILERO
    can_use_gpu: ClassVar[bool] = True
    min_confidence: ClassVar[float]

    name: str  # for messages and records
    digest: str  # of its weights, and of all else that decides what it writes
    memory_bytes: int  # that a worker needs
    language: str | None = None  # of the audio, by the teacher's code, if it has a choice and was told

    @property
    def finds_language(self) -> bool:
        """Whether it must tell the language from the audio."""
        return False

    @abstractmethod
    def load(self, device: str, threads: int) -> Transcriber:
        """`device` is cpu or cuda."""


def fill_windows(lengths: Iterable[float]) -> list[list[int]]:
    """Group stretches of so many seconds, in their order, into windows. Returns their numbers."""
    windows: list[list[int]] = []
    filled = float("inf")
    for number, seconds in enumerate(lengths):
        if filled + seconds > WINDOW_SECONDS:
            windows.append([])
            filled = 0.0
        windows[-1].append(number)
        filled += seconds + GAP_SECONDS
    return windows


def as_heard(audio: Audio) -> np.ndarray:
    """Return samples as the hub's models take them: at 16 kHz, from -1 to 1."""
    return (resample(audio.samples, audio.rate, RATE) / FULL_SCALE).astype(np.float32)
