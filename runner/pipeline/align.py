"""Aligning transcripts with a chain model, into a folder of lattices as Kaldi's scripts make.

Training takes that folder as its --lat-dir, and `runner/targets/chain_lattices.py` makes numerators of it.
"""

import gzip
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count, groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from components.decoding.alignment import Misfit, TranscriptAligner
from components.decoding.decoys import Decoys
from components.decoding.readings import Stretch, choose_readings
from components.formats.files import transition_model_bytes
from components.language.lexicon import Lexicon, Pronunciation
from runner.cluster.digests import digest_of
from runner.cluster.stage import Notes, Outputs, Stage, map_stages
from runner.cluster.tasks import TaskRunner
from runner.events import Meter
from runner.pipeline.features import general_key, key_at_speed
from runner.pipeline.network_tasks import AlignmentModel, NetworkTask, choose_device
from runner.pipeline.workspace import Workspace
from runner.sections import WorkerSettings
from storage.corpus.corpus import Corpus
from storage.io.folder import Folder
from storage.store.reader import Store
from storage.text.spelling_out import Readings

LATTICES = "lattices"  # a folder of the workspace

_WANTED_JOBS = 128
_MIN_JOB_FRAMES = 10_000
_MAX_JOB_FRAMES = 200_000


class _Job(NamedTuple):
    number: int
    transcripts: dict[str, list]  # by key: the pronunciations of each word, or each stretch, in turn
    digest: str


def _gzipped(lines: list[str]) -> bytes:
    return gzip.compress("".join(lines).encode(), 1, mtime=0)


@dataclass(frozen=True)
class _ReadingTask(NetworkTask):
    optional_silence: int

    def __call__(self, job: _Job) -> Outputs:
        """Its notes are the numbers of each key's chosen readings, or None if none can be aligned."""
        with threadpool_limits(1):
            numbers = {
                key: choose_readings(job.transcripts[key], self.optional_silence, self.model.hmms, scores)
                for key, scores in self.scores(job.transcripts)
            }
        return Outputs(notes=numbers)


@dataclass(frozen=True)
class _AlignmentTask(NetworkTask):
    optional_silence: int
    beam: float
    decoys: Decoys | None

    def __call__(self, job: _Job) -> Outputs:
        """Make a job's lattices and alignments. Its notes are each key's misfit, or None."""
        lattices = []
        alignments = []
        misfits = {}
        last_transcript = None
        with threadpool_limits(1):
            for key, scores in self.scores(job.transcripts):
                # An utterance's copies at other speeds come together, and share an aligner.
                if job.transcripts[key] != last_transcript:
                    last_transcript = job.transcripts[key]
                    aligner = TranscriptAligner(last_transcript, self.optional_silence, self.model.hmms)
                alignment = aligner.align(scores, self.beam)
                misfits[key] = alignment.misfit if alignment else None
                if alignment and self.decoys:
                    misfits[key] = self.decoys.compare(job.transcripts[key], alignment.misfit, scores)
                if alignment:
                    lattices.append(f"{key} \n{alignment.lattice}\n")
                    alignments.append(f"{key} {' '.join(map(str, alignment.transition_ids.tolist()))}\n")
        files = {f"lat.{job.number}.gz": _gzipped(lattices), f"ali.{job.number}.gz": _gzipped(alignments)}
        return Outputs(files, notes=misfits)


def _copy_key(key: str, role: str) -> str:
    return general_key(key) if role == "keep" else key_at_speed(key, 1.0)


def _run_jobs(
    runner: TaskRunner, task: Callable[[_Job], Outputs], jobs: Iterable[_Job], folder: Folder, meter: Meter
) -> tuple[Notes, int]:
    """Return the notes of all the jobs, and how many jobs there were."""
    all_notes: Notes = {}
    job_count = 0
    with map_stages(runner, task, jobs, lambda job: Stage(folder, str(job.number), job.digest)) as results:
        for _, notes in results:
            job_count += 1
            all_notes |= notes
            meter(len(all_notes))
    return all_notes, job_count


def _keys_of_earlier_jobs(folder: Folder) -> Iterator[list[str]]:
    for number in count(1):
        receipt = Stage(folder, str(number), inputs=None).receipt()
        if not receipt:
            return
        yield list(receipt.notes)


def are_lattices_intact(work: Workspace) -> bool:
    """Tell whether the workspace still has the lattices that were last made, whatever they were made from."""
    folder = work.folder / LATTICES
    if not (folder.exists("num_jobs") and folder.exists("final.mdl")):
        return False
    job_count = folder.read_text("num_jobs").strip()
    numbers = range(1, int(job_count) + 1) if job_count.isdecimal() else [0]
    return all(Stage(folder, str(number), inputs=None).is_intact() for number in numbers)


