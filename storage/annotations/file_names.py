"""Naming the files that are written for a corpus's recordings, and writing them without replacing any."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from typing import TypeVar

from storage.corpus.corpus import Corpus
from storage.corpus.file_names import stem_of
from storage.corpus.reading import CorpusSource
from storage.errors import require
from storage.io.folder import Folder, numbered_names
from storage.io.locations import open_folder
from storage.io.streams import absolute, is_command, name_os_errors
from storage.kaldi.specifiers import Place

_Recording = TypeVar("_Recording")


def _inside(path: str) -> str:
    """Return a relative path that cannot lead out of a folder."""
    parts = [part for part in path.split("/") if part not in ("", ".", "..")]
    return "/".join(parts) or "_"


def _normal(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))  # an s3:// URL becomes a path too


def _root(source: CorpusSource, paths: list[str]) -> str:
    """Return the source's own folder if it holds all these recordings, or else the deepest one that does."""
    shared = posixpath.commonpath([posixpath.dirname(path) for path in paths]) if paths else "/"
    if not isinstance(source, str | os.PathLike):
        return shared
    name = os.fspath(source)
    folder = open_folder(name)
    roots = [_normal(folder.url), _normal(absolute(name))]  # with its links followed, and as it was typed
    if not folder.is_folder():
        roots = list(map(posixpath.dirname, roots))
    return next((root for root in roots if posixpath.commonpath([root, shared]) == root), shared)


def unique_stems(stems: Mapping[_Recording, str]) -> dict[_Recording, str]:
    """Number the stems that are taken already. Letter case does not count, since some disks ignore it."""
    wanted = {stem.casefold() for stem in stems.values()}
    taken = set()
    unique = {}
    for recording, stem in stems.items():
        name = stem
        if stem.casefold() in taken:
            name = next(name for name in numbered_names(stem) if name.casefold() not in wanted)
            wanted.add(name.casefold())
        taken.add(name.casefold())
        unique[recording] = name
    return unique


def output_stems(source: CorpusSource, corpus: Corpus) -> dict[str, str]:
    """Map each recording's `audio` to its path inside the source, without its suffix.

    No two are the same, and none leads out of a folder. A shell command has its first utterance's key.
    """
    first_keys: dict[str, str] = {}
    for utterance in corpus:
        first_keys.setdefault(os.fspath(utterance.audio), utterance.key)
    paths = {audio: _normal(audio) for audio in first_keys if not is_command(audio)}
    root = _root(source, list(paths.values()))
    stems = {}
    for audio in sorted(first_keys):  # so that the order of a list's rows changes no name
        stem = stem_of(posixpath.relpath(paths[audio], root)) if audio in paths else first_keys[audio]
        stems[audio] = _inside(stem)
    return unique_stems(stems)


def recording_stems(sources: Sequence[CorpusSource], corpora: Sequence[Corpus]) -> dict[Place, str]:
    """Name the file of each recording of several sources, without its suffix."""
    stems: dict[Place, str] = {}
    for source, corpus in zip(sources, corpora, strict=True):
        audio_stems = output_stems(source, corpus)
        for utterance in corpus:
            recording = utterance.span.recording
            stem = audio_stems[os.fspath(utterance.audio)]
            is_in_ark = recording.offset is not None
            stems.setdefault(recording, f"{stem}-{recording.offset}" if is_in_ark else stem)
    return unique_stems(stems)


def write_new(folder: Folder, name: str, data: bytes) -> None:
    """Write a file, unless it is there. One that differs may hold the user's corrections, and is an error."""
    with name_os_errors("read", folder.url_of(name)):
        is_there = folder.exists(name)
        is_same = is_there and folder.size(name) == len(data) and folder.read(name) == data
    require(
        is_same or not is_there, f"{folder.url_of(name)} exists and differs; move it, or use another --out"
    )
    if not is_there:
        folder.write(name, data)
