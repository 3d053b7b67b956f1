"""`descant label`: from recordings and a teacher to a manifest of model-labelled utterances."""

import os
from dataclasses import dataclass

from experiments.alignment_files import MANIFEST, write_files
from experiments.progress import Display
from experiments.recipes.options import PathName, check_not_empty, training_flags
from runner.events import Notice
from runner.pipeline import read
from runner.pipeline.label import by_text, describe_labels
from runner.pipeline.labelling.labeller import label_recordings
from runner.pipeline.publish import check_apart
from runner.pipeline.workspace import open_workspace
from runner.sections import WorkerSettings
from runner.teachers.finding import SELF, find_teacher
from runner.training.run import open_run_folder
from storage.corpus.lists.writing import fits_manifest, manifest_bytes
from storage.corpus.utterance import Utterance
from storage.errors import InputError, require
from storage.io.locations import open_folder


@dataclass(frozen=True)
class LabelResult:
    utterances: list[Utterance]  # those of the manifest, each with its `teacher`
    manifest: str  # its path
    kept_seconds: float  # in the manifest
    lost_seconds: dict[str, float]  # the rest of the audio, by the reason
    language: str | None  # that the teacher wrote in, if it had a choice
    summary: str  # of the hours, as the command prints it
    notes: list[str]  # what the command would have printed as notes and warnings


def label(
    audio: read.Sources,
    *,
    teacher: PathName,
    out: PathName,
    language: str | None = None,
    workers: int | str | None = None,
    device: str | None = None,
    threads: int | None = None,
    gpus_per_worker: float | None = None,
    address: str | None = None,
    allow_commands: bool = False,
    verbose: bool = False,
) -> LabelResult:
    """Do what `descant label` does. The keywords are its flags, with _ for -.

    `audio` is a path, a list of paths, or a list of `Utterance`. With `verbose`, progress goes to stderr.
    The same call resumes, and with more audio it labels only what is new.
    """
    check_not_empty(out=out, teacher=teacher, language=language)
    name = os.fspath(teacher)
    require(name != SELF, f"--teacher {SELF} is for `descant build` and `descant adapt`; give a model")
    keywords = {
        "workers": workers,
        "device": device,
        "threads": threads,
        "gpus_per_worker": gpus_per_worker,
        "address": address,
    }
    machines = WorkerSettings.parse(training_flags(keywords))
    folder = open_run_folder(os.fspath(out))

    with Display(verbose) as listener:
        # 1. Read the lists, and find the teacher.
        reader = read.CorpusReader(allow_commands, listener)
        corpus = reader.read_for_training(audio, may_lack_text=True)
        if transcribed := by_text(corpus)[0]:
            listener(
                Notice(f"{len(transcribed):,} utterances have text already. The manifest gets the teacher's")
            )
        for utterance in corpus:
            if not fits_manifest(utterance):
                raise InputError(
                    f"{utterance.label}: a manifest cannot name the audio of a command or an ark, or a path"
                    " that is not text. `descant build --teacher` takes those"
                )
        for origin in {utterance.origin for utterance in corpus} - {""}:
            require(
                open_folder(origin) != folder / MANIFEST, f"{origin} would be replaced; choose another --out"
            )
        model = find_teacher(name, language, listener)
        if open_folder(name).is_folder():
            check_apart(folder, open_folder(name), subfolder="data")

        with open_workspace(folder, "labelling", address, listener) as work:
            # 2. Cut at pauses, have the teacher write the text, and judge it.
            labels = label_recordings(corpus, model, machines, work)
            rows = labels.rows()
            summary = describe_labels(labels)
            require(rows, f"{name} found no speech that it could label in {corpus.name}. {summary}")

            # 3. Write the manifest.
            (manifest,) = write_files([(MANIFEST, manifest_bytes(rows))], folder, work)

    return LabelResult(
        utterances=[row.utterance for row in rows],
        manifest=manifest,
        kept_seconds=labels.seconds,
        lost_seconds=labels.lost_seconds,
        language=labels.language,
        summary=summary,
        notes=listener.notes,
    )
