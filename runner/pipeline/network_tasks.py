"""What every task that aligns needs: a model's scores for stored features, on the device that suits them."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from components.backends.reference import Backend
from components.checks.startup import open_backend
from components.features.online_cmvn import OnlineCmvn
from components.hmm.hmms import Hmms
from components.hmm.tree import tree_bytes
from components.network.network import Network
from runner.cluster.cores import local_cores
from runner.cluster.digests import digest_of
from runner.cluster.placement import find_device
from runner.cluster.tasks import IsolatedProcesses, RayTasks, TaskRunner
from runner.inference.windows import WindowedInference
from runner.pipeline.workspace import Workspace
from runner.recognition.base_model import BaseModel
from runner.sections import WorkerSettings
from storage.codec.compressed import CompressedMatrix
from storage.ingest.utterances import UtteranceFeatures
from storage.store.reader import Store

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

    @classmethod
    def of(cls, base: BaseModel) -> "AlignmentModel":
        return cls(base.model.network, base.hmms, base.folder.stride_of(base.model), base.folder.online_cmvn)

    def weights_digest(self) -> str:
        weights = self.network.weights
        data = weights.parameters.tobytes() + weights.statistics.tobytes() + tree_bytes(self.hmms.tree)
        return hashlib.sha256(data).hexdigest()

    def digest(self) -> str:
        return digest_of(self.weights_digest(), self.stride, self.cmvn.digest if self.cmvn else None)


@cache
def _backend(device: str) -> Backend:
    """Open one backend for all of a process's tasks, since a GPU is checked as it is opened."""
    return open_backend(device, "fp32", threads=1)


@dataclass(frozen=True)
class NetworkTask:
    model: AlignmentModel
    store: Store
    device: str  # that runs the network

    def _features(self, key: str) -> UtteranceFeatures:
        store = self.store
        features = self.model.cmvn.apply(store[key]) if self.model.cmvn else store[key]
        ivectors = (
            CompressedMatrix(store.ivectors.blob(store.index(key))).decode() if store.ivectors else None
        )
        return UtteranceFeatures(key, features, ivectors, store.ivector_period)

    def scores(self, keys: Iterable[str]) -> Iterator[tuple[str, np.ndarray]]:
        inference = WindowedInference(self.model.network, _backend(self.device), self.model.stride)
        for key, blocks in groupby(inference.blocks(map(self._features, keys)), attrgetter("key")):
            yield key, np.concatenate([block.rows for block in blocks])


def choose_device(
    model: AlignmentModel, store: Store, machines: WorkerSettings, work: Workspace
) -> tuple[str, TaskRunner]:
    """Return the device for the network, and what runs the tasks. `--device cuda` insists on the GPU."""
    parameters = model.network.parameter_count
    work_per_core = parameters * int(store.rows.sum()) / local_cores()
    is_large = parameters >= _MIN_GPU_PARAMETERS and work_per_core >= _MIN_GPU_PARAMETER_FRAMES
    wants_gpu = is_large or machines.device == "cuda"
    if not wants_gpu or find_device(machines, work.listener) == "cpu":
        return "cpu", work.task_runner
    if work.address:
        return "cuda", RayTasks(work.address, gpus=1 / _TASKS_PER_GPU)
    return "cuda", IsolatedProcesses(min(_TASKS_PER_GPU, local_cores()))
