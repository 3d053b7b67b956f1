"""What the driver announces. The display, metrics.jsonl and MLflow are listeners."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class StageStarted:
    """Work outside the rounds has begun."""

    text: str


@dataclass(frozen=True)
class Working:
    """How far a stage has got."""

    text: str
    done: int  # utterances
    total: int | None
    seconds: float


@dataclass(frozen=True)
class Notice:
    """Something that the user should know. A fault is also recorded with its round."""

    text: str
    fault: str | None = None  # its kind


@dataclass(frozen=True)
class Started:
    run: dict[str, Any]  # as in run.json
    first_round: int  # above 0 on a resume
    progress: float


@dataclass(frozen=True)
class RoundDone:
    record: dict[str, Any]  # a line of metrics.jsonl


@dataclass(frozen=True)
class Checkpointing:
    """The rounds so far are about to become permanent, so their records must be too."""


Event = StageStarted | Working | Notice | Started | RoundDone | Checkpointing
Listener = Callable[[Event], None]
Meter = Callable[[int], None]  # takes the utterances done so far

_SECONDS_BETWEEN_READINGS = 0.5


def no_meter(done: int) -> None:
    """Report nothing."""


def start_progress(listener: Listener, text: str, total: int | None = None) -> Meter:
    """Announce some work, and return the meter to call as it goes on."""
    listener(StageStarted(text))
    return progress_meter(listener, text, total)


def progress_meter(listener: Listener, text: str, total: int | None = None) -> Meter:
    """Return a meter that reports now and then, and says nothing of work that is over at once."""
    began = time.monotonic()
    due = began + _SECONDS_BETWEEN_READINGS

    def meter(done: int) -> None:
        nonlocal due
        now = time.monotonic()
        if now >= due:
            due = now + _SECONDS_BETWEEN_READINGS
            listener(Working(text, done, total, now - began))

    return meter


class RunError(Exception):
    """Training cannot go on, through no mistake in its inputs. The command line exits 1."""
