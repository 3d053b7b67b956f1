"""The files that `descant align` writes. It replaces its own, and none that a user has made or changed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from experiments.transcript_writer import json_bytes, json_entry, suffix_for, timed_text_of
from runner.cluster.digests import content_digest
from runner.cluster.stage import Outputs, Stage
from runner.pipeline.cutting.cutter import Aligned, Cut
from runner.pipeline.workspace import Workspace
from storage.annotations.file_names import write_new
from storage.annotations.writing import OutputFormat, render
from storage.corpus.annotation_files.finding import SUFFIXES
from storage.corpus.corpus import Corpus
from storage.corpus.file_names import stem_of
from storage.errors import InputError, require
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.kaldi.specifiers import Place

MANIFEST = "manifest.tsv"
SUSPECTS_TABLE = "suspects.tsv"
SUSPECTS_PAGE = "suspects.html"


def _json(all_aligned: Sequence[Aligned]) -> bytes:
    entries = []
    for aligned in all_aligned:
        utterance = aligned.match.utterance
        text = utterance.text or ""
        entries.append(json_entry(utterance.key, text, text, aligned.passage.words))
    return json_bytes(entries)


def _content(format: str, stem: str, cuts: Sequence[Cut]) -> bytes | None:
    all_aligned = [aligned for cut in cuts for aligned in cut.aligned]
    if not all_aligned:
        return None
    if format == "json":
        return _json(all_aligned)
    sources = [cut.script.source for cut in cuts]
    last_heard = max(cut.script.end for cut in cuts)
    passages = [aligned.passage for aligned in all_aligned]
    return render(timed_text_of(stem, sources, last_heard, passages), OutputFormat(format))


def recording_files(
    cuts: Iterable[Cut], stems: Mapping[Place, str], format: str
) -> Iterator[tuple[str, bytes | None]]:
    """Yield each recording's file, by its name. One in which nothing was aligned has no content."""
    by_recording = defaultdict(list)
    for cut in cuts:
        by_recording[cut.script.source.span.recording].append(cut)
    for recording, its_cuts in by_recording.items():
        yield stems[recording] + suffix_for(format), _content(format, stems[recording], its_cuts)


def check_inputs_stay(corpus: Corpus, stems: Mapping[Place, str], format: str, folder: Folder) -> None:
    """Refuse a folder in which an output would replace a transcript, or would be read in its place."""
    advice = "choose another --out"
    for origin, recording in {(utterance.origin, utterance.span.recording) for utterance in corpus}:
        if not origin:
            continue
        source = open_folder(origin)
        require(source != folder / MANIFEST, f"{origin} would be replaced; {advice}")
        is_beside = folder / stems[recording] == open_folder(stem_of(recording.path))
        is_rival = format != "json" and is_beside and origin.lower().endswith(SUFFIXES)
        require(
            not is_rival, f"the {format} file would lie beside {origin}, and could be read for it; {advice}"
        )


def write_files(files: Iterable[tuple[str, bytes | None]], folder: Folder, work: Workspace) -> list[str]:
    """Write the files, and delete the earlier ones that now have no content. Returns the paths.

    A file that is in the way costs none of the others.
    """
    record = Stage(work.folder, "written", inputs=None)
    receipt = record.receipt()
    digests = receipt.notes if receipt else {}
    paths = []
    faults = []
    try:
        for name, content in files:
            path = folder.url_of(name)
            is_own = name in digests and folder.exists(name) and content_digest(path) == digests[name]
            if content is None:
                if is_own:
                    folder.delete(name)
                continue
            try:
                if is_own:
                    folder.write(name, content)
                else:
                    write_new(folder, name, content)
            except InputError as error:
                faults.append(str(error))
                continue
            digests[name] = content_digest(content)
            paths.append(path)
    finally:
        record.finish(Outputs(notes=digests))
    if faults:
        raise InputError(
            f"{len(faults):,} of {len(faults) + len(paths):,} files were not written: {faults[0]}"
        )
    return paths
