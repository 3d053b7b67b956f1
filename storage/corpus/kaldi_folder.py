"""A Kaldi data folder of audio: wav.scp, and perhaps segments, text and utt2spk."""

from collections.abc import Iterator
from pathlib import Path

from storage.audio.spans import Clip, Span, checked_span
from storage.corpus.relative_paths import find_base
from storage.errors import error_context, require
from storage.io.folder import Folder
from storage.kaldi.specifiers import Place, parse_place
from storage.kaldi.tables import read_lines

_Table = dict[str, tuple[int, str]]  # by key: the line's number, and the rest of it


def _table(folder: Folder, name: str) -> _Table:
    table: _Table = {}
    for line, key, rest in read_lines(folder.url_of(name)) if folder.exists(name) else ():
        require(key not in table, f"{folder.url_of(name)} line {line}: the key {key} appears twice")
        table[key] = line, rest
    return table


def _segment(text: str, recordings: dict[str, Place]) -> Span:
    words = text.split()
    has_channel = len(words) == 4 and words[3].isascii() and words[3].isdecimal() and len(words[3]) < 4
    require(len(words) == 3 or has_channel, "expected a recording, a start, an end and perhaps a channel")
    require(words[0] in recordings, f"wav.scp has no recording {words[0]}")
    return checked_span(recordings[words[0]], words[1], words[2], int(words[3]) if has_channel else None)


def read_kaldi_folder(folder: Folder, allow_commands: bool) -> Iterator[Clip]:
    listed, text, speakers = (_table(folder, name) for name in ("wav.scp", "text", "utt2spk"))
    origin, recordings = folder.url_of("wav.scp"), {}
    base = find_base(origin, (rest for _, rest in listed.values()), [str(Path.cwd())])
    for key, (line, rest) in listed.items():
        with error_context(f"{origin} line {line}: key {key}"):
            recordings[key] = parse_place(rest, base, allow_commands)
    if has_segments := folder.exists("segments"):
        origin, listed = folder.url_of("segments"), _table(folder, "segments")
    for key, (line, rest) in listed.items():
        speaker = speakers.get(key, (0, ""))[1]
        with error_context(f"{origin} line {line}: key {key}"):
            span = _segment(rest, recordings) if has_segments else Span(recordings[key])
            has_one = len(speaker.encode().split()) == 1
            require(has_one or not speakers, f"{folder.url_of('utt2spk')} does not give it one speaker")
        yield Clip(key, origin, line, span, text[key][1] if key in text else None, speaker or None)
