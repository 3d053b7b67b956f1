"""SRT, WebVTT and ASS files: their cues as they are shown, which `cue_cleaning` turns into speech."""

import io
import re
import warnings
from typing import TYPE_CHECKING

from storage.corpus.annotation_files.cue_cleaning import ShownCue, clean_cues
from storage.corpus.annotation_files.file_text import one_line, read_text
from storage.corpus.utterance import Cue
from storage.errors import InputError, require

if TYPE_CHECKING:
    from pysubs2 import SSAEvent, SSAFile

MAX_CUE_CHARACTERS = 20_000

_TIME = r"(?:(\d{1,4}):)?(\d{1,2}):(\d{1,2})[.,](\d{1,3})(?!\d)"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}")
_TIME_OF_TIMING = re.compile(rf"(?:^\s*(?=\S+\s*-->)|-->\s*){_TIME}")
_LIKE_TIMING = re.compile(r"\s*[-\d]\S*:\S*\s*(?:-->|[-\u2013\u2014]+\s*>\s*\d+:)|.*-->\s*\d+:\d")
_VTT_COMMENT = re.compile(r"(?:NOTE|STYLE|REGION)(?:\s|$)")
_ASS_DRAWING = re.compile(r"\{[^{}]*\\p[1-9][^{}]*\}.*?(?:\{[^{}]*\\p0[^{}]*\}|$)")
_ASS_OVERRIDE = re.compile(r"\{[^{}]*\}")
_ASS_EVENT_FIELDS = "start,end,style,name,marginl,marginr,marginv,effect,text"


def _numbered_cues(text: str, path: str) -> list[str]:
    """Return just the lines of the cues, with a number after each cue.

    pysubs2 takes all from one timing line to the next for text, but for a last line that is a number. So it
    would keep WebVTT's comments and identifiers, and a cue whose timing is damaged, and it would lose a year.
    """
    is_vtt = text.lstrip().startswith("WEBVTT")
    lines = text.split("\n")
    kept: list[str] = []
    is_in_comment = False
    for index, line in enumerate(lines):
        starts_block = index == 0 or not lines[index - 1].strip()
        precedes_timing = index + 1 < len(lines) and _TIMING.match(lines[index + 1])
        if _TIMING.match(line):
            kept += ["0\n", f"{line}\n"]
            is_in_comment = False
        elif _LIKE_TIMING.match(line) and not is_in_comment:
            raise InputError(
                f"{path} line {index + 1}: expected times such as 00:01:02,500 --> 00:01:04,000,"
                f" found {line.strip()[:60]!r}"
            )
        elif is_vtt and starts_block and _VTT_COMMENT.match(line):
            is_in_comment = True
        elif precedes_timing and (starts_block if is_vtt else line.strip().isdecimal()):
            continue  # the cue's number or identifier
        elif kept and line.strip() and not is_in_comment:
            kept.append(f"{line}\n")
    require(kept or is_vtt or not text.strip(), f"{path} has no times such as 00:01:02,500 --> 00:01:04,000")
    return [*kept, "0\n"]


def _parse_srt_or_vtt(text: str, path: str) -> "SSAFile":
    from pysubs2 import SSAFile
    from pysubs2.formats.subrip import SubripFormat

    class EitherFormat(SubripFormat):
        TIMESTAMP = _TIME_OF_TIMING  # pysubs2's own would also find the times in a cue's text

        @staticmethod
        def timestamp_to_ms(groups: tuple[str, ...]) -> int:  # type: ignore[override]
            hours, *rest = groups
            return SubripFormat.timestamp_to_ms([hours or "0", *rest])

    subtitles = SSAFile()
    stream = io.StringIO("".join(_numbered_cues(text, path)))
    EitherFormat.from_file(subtitles, stream, "srt", keep_html_tags=True)
    return subtitles


def _check_ass_fields(line: str, place: str) -> None:
    """pysubs2 takes the usual fields for granted."""
    fields = line.partition(":")[2].lower().replace(" ", "").replace("actor", "name").split(",")
    if "start" in fields:
        is_usual = ",".join(fields[1:]) == _ASS_EVENT_FIELDS
        require(is_usual, f"{place}: expected the fields layer,{_ASS_EVENT_FIELDS}")


def _parse_ass(text: str, path: str) -> "SSAFile":
    from pysubs2 import SSAFile

    require("[events]" in text.lower() or not text.strip(), f"{path} has no section [Events]")
    subtitles = SSAFile()
    seen = set()
    # Line by line, so that an error has a place, and so that a damaged style does no harm.
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.startswith("Format:"):
            _check_ass_fields(line, f"{path} line {number}")
        if not line.startswith("Dialogue:"):
            continue
        has_all_fields = line.count(",") > _ASS_EVENT_FIELDS.count(",")
        require(has_all_fields, f"{path} line {number}: it has too few fields")
        try:
            with warnings.catch_warnings(action="ignore"):  # about margins and layers
                (event,) = SSAFile.from_string(line, format_="ass")
        except ValueError:
            raise InputError(f"{path} line {number}: expected times such as 0:01:02.50") from None
        require(len(event.text) <= MAX_CUE_CHARACTERS, _too_long(f"{path} line {number}"))
        event.text = _ASS_OVERRIDE.sub("", _ASS_DRAWING.sub("", event.text)).replace(r"\n", r"\N")
        if (event.start, event.end, event.text, event.name) not in seen:  # an outline is a second layer
            seen.add((event.start, event.end, event.text, event.name))
            subtitles.append(event)
    return subtitles


def _too_long(place: str) -> str:
    return f"{place}: the cue is longer than {MAX_CUE_CHARACTERS:,} characters"


def _in_spoken_order(events: "SSAFile") -> list["SSAEvent"]:
    """Sort by the starts. But cues that overlap stay as the file has them, since their times may be off."""
    starts: list[int] = []
    for number, event in enumerate(events):
        overlaps_previous = number > 0 and event.start < starts[-1] < event.end
        starts.append(starts[-1] if overlaps_previous else event.start)
    return [events[number] for number in sorted(range(len(events)), key=starts.__getitem__)]


def read_subtitles(path: str) -> list[Cue]:
    """Return what is said in a file's cues, in turn."""
    text = read_text(path)
    parse = _parse_ass if path.lower().endswith((".ass", ".ssa")) else _parse_srt_or_vtt
    shown = []
    for event in _in_spoken_order(parse(text, path)):
        start = max(event.start / 1000, 0.0)
        end = max(event.end / 1000, start)
        require(len(event.text) <= MAX_CUE_CHARACTERS, _too_long(f"{path} at {start:g} s"))
        lines = event.text.replace(r"\h", " ").split(r"\N")
        shown.append(ShownCue(start, end, lines, one_line(event.name) or None))
    return clean_cues(shown)
