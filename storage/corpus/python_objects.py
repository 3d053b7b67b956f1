"""Utterances that a program has made. They are checked as a manifest's rows are."""

import os
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any

from storage.corpus.utterance import Utterance, as_key, parse_times
from storage.errors import InputError, error_context, require
from storage.io.streams import absolute

NAME = "the list of utterances"


def _is_channel(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0


def _checked(utterance: Utterance) -> Utterance:
    if not isinstance(utterance.audio, str | os.PathLike):
        raise InputError(f"its audio must be the path of a file, not {type(utterance.audio).__name__}")
    path = os.fspath(utterance.audio)
    require(path.strip(), "its audio's path is empty")
    require(isinstance(utterance.text, str | None), f"its text is {type(utterance.text).__name__}, not str")
    channel = utterance.channel
    require(channel is None or _is_channel(channel), f"{channel!r} is not a channel")
    is_perturbed = (utterance.speed, utterance.gain) != (1, 1)
    require(not is_perturbed, "its speed and gain must stay 1, since Descant makes the copies itself")
    start, end = parse_times(utterance.start, -1 if utterance.end is None else utterance.end)
    return utterance._replace(
        key=as_key(str(utterance.key)),
        audio=absolute(path),
        speaker=None if utterance.speaker is None else as_key(str(utterance.speaker)) or None,
        start=start,
        end=end,
        channel=None if channel is None else int(channel),
    )


def checked_utterances(utterances: Iterable[object]) -> Iterator[Utterance]:
    """Yield the utterances with absolute paths, and with keys and speakers that have no spaces."""
    for index, utterance in enumerate(utterances):
        if not isinstance(utterance, Utterance):
            raise InputError(f"item {index} of {NAME} is {type(utterance).__name__}, not descant.Utterance")
        has_key = utterance.key is not None and str(utterance.key).strip()
        require(has_key, f"item {index} of {NAME} has an empty key")
        with error_context(utterance.label):
            checked = _checked(utterance)
        yield checked


def missing_transcript(utterance: Utterance) -> str:
    return f"{utterance.label} has no transcript: its text is None"
