"""A folder of recordings, or a single one. Transcripts lie beside them, or in a list in the folder."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter

from storage.audio.media_files import is_media_file
from storage.corpus.annotation_files.utterances import AnnotationFiles
from storage.corpus.corpus_format import CorpusFormat, ReadOptions, StoreOrder
from storage.corpus.file_names import stem_of
from storage.corpus.formats import librispeech, timit
from storage.corpus.formats.folder_contents import FolderContents, list_contents, report_left_out
from storage.corpus.formats.folder_lists import find_lists, read_lists
from storage.corpus.formats.transcript_files import TranscriptFiles
from storage.corpus.published_splits import parts_to_leave_out
from storage.corpus.utterance import Utterance
from storage.errors import InputError
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.io.streams import absolute


def _is_published(contents: FolderContents, has_own_transcripts: bool) -> bool:
    has_chapters = any(name.endswith(librispeech.SUFFIX) for name in contents.files)
    return (has_chapters and not has_own_transcripts) or any(map(timit.is_recording, contents.recordings))


def _unlisted(name: str, transcripts: TranscriptFiles, annotations: AnnotationFiles) -> list[Utterance]:
    """Return the utterances of a recording, from the files beside it."""
    whole = transcripts.utterance(name)
    if whole.text is not None and not annotations.has_chosen_tiers(name):
        return [whole]
    annotated = annotations.utterances(name)
    return [whole] if annotated is None else annotated


def _read_folder(folder: Folder, options: ReadOptions) -> Iterator[Utterance]:
    contents = list_contents(folder)
    transcripts = TranscriptFiles(folder, set(contents.files).__contains__)
    has_own_transcripts = bool(contents.recordings) and all(
        map(transcripts.has_own_file, contents.recordings)
    )
    lists = {} if has_own_transcripts else find_lists(folder, contents)

    test_sets = set()
    if lists or _is_published(contents, has_own_transcripts):
        subfolders = set(map(posixpath.dirname, contents.recordings))
        test_sets = parts_to_leave_out(folder.url, [*subfolders, *lists], options.is_for_training)
    listed = read_lists(folder, contents, lists, test_sets)
    listed_stems = set(map(stem_of, listed))

    annotations = AnnotationFiles(folder, contents.files, options)
    has_utterances = False
    copies = []
    listed_elsewhere = sorted(listed.keys() - contents.recordings)
    for name in contents.recordings + listed_elsewhere:
        if posixpath.dirname(name) in test_sets:
            continue
        if name in listed:
            utterances = sorted(listed[name], key=attrgetter("start", "key"))
            if utterances and annotations.has_chosen_tiers(name):  # it has none if it is in a test set
                utterances = _unlisted(name, transcripts, annotations)
        elif stem_of(name) in listed_stems or transcripts.is_copy(name):
            copies.append(name)
            continue
        else:
            utterances = _unlisted(name, transcripts, annotations)
        has_utterances = has_utterances or bool(utterances)
        yield from utterances
    annotations.finish(has_utterances)
    report_left_out(folder, copies, "the same recording lies beside it in another format")


def _read_file(path: str, options: ReadOptions) -> Iterator[Utterance]:
    parent, _, name = absolute(path).rpartition("/")
    folder = open_folder(parent or "/")
    transcripts = TranscriptFiles(folder, folder.exists)
    neighbours = []
    if options.tiers or not transcripts.has_own_file(name):
        with suppress(OSError, InputError):  # one may be allowed to read a file, and not to list its folder
            neighbours = [other for other in folder.names() if other.startswith(stem_of(name))]
    annotations = AnnotationFiles(folder, neighbours, options)
    utterances = _unlisted(name, transcripts, annotations)
    annotations.finish(bool(utterances))
    return iter(utterances)


def _read(path: str, options: ReadOptions) -> Iterator[Utterance]:
    folder = open_folder(path)
    if folder.is_folder():
        return _read_folder(folder, options)
    return _read_file(path, options)


def _missing_transcript(utterance: Utterance) -> str:
    if utterance.line:
        return f"{utterance.label} has no transcript"
    return (
        f"{utterance.audio} has no transcript: no .txt or .lab file lies beside it, nor subtitles or a"
        " TextGrid, ELAN or CTM file, and no metadata.csv or NeMo manifest lists it (to take only the rows of"
        " a list, name the list)"
    )


AUDIO_FILES = CorpusFormat(
    description="an audio file or a folder of them",
    matches=lambda path: open_folder(path).is_folder() or is_media_file(path),
    read=_read,
    missing_transcript=_missing_transcript,
    store_order=StoreOrder.AS_READ,
)
