"""Aligning transcripts with a chain model, into a folder of lattices as Kaldi's scripts make.

Training takes that folder as its --lat-dir, and `runner/targets/chain_lattices.py` makes numerators of it.
"""

import gzip
import hashlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, count, groupby
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from components.backends.reference import Backend
from components.checks.startup import open_backend
from components.decoding.alignment import Misfit, TranscriptAligner
from components.decoding.decoys import Decoys
from components.decoding.readings import Stretch, choose_readings
from components.features.online_cmvn import OnlineCmvn
from components.formats.files import transition_model_bytes
from components.hmm.hmms import Hmms
from components.hmm.tree import tree_bytes
from components.language.lexicon import Lexicon, Pronunciation
from components.network.network import Network
from runner.cluster.cores import local_cores
from runner.cluster.digests import digest_of
from runner.cluster.placement import find_device
from runner.cluster.stage import Notes, Outputs, Stage, map_stages
from runner.cluster.tasks import IsolatedProcesses, RayTasks, TaskRunner
from runner.events import Meter
from runner.inference.windows import WindowedInference
from runner.pipeline.features import general_key, key_at_speed
from runner.pipeline.workspace import Workspace
from runner.sections import WorkerSettings
from storage.codec.compressed import CompressedMatrix
from storage.corpus.corpus import Corpus
from storage.ingest.utterances import UtteranceFeatures
from storage.io.folder import Folder
from storage.store.reader import Store
from storage.text.spelling_out import Readings

LATTICES = "lattices"  # a folder of the workspace

_WANTED_JOBS = 128
_MIN_JOB_FRAMES = 10_000
_MAX_JOB_FRAMES = 200_000
_TASKS_PER_GPU = 4  # each has a context of its own there, and searches on a core
# Starting on a GPU takes seconds. With a smaller network, or less work for each core, the CPU wins.
_MIN_GPU_PARAMETERS = 1_000_000
_MIN_GPU_PARAMETER_FRAMES = 1e12


class AlignmentModel(NamedTuple):
    """A chain model, and how it is fed."""

    network: Network
    hmms: Hmms
    stride: int
    cmvn: OnlineCmvn | None


class _Job(NamedTuple):
    number: int
    transcripts: dict[str, list]  # by key: the pronunciations of each word, or each stretch, in turn
    digest: str


@cache
def _backend(device: str) -> Backend:
    """Open one backend for all of a process's tasks, since a GPU is checked as it is opened."""
    return open_backend(device, "fp32", threads=1)


def _gzipped(lines: list[str]) -> bytes:
    return gzip.compress("".join(lines).encode(), 1, mtime=0)


@dataclass(frozen=True)
class _Task:
    model: AlignmentModel
    store: Store
    optional_silence: int
    device: str  # that runs the network

    def _features(self, key: str) -> UtteranceFeatures:
        store = self.store
        features = self.model.cmvn.apply(store[key]) if self.model.cmvn else store[key]
        ivectors = (
            CompressedMatrix(store.ivectors.blob(store.index(key))).decode() if store.ivectors else None
        )
        return UtteranceFeatures(key, features, ivectors, store.ivector_period)

    def _scores(self, keys: Iterable[str]) -> Iterator[tuple[str, np.ndarray]]:
        inference = WindowedInference(self.model.network, _backend(self.device), self.model.stride)
        for key, blocks in groupby(inference.blocks(map(self._features, keys)), attrgetter("key")):
            yield key, np.concatenate([block.rows for block in blocks])


@dataclass(frozen=True)
class _ReadingTask(_Task):
    def __call__(self, job: _Job) -> Outputs:
        """Its notes are the numbers of each key's chosen readings, or None if none can be aligned."""
        with threadpool_limits(1):
            numbers = {
                key: choose_readings(job.transcripts[key], self.optional_silence, self.model.hmms, scores)
                for key, scores in self._scores(job.transcripts)
            }
        return Outputs(notes=numbers)


@dataclass(frozen=True)
class _AlignmentTask(_Task):
    beam: float
    decoys: Decoys | None

    def __call__(self, job: _Job) -> Outputs:
        """Make a job's lattices and alignments. Its notes are each key's misfit, or None."""
        lattices = []
        alignments = []
        misfits = {}
        last_transcript = None
        with threadpool_limits(1):
            for key, scores in self._scores(job.transcripts):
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
        task = _ReadingTask(self.model, self.store, self.lexicon.optional_silence, device)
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
        task = _AlignmentTask(self.model, self.store, self.lexicon.optional_silence, device, beam, decoys)
        meter = self.work.start(text, len(transcripts))
        jobs = self._jobs(transcripts, pronounce, beam, folder, decoys)
        misfits, job_count = _run_jobs(runner, task, jobs, folder, meter)
        folder.write("num_jobs", f"{job_count}\n".encode())
        folder.write("final.mdl", transition_model_bytes(self.model.hmms.model))
        return {key: Misfit(*misfit) if misfit else None for key, misfit in misfits.items()}

    def _choose_device(self) -> tuple[str, TaskRunner]:
        """Return the device for the network, and what runs the tasks. `--device cuda` insists on the GPU."""
        parameters = self.model.network.parameter_count
        work_per_core = parameters * int(self.store.rows.sum()) / local_cores()
        is_large = parameters >= _MIN_GPU_PARAMETERS and work_per_core >= _MIN_GPU_PARAMETER_FRAMES
        wants_gpu = is_large or self.machines.device == "cuda"
        if not wants_gpu or find_device(self.machines, self.work.listener) == "cpu":
            return "cpu", self.work.task_runner
        if self.work.address:
            return "cuda", RayTasks(self.work.address, gpus=1 / _TASKS_PER_GPU)
        return "cuda", IsolatedProcesses(min(_TASKS_PER_GPU, local_cores()))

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
        network, hmms, stride, cmvn = self.model
        model_bytes = (
            network.weights.parameters.tobytes()
            + network.weights.statistics.tobytes()
            + tree_bytes(hmms.tree)
        )
        shared_inputs: tuple = (
            self.store.digest,
            stride,
            self.lexicon.optional_silence,
            cmvn.digest if cmvn else None,
            beam,
            hashlib.sha256(model_bytes).hexdigest(),
        )
        if decoys:
            shared_inputs += (digest_of(decoys.words),)
        keys = [key for key in self.store if key in wanted_keys]
        for number, job_keys in enumerate(self._divide(keys, folder), 1):
            pronounced = {key: pronounce(key) for key in job_keys}
            yield _Job(number, pronounced, digest_of(shared_inputs, pronounced))
