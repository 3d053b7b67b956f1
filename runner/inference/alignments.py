"""Aligning transcripts with a chain model itself, into a folder of lattices as Kaldi's scripts make."""

import gzip
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, groupby
from operator import itemgetter

import numpy as np
from threadpoolctl import threadpool_limits

from components.backends.reference import Backend
from components.checks.startup import open_backend
from components.decoding.alignment import AlignmentGraph, align
from components.features.online_cmvn import OnlineCmvn
from components.formats.files import transition_model_bytes
from components.hmm.expansion import Hmms
from components.hmm.tree import tree_bytes
from components.language.lexicon import Lexicon, sentence_graph
from components.network.network import Network
from runner.cluster.connection import cluster_address
from runner.cluster.cores import local_cores
from runner.cluster.placement import find_device
from runner.cluster.stage import Job, Made, digest_of, earlier_notes, map_jobs
from runner.cluster.tasks import IsolatedProcesses, RayTasks, TaskRunner, process_runner
from runner.events import Listener, Meter
from runner.inference.windows import WindowedInference
from runner.sections import WorkerSettings
from storage.codec.compressed import CompressedMatrix
from storage.ingest.utterances import UtteranceFeatures
from storage.io.folder import Folder
from storage.store.reader import Store

# For `descant train`. These lattices are in output frames, and come from a model that is still rough.
LATTICE_SETTINGS = {
    "alignment-subsampling-factor": 1,
    "left-tolerance": 2,
    "right-tolerance": 2,
    "constrained": False,
}

_WANTED_TASKS = 128
_FRAMES_A_TASK = 10_000, 200_000  # the least and the most
_TASKS_A_GPU = 4  # each has a context of its own there, and searches on a core
# Starting on a GPU takes seconds. With a smaller network, or less work for each core, the CPU wins.
_GPU_PARAMETERS, _GPU_PARAMETER_FRAMES = 1_000_000, 1e12


@cache
def _backend(device: str) -> Backend:
    """One for all of a process's tasks, since a GPU is checked as it is opened."""
    return open_backend(device, "fp32", threads=1)


@dataclass(frozen=True)
class Aligner:
    network: Network
    hmms: Hmms
    stride: int
    cmvn: OnlineCmvn | None
    store: Store
    silence: int
    beam: float
    device: str = "cpu"  # that runs the network

    def _utterance(self, key: str) -> UtteranceFeatures:
        store, features = self.store, self.store[key]
        ivectors = (
            CompressedMatrix(store.ivectors.blob(store.index(key))).decode() if store.ivectors else None
        )
        return UtteranceFeatures(
            key, self.cmvn.apply(features) if self.cmvn else features, ivectors, store.ivector_period
        )

    def __call__(self, job: Job) -> Made:
        """Its notes are each key's misfit, or None if it could not be aligned."""
        lattices, paths, misfits = [], [], {}
        with threadpool_limits(1):
            inference = WindowedInference(self.network, _backend(self.device), self.stride)
            words = graph = None
            for key, blocks in groupby(
                inference.blocks(map(self._utterance, job.given)), lambda own: own.key
            ):
                if job.given[key] != words:  # an utterance's copies at other speeds come together
                    words = job.given[key]
                    graph = AlignmentGraph.of(sentence_graph(words, self.silence), self.hmms)
                assert graph
                found = align(graph, np.concatenate([own.rows for own in blocks]), self.beam)
                misfits[key] = found.misfit if found else None
                if found:
                    lattices.append(f"{key} \n{found.lattice}\n")
                    paths.append(f"{key} {' '.join(map(str, found.ids.tolist()))}\n")
        files = {f"lat.{job.number}.gz": lattices, f"ali.{job.number}.gz": paths}
        return Made(
            {name: gzip.compress("".join(own).encode(), 1, mtime=0) for name, own in files.items()}, misfits
        )


def place_aligner(
    aligner: Aligner, machines: WorkerSettings, listener: Listener
) -> tuple[Aligner, TaskRunner]:
    """The aligner with its device, and what is to run its tasks. `--device cuda` insists on the GPU."""
    address = cluster_address(machines.address)
    parameters = aligner.network.parameter_count
    work = parameters * int(aligner.store.rows.sum()) / local_cores()
    is_worthwhile = machines.device == "cuda" or (
        parameters >= _GPU_PARAMETERS and work >= _GPU_PARAMETER_FRAMES
    )
    if not is_worthwhile or find_device(machines, listener) == "cpu":
        return aligner, process_runner(address)
    on_gpu = replace(aligner, device="cuda")
    if address:
        return on_gpu, RayTasks(address, gpus=1 / _TASKS_A_GPU)
    return on_gpu, IsolatedProcesses(min(_TASKS_A_GPU, local_cores()))


def _shares(store: Store, keys: list[str], folder: Folder) -> list[list[str]]:
    """The keys of each task. Those of a finished folder stay, since its lattices may have been trained on."""
    earlier = [list(notes) for notes in earlier_notes(folder, first=1)]
    if list(chain.from_iterable(earlier)) == keys:
        return earlier
    rows = store.rows[[store.index(key) for key in keys]]
    size = int(np.clip(rows.sum() / _WANTED_TASKS, *_FRAMES_A_TASK))
    tasks = ((np.cumsum(rows, dtype=np.int64) - rows) // size).tolist()
    return [[key for _, key in pairs] for _, pairs in groupby(zip(tasks, keys, strict=True), itemgetter(0))]


def _jobs(
    aligner: Aligner, transcripts: Mapping[str, Sequence[str]], lexicon: Lexicon, folder: Folder
) -> Iterator[Job]:
    store, weights = aligner.store, aligner.network.weights
    model = hashlib.sha256(
        weights.parameters.tobytes() + weights.statistics.tobytes() + tree_bytes(aligner.hmms.tree)
    )
    cmvn = aligner.cmvn and aligner.cmvn.digest
    salt = store.digest, aligner.stride, aligner.silence, cmvn, aligner.beam, model.hexdigest()
    keys = [key for key in store if key in transcripts]
    for number, share in enumerate(_shares(store, keys, folder), 1):
        utterances = {key: [lexicon.words[word] for word in transcripts[key]] for key in share}
        yield Job(number, digest_of(salt, utterances), utterances)


def make_lattices(
    aligner: Aligner,
    transcripts: Mapping[str, Sequence[str]],
    lexicon: Lexicon,
    folder: Folder,
    runner: TaskRunner,
    meter: Meter,
) -> dict[str, Sequence[float] | None]:
    """And alignments. Times are in output frames.

    Returns each key's misfit, or None if it has more phones than its audio can hold.
    """
    misfits, jobs = dict[str, Sequence[float] | None](), 0
    with map_jobs(runner, aligner, _jobs(aligner, transcripts, lexicon, folder), folder) as results:
        for _, own in results:
            jobs += 1
            misfits |= own
            meter(len(misfits))
    folder.write("num_jobs", f"{jobs}\n".encode())
    folder.write("final.mdl", transition_model_bytes(aligner.hmms.model))
    return misfits
