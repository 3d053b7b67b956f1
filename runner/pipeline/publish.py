"""Writing the finished Vosk model into the run's folder, and its verdict into run.json."""

import re
from collections.abc import Iterable, Mapping
from typing import NoReturn

from runner.cluster.digests import content_digest, digest_of, files_digest
from runner.cluster.stage import Notes
from runner.events import RunError
from runner.pipeline.graph import CANDIDATES
from runner.pipeline.workspace import Workspace
from runner.recognition.delivery import LANG, VOSK, Delivery, Digests
from runner.recognition.model_files import ModelFiles
from runner.recognition.verdict import Verdict, is_score
from runner.runs.run_folder import (
    ADAPTATION,
    BUILD,
    REJECTED,
    VOCABULARY,
    Record,
    check_no_foreign_files,
    read_run,
    write_run,
)
from runner.runs.vocabulary_record import write_vocabulary_record
from storage.corpus.corpus import Corpus
from storage.errors import require
from storage.io.folder import Folder
from storage.io.streams import file_stamp

_SUBFOLDERS = {BUILD: (VOSK, LANG), ADAPTATION: (VOSK,), VOCABULARY: (VOSK,)}
_SETTINGS = f"{VOSK}/conf/model.conf"
# As `build` wrote them before it kept digests, so that they are not taken for the user's own.
_FORMAT_2_SETTINGS = re.compile(
    rb"--min-active=200\n--max-active=7000\n--beam=13.0\n--lattice-beam=4.0\n--acoustic-scale=1.0\n"
    rb"--frame-subsampling-factor=3\n--endpoint.silence-phones=[0-9:]+\n"
)


class RejectionError(RunError):
    """The model was made, and is too poor to be published."""


def _held_out_inputs(corpora: Iterable[Corpus]) -> list[tuple]:
    return [
        (utterance.span, utterance.text, utterance.speaker, file_stamp(str(utterance.audio)))
        + (("model-labelled",) if utterance.teacher else ())
        for corpus in corpora
        for utterance in corpus
    ]


class Publication:
    """The last stage. Its receipt is a section of run.json, since the workspace may be deleted."""

    def __init__(self, run_folder: Folder, run: Record, section: str, inputs: str | None) -> None:
        self._run_folder = run_folder
        self._run = run
        self._section = section
        self._inputs = inputs
        self._write_run = write_vocabulary_record if section == VOCABULARY else write_run
        self._delivery = Delivery(run_folder, _SUBFOLDERS[section], self._delivered())
        self._delivery.clear_up()

    @classmethod
    def of(
        cls,
        run_folder: Folder,
        run: Record,
        section: str,
        paths: Iterable[str],
        held_out: Iterable[Corpus],
        *values: object,
    ) -> "Publication":
        """The model and its score depend on these files, normalised corpora and values."""
        return cls(
            run_folder, run, section, files_digest(paths, digest_of(_held_out_inputs(held_out), *values))
        )

    @property
    def notes(self) -> Notes:
        return self._run.get(self._section, {})

    @property
    def verdict(self) -> Verdict:
        """That of the published model."""
        return Verdict.of_record(self.notes["verdict"])

    def _delivered(self) -> Digests:
        if "digests" in self.notes:
            return self.notes["digests"]
        # Format 2 may have names alone, which an adaptation gave from inside its model.
        prefix = f"{VOSK}/" if self._section == ADAPTATION else ""
        digests: dict[str, str | None] = {prefix + name: None for name in self.notes.get("files", ())}
        if self._section == BUILD and _SETTINGS in digests and self._run_folder.exists(_SETTINGS):
            settings = self._run_folder.read(_SETTINGS)
            if _FORMAT_2_SETTINGS.fullmatch(settings):
                digests[_SETTINGS] = content_digest(settings)
        return digests

    def is_up_to_date(self, work: Workspace) -> bool:
        """Tell whether the published model is whole and has these inputs. If so, say so."""
        if not (self._inputs and self.notes.get("stamp") == self._inputs):
            return False
        changed = self._delivery.changed_files()
        if not self._delivery.is_whole(changed):
            work.note(f"{self._run_folder / VOSK} is not as it was written, so it is made again")
            return False
        work.note(f"{self._run_folder / VOSK} is up to date")
        _note_edits([name for name in changed if name in self._delivery.delivered], work)
        if REJECTED in self._run:
            self._record(self.notes, scores={})
        return True

    def publish(self, files: ModelFiles, notes: Notes, scores: Mapping[str, float], work: Workspace) -> None:
        """Replace the published files. `notes` go into the receipt, and `scores` into the run's result."""
        work.start(f"writing {self._run_folder / VOSK}")
        with self._delivery.replacing(files) as replacement:
            # From here on, the folders are known to be this run's, whichever model they hold.
            self._run[self._section] = {**self.notes, "stamp": None, "digests": self._delivery.delivered}
            self._write_run(self._run_folder, self._run)
        self._record({"stamp": self._inputs, "digests": replacement.digests, **notes}, scores)
        _note_edits(replacement.edited, work)
        if replacement.set_aside:
            work.note(
                f"{len(replacement.set_aside):,} files, such as {replacement.set_aside[0]}, may have been"
                f" changed since they were written, and are kept in {replacement.set_aside_in}"
            )
        work.folder.delete(CANDIDATES)

    def _note_scores(self, scores: Mapping[str, float]) -> None:
        """Replace all the earlier scores, which have other names if --valid is now of another kind."""
        if scores:
            result = self._run["result"]
            self._run["result"] = {name: result[name] for name in result if not is_score(name)} | dict(scores)

    def _record(self, section: Record, scores: Mapping[str, float]) -> None:
        self._run[self._section] = section
        self._note_scores(scores)
        self._run.pop(REJECTED, None)
        self._run.pop("failure", None)
        self._write_run(self._run_folder, self._run)

    def reject(self, complaint: str, notes: Notes, scores: Mapping[str, float]) -> NoReturn:
        """Record the verdict on a model that is not to be published, and stop with it."""
        if (self._run_folder / VOSK).names():  # the result's scores stay those of the model that is there
            complaint += f". {self._run_folder / VOSK} is left as it was"
        else:
            self._note_scores(scores)
        self._run |= {REJECTED: notes, "failure": complaint}
        self._write_run(self._run_folder, self._run)
        raise RejectionError("\n".join([complaint, *Verdict.of_record(notes["verdict"]).lines()]))


def _note_edits(names: list[str], work: Workspace) -> None:
    if settings := [name for name in names if name.endswith(".conf")]:
        work.note(
            f"your {' and '.join(settings)} stays as you edited it. The scores are with Descant's settings;"
            " `descant transcribe` gives them with yours"
        )


def check_room(run_folder: Folder, section: str) -> None:
    """Refuse a run folder where publishing would replace what this command did not write."""
    run = read_run(run_folder)
    if not run:
        check_no_foreign_files(run_folder, has_metrics=False)
    check_may_publish(run_folder, run or {}, section)


def check_may_publish(folder: Folder, run: Record, section: str) -> None:
    if section in run:
        return
    for name in _SUBFOLDERS[section]:
        subfolder = folder / name
        require(
            not (subfolder.is_obstructed() or subfolder.names()),
            f"{folder} already holds {name}, which this run did not write; choose another --out",
        )


def check_apart(folder: Folder, original: Folder, subfolder: str = VOSK) -> None:
    """Refuse a folder where publishing would change the original model."""
    target = f"{(folder / subfolder).url}/"
    overlaps = target.startswith(f"{original.url}/") or f"{original.url}/".startswith(target)
    require(not overlaps, f"--out {folder} would change {original}; choose a folder outside it")
