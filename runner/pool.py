"""The workers, as the driver sees them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from components.graph.weights import Weights
from components.training.trainer import TrainerState
from runner import averaging
from runner.events import Listener, Notice
from runner.replica import Job, Replica, ReplicaSpec, Report


class Pool(ABC):
    """Preconditioners belong to a job's slot and not to a worker, so any worker can run any job."""

    backend = ""  # the name of what the replicas compute with

    @abstractmethod
    def ready(self) -> int:
        """How many workers could start a job now."""

    @abstractmethod
    def train(self, start: Weights, jobs: Sequence[Job]) -> list[Report]:
        """Run a round. Its changes and memories wait for `accept`."""

    @abstractmethod
    def accept(self, slots: Sequence[int]) -> Weights:
        """Keep these slots' memories, and return the sum of their changes."""

    @abstractmethod
    def map(self, method: str, weights: Weights, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call a replica's `method` with `weights` and each tuple of arguments."""

    @abstractmethod
    def memory(self, slot: int) -> TrainerState | None: ...

    @abstractmethod
    def set_memory(self, slot: int, memory: TrainerState) -> None: ...


class LocalPool(Pool):
    """One replica in this process, which runs the jobs in turn."""

    def __init__(self, spec: ReplicaSpec, tell: Listener) -> None:
        self._replica = Replica(spec)
        self.backend, warnings = self._replica.describe()
        for warning in warnings:
            tell(Notice(warning, "backend"))
        self._memories: dict[int, TrainerState] = {}
        self._results: list[tuple[Report, Weights, TrainerState]] = []

    def ready(self) -> int:
        return 1

    def train(self, start: Weights, jobs: Sequence[Job]) -> list[Report]:
        self._results = [self._replica.train(start, job, self._memories.get(job.slot)) for job in jobs]
        return [report for report, _, _ in self._results]

    def accept(self, slots: Sequence[int]) -> Weights:
        results, self._results = self._results, []
        self._memories.update({slot: results[slot][2] for slot in slots})
        return averaging.total(results[slot][1] for slot in slots)

    def map(self, method: str, weights: Weights, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        return [getattr(self._replica, method)(weights, *each) for each in arguments]

    def memory(self, slot: int) -> TrainerState | None:
        return self._memories.get(slot)

    def set_memory(self, slot: int, memory: TrainerState) -> None:
        self._memories[slot] = memory
