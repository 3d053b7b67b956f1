"""What a manifest's columns mean, by the names that the usual tools and people give them."""

import re
from functools import lru_cache
from typing import NamedTuple

from storage.errors import require

PATH_NAMES = (
    *("path", "audio", "audio_filepath", "audio_path", "file", "file_name", "filename", "wav"),
    *("wav_filename", "wav_path", "wav_file", "audio_file", "audio_file_name", "file_path"),
)
PROVENANCE = "provenance"  # the column that tells which model wrote a row's text, after these words
MODEL_LABELLED = "model-labelled by "

_TEXT_NAMES = ("text", "sentence", "transcript", "transcription", "words", "normalized_text", "wrd")
_TEXT_PATH_NAMES = ("text_filepath", "text_path", "text_file", "transcript_path", "transcript_file")
_SPEAKER_NAMES = ("speaker", "speaker_id", "spk_id", "client_id", "speaker_name", "spk")
_ID_NAMES = ("id", "key", "utt_id")
_CHANNEL_NAMES = (
    *("channel", "channel_id", "channel_index", "channel_number", "channel_selector", "audio_channel"),
    *("chan", "ch"),
)

_TIME_WORDS = {
    "start": ("start", "begin", "beg", "onset", "offset", "from", "tmin", "xmin"),
    "end": ("end", "stop", "finish", "to", "tmax", "xmax"),
    "duration": ("duration", "dur"),
}
_ROLES = {word: role for role, words in _TIME_WORDS.items() for word in words}
_TIME_NAME = re.compile(
    r"(?:segment|seg|utterance|utt|time|t)?"
    rf"(?P<word>{'|'.join(_ROLES)})(?:time|timestamp)?(?:in)?"
    r"(?:s|secs?|seconds?|hhmmss(?:ms)?|ssmsec|(?P<milliseconds>ms|msecs?|millis|milliseconds?))?"
)
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_MAY_BE_TIME = {*_TIME_WORDS["start"], *_TIME_WORDS["end"], "time", "times", "timestamp", "timestamps"}
_MAY_BE_TIME -= {"from", "to"}
_MAY_BE_TIME |= {"timecode", "interval", "span", "range"}
_MAY_BE_TIME_IF_JOINED = ("start", "begin", "endtime", "endframe", "endsample", "endpos")
_MAY_BE_LENGTH = {*_TIME_WORDS["duration"], "length", "len", "frames", "samples"}
_MAY_BE_CHANNEL = {"channel", "chan", "side", "track"}
_COUNTS = {"num", "n", "count"}


class TimeColumn(NamedTuple):
    place: int
    is_milliseconds: bool


class Columns(NamedTuple):
    """The place of each kind of value in a row. It is None, or empty, if there is no such column."""

    names: tuple[str, ...]
    path: int | None
    text: int | None
    text_path: int | None
    speaker: int | None
    id: int | None
    channel: int | None
    provenance: int | None
    starts: list[TimeColumn]  # some tools give each time in several ways
    ends: list[TimeColumn]
    durations: list[TimeColumn]
    # Columns that are not understood, and that it would be wrong to ignore if they are what they seem.
    maybe_times: list[int]
    maybe_lengths: list[int]
    maybe_channels: list[int]


def _folded(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def names_a_path(names: list[str]) -> bool:
    return not set(map(_folded, names)).isdisjoint(map(_folded, PATH_NAMES))


def _place(folded_names: list[str], aliases: tuple[str, ...]) -> int | None:
    for alias in aliases:
        if count := folded_names.count(_folded(alias)):
            require(count == 1, f"{count} columns are named {alias}")
            return folded_names.index(_folded(alias))
    return None


def _time_columns(folded_names: list[str]) -> dict[str, list[TimeColumn]]:
    matches = {
        place: match for place, name in enumerate(folded_names) if (match := _TIME_NAME.fullmatch(name))
    }
    has_onset = any(match["word"] == "onset" for match in matches.values())
    columns: dict[str, list[TimeColumn]] = {role: [] for role in _TIME_WORDS}
    for place, match in matches.items():
        # To NeMo an offset is a start, but after an onset it is the end.
        role = "end" if has_onset and match["word"] == "offset" else _ROLES[match["word"]]
        columns[role].append(TimeColumn(place, is_milliseconds=bool(match["milliseconds"])))
    return columns


def _may_be_time(words: set[str]) -> bool:
    return bool(words & _MAY_BE_TIME) or any(word.startswith(_MAY_BE_TIME_IF_JOINED) for word in words)


@lru_cache(maxsize=256)
def columns_of(names: tuple[str, ...]) -> Columns:
    folded = list(map(_folded, names))
    times = _time_columns(folded)
    channel = _place(folded, _CHANNEL_NAMES)
    understood = {channel, *(column.place for columns in times.values() for column in columns)}
    other_words = {
        place: set(map(str.lower, _WORDS.findall(name)))
        for place, name in enumerate(names)
        if place not in understood
    }
    return Columns(
        names=names,
        path=_place(folded, PATH_NAMES),
        text=_place(folded, _TEXT_NAMES),
        text_path=_place(folded, _TEXT_PATH_NAMES),
        speaker=_place(folded, _SPEAKER_NAMES),
        id=_place(folded, _ID_NAMES),
        channel=channel,
        provenance=_place(folded, (PROVENANCE,)),
        starts=times["start"],
        ends=times["end"],
        durations=times["duration"],
        maybe_times=[place for place, words in other_words.items() if _may_be_time(words)],
        maybe_lengths=[place for place, words in other_words.items() if words & _MAY_BE_LENGTH],
        maybe_channels=[
            place for place, words in other_words.items() if words & _MAY_BE_CHANNEL and not words & _COUNTS
        ],
    )
