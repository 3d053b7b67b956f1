"""NIST's CTM: a line for each word, with its recording, channel, start, duration, and perhaps confidence."""

import math
import posixpath
from collections import defaultdict

from storage.corpus.annotation_files.file_text import read_text
from storage.corpus.annotation_files.tiers import Interval, labelled
from storage.corpus.file_names import stem_of
from storage.corpus.utterance import as_key
from storage.errors import InputError, require

_CHANNEL_NAMES = (("A", "B"), ("1", "2"), ("0", "1"))

_WordsByChannel = dict[str, list[Interval]]


def _word(fields: list[str]) -> Interval:
    """Raises a ValueError if the fields are not those of a word."""
    _, _, start_field, duration_field, word, *rest = fields
    start = float(start_field)
    duration = float(duration_field)
    if rest and rest[0].upper() not in ("NA", "<NA>"):
        float(rest[0])  # or it is a second word, which would be lost
    if not (0 <= start < math.inf and 0 <= duration < math.inf):
        raise ValueError
    return Interval(start, round(start + duration, 6), word)


def _read_recordings(path: str) -> dict[str, _WordsByChannel]:
    recordings: dict[str, _WordsByChannel] = defaultdict(lambda: defaultdict(list))
    for number, line in enumerate(read_text(path).split("\n"), 1):
        fields = line.split()
        if not fields or fields[0].startswith(";;"):
            continue
        try:
            word = _word(fields)
        except ValueError:
            raise InputError(
                f"{path} line {number}: expected a recording, a channel, a start and a duration in seconds,"
                f" a word and perhaps a confidence, found {line.strip()[:80]!r}"
            ) from None
        recordings[fields[0]][fields[1].upper()].append(word)
    return recordings


def read_ctm(path: str, audio: str) -> dict[int | None, list[Interval]]:
    """Return the words of the recording `audio`, by channel. If there is only one, it is None."""
    recordings = _read_recordings(path)
    if not recordings:
        return {}
    names = list(recordings)
    if len(names) > 1:
        stem = as_key(posixpath.basename(stem_of(audio)))
        own_names = [name for name in names if posixpath.basename(name) == stem]
        require(
            len(own_names) == 1,
            f"{path} has several recordings, such as {names[0]} and {names[1]}; expected one called {stem}",
        )
        names = own_names
    channels = recordings[names[0]]
    if len(channels) == 1:
        return {None: labelled(*channels.values())}
    channel_names = tuple(sorted(channels))
    require(
        channel_names in _CHANNEL_NAMES,
        f"{path} has the channels {', '.join(channel_names[:5])}; expected A and B, 1 and 2, or just one",
    )
    return {number: labelled(channels[name]) for number, name in enumerate(channel_names)}
