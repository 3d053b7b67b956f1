"""A recording's timed words as the bytes of a file."""

import html
import os
import posixpath
from collections.abc import Callable
from enum import StrEnum
from urllib.parse import quote

from storage.annotations.cue_layout import lay_out
from storage.annotations.lanes import milliseconds, tidy_passages, tiers_of, writable
from storage.annotations.timed_text import TimedText
from storage.corpus.annotation_files.cue_cleaning import LITERAL, as_literal
from storage.corpus.utterance import as_key
from storage.errors import require
from storage.io.streams import absolute, is_s3

_MAX_SUBTITLE_HOURS = 100  # a time has two digits for them
_MIN_CUE_SECONDS = 1.0  # where the next cue and the recording's end leave room
_ELAN_DATE = "2000-01-01T00:00:00+00:00"  # ELAN needs one, and the same words must give the same bytes
_ELAN_MEDIA_TYPES = {".wav": "audio/x-wav", ".mp4": "video/mp4", ".mpg": "video/mpeg", ".mpeg": "video/mpeg"}
_OTHER_VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".webm", ".wmv")


class OutputFormat(StrEnum):
    TEXTGRID = "textgrid"
    SRT = "srt"
    VTT = "vtt"
    EAF = "eaf"
    CTM = "ctm"


def suffix_of(format: OutputFormat) -> str:
    return ".TextGrid" if format == OutputFormat.TEXTGRID else f".{format}"


def _textgrid(timed_text: TimedText) -> str:
    from praatio.utilities.textgrid_io import getTextgridAsStr

    tiers = tiers_of(timed_text)
    ends = [tier.intervals[-1].end for tier in tiers if tier.intervals]
    extent = {"xmin": 0, "xmax": max(round(timed_text.seconds, 3), 0.001, *ends)}
    entries = [
        {"class": "IntervalTier", "name": tier.name, "entries": list(map(tuple, tier.intervals)), **extent}
        for tier in tiers
    ]
    return getTextgridAsStr({"tiers": entries, **extent}, "long_textgrid", includeBlankSpaces=True)


def _media_type(audio: str) -> str:
    suffix = posixpath.splitext(audio)[1].lower()
    return _ELAN_MEDIA_TYPES.get(suffix, "video/*" if suffix in _OTHER_VIDEO_SUFFIXES else "audio/*")


def _eaf(timed_text: TimedText) -> str:
    from pympi.Elan import Eaf, to_string

    document = Eaf(author="")
    document.adocument["DATE"] = _ELAN_DATE
    document.remove_tier("default")
    path = quote(os.fsencode(absolute(timed_text.audio)), safe="/:")
    url = path if is_s3(timed_text.audio) else f"file://{path}"
    document.add_linked_file(url, f"./{posixpath.basename(path)}", _media_type(timed_text.audio))
    for tier in tiers_of(timed_text):
        document.add_tier(tier.name, part=tier.participant)
        for start, end, text in tier.intervals:
            document.add_annotation(tier.name, milliseconds(start), milliseconds(end), text)
    document.properties = [("lastUsedAnnotationId", document.maxaid)]
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{to_string(document)}'


def _ctm(timed_text: TimedText) -> str:
    """Each space parts two fields, so a word that holds one gets two lines, which share its time."""
    key = as_key(writable(timed_text.key)).lstrip(";") or "_"  # ;; would start a comment
    rows = []
    for passage in tidy_passages(timed_text):
        channel = 1 + (passage.channel or 0)
        for word in passage.words:
            parts = word.word.split()
            duration = (word.end - word.start) / len(parts)
            for number, part in enumerate(parts):
                rows.append((word.start + number * duration, duration, part, word.conf, channel))
    rows.sort(key=lambda row: row[0])
    return "".join(
        f"{key} {channel} {start:.3f} {length:.3f} {word} {conf:.2f}\n"
        for start, length, word, conf, channel in rows
    )


def _subtitles(timed_text: TimedText, format: OutputFormat) -> str:
    from pysubs2 import SSAEvent, SSAFile

    cues = [cue for passage in tidy_passages(timed_text) for cue in lay_out(passage)]
    cues.sort(key=lambda cue: cue.start)
    subtitles = SSAFile()
    last_line = None
    for number, cue in enumerate(cues, 1):
        next_start = cues[number].start if number < len(cues) else timed_text.seconds
        end = max(cue.end, min(cue.start + _MIN_CUE_SECONDS, next_start))
        require(end < _MAX_SUBTITLE_HOURS * 3600, f"subtitles cannot pass {_MAX_SUBTITLE_HOURS} hours")
        lines = list(map(as_literal, cue.lines))
        if format == OutputFormat.VTT:
            lines = [html.escape(line, quote=False) for line in lines]
            if cue.speaker:
                name = html.escape(cue.speaker, quote=False).replace("\\", "&#92;").replace("{", "&#123;")
                lines[0] = f"<v {name}>{lines[0]}"
        if lines[0] == last_line:  # it is said again, and is no rolling caption
            lines[0] += LITERAL
        last_line = lines[-1]
        subtitles.append(
            SSAEvent(start=milliseconds(cue.start), end=milliseconds(end), text="\n".join(lines))
        )
    return subtitles.to_string(str(format), keep_ssa_tags=True)


_WRITERS: dict[OutputFormat, Callable[[TimedText], str]] = {
    OutputFormat.TEXTGRID: _textgrid,
    OutputFormat.SRT: lambda timed_text: _subtitles(timed_text, OutputFormat.SRT),
    OutputFormat.VTT: lambda timed_text: _subtitles(timed_text, OutputFormat.VTT),
    OutputFormat.EAF: _eaf,
    OutputFormat.CTM: _ctm,
}


def render(timed_text: TimedText, format: OutputFormat) -> bytes:
    """Return the file, in UTF-8. The same words always give the same bytes."""
    return _WRITERS[format](timed_text).encode()
