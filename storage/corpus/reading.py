"""AUDIO as the commands take it: a Kaldi data folder, a folder of recordings, a manifest, or one file."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath

from storage.audio import decoding
from storage.audio.spans import Clip, Span
from storage.corpus import manifest
from storage.corpus.corpus import ClipTable
from storage.corpus.kaldi_folder import read_kaldi_folder
from storage.errors import InputError, require
from storage.io.folder import Folder, walk
from storage.io.locations import open_folder
from storage.io.streams import absolute, check_readable
from storage.io.text import text_lines
from storage.kaldi.specifiers import Place

_TRANSCRIPT_SUFFIXES = (".txt", ".lab", ".TXT", ".LAB")
_CLIPS_A_REPORT = 1000
_EXPECTED = "a folder with wav.scp, a folder of audio files, an audio file, or a CSV, TSV or JSONL manifest"


def is_audio(name: str) -> bool:
    return PurePath(name).suffix.lower() in decoding.SUFFIXES


def _file_clip(folder: Folder, name: str) -> Clip:
    stem, path = name.removesuffix(PurePath(name).suffix), folder.url_of(name)
    beside = next(
        filter(folder.exists, (own + suffix for own in (stem, name) for suffix in _TRANSCRIPT_SUFFIXES)), None
    )
    text = " ".join(line.strip() for line in text_lines(folder.url_of(beside))).strip() if beside else None
    return Clip(manifest.as_key(stem), folder.url, 0, Span(Place(path)), text)


def _clips(source: str, allow_commands: bool) -> Iterator[Clip]:
    require(source.strip(), f"expected {_EXPECTED}, and the name is empty: is a shell variable unset?")
    if (folder := open_folder(source)).is_folder():
        if folder.exists("wav.scp"):
            return read_kaldi_folder(folder, allow_commands)
        names = (name for name in walk(folder) if is_audio(name) and "/." not in f"/{name}")
        return (_file_clip(folder, name) for name in names)
    check_readable(source)
    home, _, name = absolute(source).rpartition("/")
    if name == "wav.scp":
        return read_kaldi_folder(open_folder(home or "/"), allow_commands)
    if name.lower().endswith(manifest.SUFFIXES):
        return manifest.read_manifest(source)
    require(is_audio(name), f"{source}: expected {_EXPECTED}")
    return iter([_file_clip(open_folder(home or "/"), name)])


def read_corpus(
    sources: Sequence[str], allow_commands: bool = False, progress: Callable[[int], None] | None = None
) -> ClipTable:
    """No audio is opened. Keys may repeat between sources. `progress` takes the number of clips so far."""
    ends = []

    def clips() -> Iterator[Clip]:
        count = 0
        for source in sources:
            for clip in _clips(source, allow_commands):
                count += 1
                if progress and not count % _CLIPS_A_REPORT:
                    progress(count)
                yield clip
            ends.append(count)

    table = ClipTable(clips())
    for source, start, stop in zip(sources, [0, *ends], ends, strict=False):
        require(start < stop, f"{source} holds no recordings; expected {_EXPECTED}")
        if twins := table[start:stop].repeated_key():
            places = (
                f"{own.origin} line {own.line}" if own.line else own.span.recording.path for own in twins
            )
            raise InputError(f"{' and '.join(places)} have the same key, {twins[0].key}")
    return table


def check_transcribed(clips: ClipTable) -> None:
    if not (lacking := clips[clips.text_lengths() < 0]):
        return
    first, others = lacking[0], f"; nor have {len(lacking) - 1} more" * (len(lacking) > 1)
    if not first.line:
        raise InputError(
            f"{first.span.recording} has no transcript: no .txt or .lab file lies beside it{others}"
        )
    where = "its column" if first.origin.lower().endswith(manifest.SUFFIXES) else "the file"
    raise InputError(f"{first.label} has no transcript in {where} `text`{others}")