@dataclass(frozen=True)
class Aligner:
    """Aligns normalised transcripts whose features are in a store."""

    model: AlignmentModel
    lexicon: Lexicon
    store: Store
    machines: WorkerSettings
    work: Workspace

    def make_lattices(self, corpus: Corpus, beam: float) -> dict[str, Misfit | None]:
        """Write LATTICES, with times in output frames, and the best alignments beside them.

        Returns each key's misfit, or None if it has more phones than its audio can hold.
        """
        transcripts = {utterance.key: utterance.text or "" for utterance in corpus}
        return self._align(transcripts, beam, self.work.folder / LATTICES, "aligning the transcripts")

    def measure_misfits(self, originals: Corpus, role: str = "training") -> dict[str, Misfit | None]:
        """Align one copy of each utterance, and random words too. Returns the misfits by the originals' keys.

        `role` is "training", or "keep" for general speech.
        """
        transcripts = {_copy_key(utterance.key, role): utterance.text or "" for utterance in originals}
        decoys = Decoys.of(transcripts.values(), self.lexicon, self.model.hmms)
        folder = self.work.folder / f"fit-{role}"
        misfits = self._align(transcripts, 0.0, folder, "checking the transcripts against the audio", decoys)
        return {key: misfits[_copy_key(key, role)] for key in originals.keys()}  # noqa: SIM118

    def choose_readings(
        self, transcripts: Mapping[str, Sequence[Readings]], role: str = "training"
    ) -> dict[str, list[int] | None]:
        """Find which reading of each stretch was spoken. Keys and `role` are as for `measure_misfits`."""
        copies = {_copy_key(key, role): stretches for key, stretches in transcripts.items()}

        def pronounce(key: str) -> list[Stretch]:
            return [[self.lexicon.pronounce(text.split()) for text in readings] for readings in copies[key]]

        device, runner = self._choose_device()
        task = _ReadingTask(self.model, self.store, device, self.lexicon.optional_silence)
        folder = self.work.folder / f"readings-{role}"
        meter = self.work.start("hearing how the numbers were read", len(copies))
        numbers, _ = _run_jobs(runner, task, self._jobs(copies, pronounce, 0.0, folder), folder, meter)
        return {key: numbers[_copy_key(key, role)] for key in transcripts}

    def _align(
        self,
        transcripts: Mapping[str, str],
        beam: float,
        folder: Folder,
        text: str,
        decoys: Decoys | None = None,
    ) -> dict[str, Misfit | None]:
        def pronounce(key: str) -> list[list[Pronunciation]]:
            return self.lexicon.pronounce(transcripts[key].split())

        device, runner = self._choose_device()
        task = _AlignmentTask(self.model, self.store, device, self.lexicon.optional_silence, beam, decoys)
        meter = self.work.start(text, len(transcripts))
        jobs = self._jobs(transcripts, pronounce, beam, folder, decoys)
        misfits, job_count = _run_jobs(runner, task, jobs, folder, meter)
        folder.write("num_jobs", f"{job_count}\n".encode())
        folder.write("final.mdl", transition_model_bytes(self.model.hmms.model))
        return {key: Misfit(*misfit) if misfit else None for key, misfit in misfits.items()}

    def _choose_device(self) -> tuple[str, TaskRunner]:
        return choose_device(self.model, self.store, self.machines, self.work)

    def _divide(self, keys: list[str], folder: Folder) -> list[list[str]]:
        """Divide the keys into jobs. A finished folder's division stays, as it may have been trained on."""
        earlier = list(_keys_of_earlier_jobs(folder))
        if list(chain.from_iterable(earlier)) == keys:
            return earlier
        frames = self.store.rows[[self.store.index(key) for key in keys]]
        job_frames = int(np.clip(frames.sum() / _WANTED_JOBS, _MIN_JOB_FRAMES, _MAX_JOB_FRAMES))
        job_numbers = ((np.cumsum(frames, dtype=np.int64) - frames) // job_frames).tolist()
        jobs = groupby(zip(job_numbers, keys, strict=True), itemgetter(0))
        return [[key for _, key in members] for _, members in jobs]

    def _jobs(
        self,
        wanted_keys: Container[str],
        pronounce: Callable[[str], list],
        beam: float,
        folder: Folder,
        decoys: Decoys | None = None,
    ) -> Iterator[_Job]:
        _, _, stride, cmvn = self.model
        shared_inputs: tuple = (
            self.store.digest,
            stride,
            self.lexicon.optional_silence,
            cmvn.digest if cmvn else None,
            beam,
            self.model.weights_digest(),
        )
        if decoys:
            shared_inputs += (digest_of(decoys.words),)
        keys = [key for key in self.store if key in wanted_keys]
        for number, job_keys in enumerate(self._divide(keys, folder), 1):
            pronounced = {key: pronounce(key) for key in job_keys}
            yield _Job(number, pronounced, digest_of(shared_inputs, pronounced))
