"""`descant align`: from a Vosk model, recordings and rough text to timed words and clean utterances."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from components.formats.model_folder import ModelFolder
from components.language.lexicon_file import read_lexicon_lines
from experiments.alignment_files import (
    MANIFEST,
    SUSPECTS_PAGE,
    SUSPECTS_TABLE,
    check_inputs_stay,
    recording_files,
    write_files,
)
from experiments.pages.suspects import suspects_page, suspects_table
from experiments.progress import Display
from experiments.recipes.options import PathName, check_not_empty, optional_path
from experiments.transcript_writer import TIMED_FORMATS
from runner.pipeline import new_words, read, survey
from runner.pipeline.cutting.faults import note_faults, note_overlaps
from runner.pipeline.cutting.scripts import read_scripts
from runner.pipeline.cutting.suspects import Suspect, rank_suspects
from runner.pipeline.cutting.with_model import cut_with_model
from runner.pipeline.publish import check_apart
from runner.pipeline.workspace import open_workspace
from runner.recognition.base_model import BaseModel
from runner.sections import WorkerSettings
from runner.training.run import open_run_folder
from storage.annotations.file_names import recording_stems
from storage.corpus.lists.writing import fits_manifest, manifest_bytes
from storage.corpus.reading import CorpusSource
from storage.corpus.utterance import Utterance
from storage.errors import require

FORMATS = (*TIMED_FORMATS, "json")


@dataclass(frozen=True)
class AlignResult:
    utterances: list[Utterance]  # those of the manifest, whose words are all trusted
    manifest: str  # its path, like the next two
    suspects_page: str
    files: list[str]  # one for each recording in which anything was aligned
    seconds: float  # of the audio that was given
    kept_seconds: float  # in the manifest
    suspects: list[Suspect]  # the passages that have a problem, the most suspect first
    faults: dict[str, str]  # by key, why nothing of an utterance or a recording was aligned
    notes: list[str]  # what the command would have printed as notes and warnings


def align(
    model: PathName,
    audio: CorpusSource | Iterable[PathName],
    *,
    out: PathName,
    format: str = "textgrid",
    tier: str | Sequence[str] = (),
    lexicon: PathName | None = None,
    language: str | None = None,
    address: str | None = None,
    allow_commands: bool = False,
    verbose: bool = False,
) -> AlignResult:
    """Do what `descant align` does. The keywords are its flags, with _ for -.

    `audio` is a path, a list of paths, or a list of `Utterance`. With `verbose`, progress goes to stderr.
    The same call resumes. If nothing can be aligned, the suspects are written, and InputError is raised.
    """
    check_not_empty(out=out, lexicon=lexicon, language=language)
    require(format in FORMATS, f"--format must be one of {', '.join(FORMATS)}, not {format!r}")
    base_folder = ModelFolder.for_vosk(os.fspath(model))
    folder = open_run_folder(os.fspath(out))
    check_apart(folder, base_folder.vosk_layout.folder)
    lexicon_path = optional_path(lexicon)

    with Display(verbose) as listener:
        # 1. Read the text, and then the model, whose lexicon comes out of its graph.
        reader = read.CorpusReader(allow_commands, listener, tier)
        sources = read.as_sources(audio)
        corpora = [reader.read(source, needs_transcripts=True) for source in sources]
        corpus = read.joined(corpora).by_recording()
        stems = recording_stems(sources, corpora)
        check_inputs_stay(corpus, stems, format, folder)
        lexicon_lines = read_lexicon_lines(lexicon_path) if lexicon_path else []
        base = BaseModel.read(base_folder, listener)
        listed = new_words.read_listed_words(base, lexicon_lines, [], language, listener)

        with open_workspace(folder, "aligning", address, listener) as work:
            # 2. Survey the audio.
            scripts = read_scripts(survey.survey(corpus, "given", work), listed.normaliser)
            note_overlaps(corpus, "Their words get no confident times there", listener)

            # 3. Recognise, match with the text, cut at pauses, and time and judge each word.
            cuts = cut_with_model(
                base,
                listed,
                scripts,
                corpus.name,
                machines=WorkerSettings.parse({"address": address} if address else {}),
                listing_folder=folder,
                inputs=[lexicon_path] if lexicon_path else [],
                work=work,
            )
            note_faults(cuts, work)

            # 4. Write the times, what can be trained on, and what is suspect.
            work.start("writing the files")
            all_kept = [part for cut in cuts for part in cut.kept()]
            kept = [part for part in all_kept if fits_manifest(part.utterance)]
            if len(kept) < len(all_kept):
                work.note(f"{MANIFEST} lacks the audio of commands and arks, and of paths that are not text")
            suspects = rank_suspects(cuts)
            lists = {
                MANIFEST: manifest_bytes(kept),
                SUSPECTS_TABLE: suspects_table(suspects),
                SUSPECTS_PAGE: suspects_page(suspects, corpus.name),
            }
            files = chain(lists.items(), recording_files(cuts, stems, format))
            paths = write_files(files, folder, work)

    faults = {cut.script.source.key: cut.fault for cut in cuts if cut.fault}
    require(
        len(faults) < len(cuts),
        f"nothing of {corpus.name} could be aligned. {cuts[0].script.label}: {cuts[0].fault}."
        f" {folder.url_of(SUSPECTS_PAGE)} shows what was heard",
    )
    return AlignResult(
        utterances=[part.utterance for part in kept],
        manifest=folder.url_of(MANIFEST),
        suspects_page=folder.url_of(SUSPECTS_PAGE),
        files=paths[len(lists) :],
        seconds=sum(script.seconds for script in scripts),
        kept_seconds=sum(part.utterance.end - part.utterance.start for part in kept),
        suspects=[suspect for suspect in suspects if suspect.problem],
        faults=faults,
        notes=listener.notes,
    )
