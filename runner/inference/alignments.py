"""Aligning transcripts with a chain model itself, into a folder of lattices as Kaldi's scripts make."""

import gzip
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from components.checks.startup import open_backend
from components.features.online_cmvn import OnlineCmvn
from components.formats.files import transition_model_bytes
from components.graph.network import Network
from components.hmm.alignment import align
from components.hmm.expansion import Hmms
from components.hmm.lexicon import Lexicon, Pronunciation, sentence_graph
from components.hmm.tree import tree_bytes
from runner.cluster.tasks import TaskRunner, map_tasks
from runner.events import Meter
from runner.inference.windows import WindowedInference
from storage.codec.compressed import CompressedMatrix
from storage.errors import DamageError
from storage.ingest.utterances import Utterance
from storage.io.folder import Folder
from storage.io.json_files import read_json, write_json
from storage.store.reader import Store

_FRAMES_A_TASK = 200_000
_BEAM = 6.0


class _Task(NamedTuple):
    job: int
    utterances: dict[str, list[list[Pronunciation]]]
    made_from: str


@dataclass(frozen=True)
class Aligner:
    network: Network
    hmms: Hmms
    stride: int
    cmvn: OnlineCmvn | None
    store: Store
    silence: int

    def _utterance(self, key: str) -> Utterance:
        store, features = self.store, self.store[key]
        ivectors = (
            CompressedMatrix(store.ivectors.blob(store.index(key))).decode() if store.ivectors else None
        )
        return Utterance(
            key, self.cmvn.apply(features) if self.cmvn else features, ivectors, store.ivector_period
        )

    def __call__(self, task: _Task) -> tuple[bytes, list[str]]:
        """A job's file, and the keys that could not be aligned."""
        entries, failed = [], []
        with threadpool_limits(1):
            inference = WindowedInference(self.network, open_backend("cpu", "fp32", threads=1), self.stride)
            for key, blocks in groupby(
                inference.blocks(map(self._utterance, task.utterances)), lambda block: block.key
            ):
                graph, scores = (
                    sentence_graph(task.utterances[key], self.silence),
                    np.concatenate([own.rows for own in blocks]),
                )
                if lattice := align(graph, self.hmms, scores, _BEAM):
                    entries.append(f"{key} \n{lattice}\n")
                else:
                    failed.append(key)
        return gzip.compress("".join(entries).encode(), 1, mtime=0), failed


def _tasks(aligner: Aligner, transcripts: Mapping[str, Sequence[str]], lexicon: Lexicon) -> Iterator[_Task]:
    store, weights = aligner.store, aligner.network.weights
    salt = repr(
        (store.digest, aligner.stride, aligner.silence, aligner.cmvn and aligner.cmvn.digest, _BEAM)
    ).encode()
    digest = hashlib.sha256(
        salt + weights.parameters.tobytes() + weights.statistics.tobytes() + tree_bytes(aligner.hmms.tree)
    )
    starts = np.cumsum(store.rows, dtype=np.int64) - store.rows
    shares = groupby(zip((starts // _FRAMES_A_TASK).tolist(), store, strict=True), lambda pair: pair[0])
    for job, (_, pairs) in enumerate(shares, 1):
        utterances = {key: [lexicon.words[word] for word in transcripts[key]] for _, key in pairs}
        yield _Task(job, utterances, hashlib.sha256(digest.digest() + ascii(utterances).encode()).hexdigest())


def make_lattices(
    aligner: Aligner,
    transcripts: Mapping[str, Sequence[str]],
    lexicon: Lexicon,
    folder: Folder,
    runner: TaskRunner,
    meter: Meter,
) -> list[str]:
    """Returns the keys that have more phones than their audio can hold. Times are in output frames."""

    def finished(task: _Task) -> list[str] | None:
        with suppress(FileNotFoundError, DamageError):
            receipt, data = read_json(folder, f"receipts/{task.job}.json"), folder.read(f"lat.{task.job}.gz")
            if receipt.get("stamp") == [task.made_from, hashlib.sha256(data).hexdigest()]:
                return receipt["failed"]
        return None

    def keep(task: _Task, made: tuple[bytes, list[str]]) -> list[str]:
        folder.write(f"lat.{task.job}.gz", made[0])
        stamp = [task.made_from, hashlib.sha256(made[0]).hexdigest()]
        write_json(folder, f"receipts/{task.job}.json", {"stamp": stamp, "failed": made[1]})
        return made[1]

    failed, done = [], 0
    with map_tasks(runner, aligner, _tasks(aligner, transcripts, lexicon), finished, keep) as results:
        for task, own in results:
            failed += own
            meter(done := done + len(task.utterances))
    folder.write("num_jobs", f"{task.job}\n".encode())
    folder.write("final.mdl", transition_model_bytes(aligner.hmms.model))
    return failed
