"""Aligning transcripts with a chain model itself, into a folder of lattices as Kaldi's scripts make."""

import gzip
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from threadpoolctl import threadpool_limits

from components.checks.startup import open_backend
from components.features.online_cmvn import OnlineCmvn
from components.formats.files import transition_model_bytes
from components.graph.network import Network
from components.hmm.alignment import align
from components.hmm.expansion import Hmms
from components.hmm.lexicon import Lexicon, sentence_graph
from components.hmm.tree import tree_bytes
from runner.cluster.tasks import TaskRunner
from runner.events import Meter
from runner.inference.windows import WindowedInference
from runner.jobs.receipts import Job, Made, digest_of, map_jobs
from storage.codec.compressed import CompressedMatrix
from storage.ingest.utterances import Utterance
from storage.io.folder import Folder
from storage.store.reader import Store

# For `descant train`. These lattices are in output frames, and come from a model that is still rough.
LATTICE_SETTINGS = {
    "alignment-subsampling-factor": 1,
    "left-tolerance": 2,
    "right-tolerance": 2,
    "constrained": False,
}

_FRAMES_A_TASK = 200_000


@dataclass(frozen=True)
class Aligner:
    network: Network
    hmms: Hmms
    stride: int
    cmvn: OnlineCmvn | None
    store: Store
    silence: int
    beam: float

    def _utterance(self, key: str) -> Utterance:
        store, features = self.store, self.store[key]
        ivectors = (
            CompressedMatrix(store.ivectors.blob(store.index(key))).decode() if store.ivectors else None
        )
        return Utterance(
            key, self.cmvn.apply(features) if self.cmvn else features, ivectors, store.ivector_period
        )

    def __call__(self, job: Job) -> Made:
        """Its notes are each key's misfit, or None if it could not be aligned."""
        lattices, paths, misfits = [], [], {}
        with threadpool_limits(1):
            inference = WindowedInference(self.network, open_backend("cpu", "fp32", threads=1), self.stride)
            for key, blocks in groupby(
                inference.blocks(map(self._utterance, job.given)), lambda own: own.key
            ):
                graph = sentence_graph(job.given[key], self.silence)
                found = align(graph, self.hmms, np.concatenate([own.rows for own in blocks]), self.beam)
                misfits[key] = found.misfit if found else None
                if found:
                    lattices.append(f"{key} \n{found.lattice}\n")
                    paths.append(f"{key} {' '.join(map(str, found.ids.tolist()))}\n")
        files = {f"lat.{job.number}.gz": lattices, f"ali.{job.number}.gz": paths}
        return Made(
            {name: gzip.compress("".join(own).encode(), 1, mtime=0) for name, own in files.items()}, misfits
        )


def _jobs(aligner: Aligner, transcripts: Mapping[str, Sequence[str]], lexicon: Lexicon) -> Iterator[Job]:
    store, weights = aligner.store, aligner.network.weights
    model = hashlib.sha256(
        weights.parameters.tobytes() + weights.statistics.tobytes() + tree_bytes(aligner.hmms.tree)
    )
    cmvn = aligner.cmvn and aligner.cmvn.digest
    salt = store.digest, aligner.stride, aligner.silence, cmvn, aligner.beam, model.hexdigest()
    keys = [key for key in store if key in transcripts]
    rows = store.rows[[store.index(key) for key in keys]]
    shares = zip(((np.cumsum(rows, dtype=np.int64) - rows) // _FRAMES_A_TASK).tolist(), keys, strict=True)
    for number, (_, pairs) in enumerate(groupby(shares, lambda pair: pair[0]), 1):
        utterances = {key: [lexicon.words[word] for word in transcripts[key]] for _, key in pairs}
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
    with map_jobs(runner, aligner, _jobs(aligner, transcripts, lexicon), folder) as results:
        for _, own in results:
            jobs += 1
            misfits |= own
            meter(len(misfits))
    folder.write("num_jobs", f"{jobs}\n".encode())
    folder.write("final.mdl", transition_model_bytes(aligner.hmms.model))
    return misfits
