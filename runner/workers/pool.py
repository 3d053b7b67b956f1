"""The workers, as the driver sees them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from components.network.weights import Weights
from components.training.trainer import TrainerState
from runner.events import Listener
from runner.workers import averaging
from runner.workers.replica import Job, Replica, Report


class ReplicaPool(ABC):
    """The workers of a run, each with a replica of the model.

    Preconditioners belong to a job's slot and not to a worker, so any worker can run any job.
    """

    backend = ""  # the name of what the replicas compute with

    @abstractmethod
    def ready(self) -> int:
        """How many workers could start a job now."""

    @abstractmethod
    def train(self, start: Weights, jobs: Sequence[Job]) -> list[Report]:
        """Run a round. Its changes and trainer states wait for `accept`."""

    @abstractmethod
    def accept(self, slots: Sequence[int]) -> Weights:
        """Keep these slots' trainer states, and return the sum of their changes."""

    @abstractmethod
    def map(
        self, function: Callable[..., Any], weights: Weights, arguments: Sequence[tuple[Any, ...]]
    ) -> list[Any]:
        """Call `function` with a replica, `weights` and each tuple of arguments."""

    @abstractmethod
    def trainer_state(self, slot: int) -> TrainerState | None:
        """The slot's last accepted trainer state, or None if it has none or it was lost."""

    @abstractmethod
    def set_trainer_state(self, slot: int, trainer_state: TrainerState) -> None:
        """Give a slot its trainer state, as from a checkpoint."""


class LocalPool(ReplicaPool):
    """One replica in this process, which runs the jobs in turn."""

    def __init__(self, replica: Replica, listener: Listener) -> None:
        self._replica = replica
        self.backend, notices = self._replica.describe()
        for notice in notices:
            listener(notice)
        self._trainer_states: dict[int, TrainerState] = {}
        self._results: list[tuple[Report, Weights, TrainerState]] = []

    def ready(self) -> int:
        return 1

    def train(self, start: Weights, jobs: Sequence[Job]) -> list[Report]:
        self._results = self.map(
            type(self._replica).train, start, [(job, self.trainer_state(job.slot)) for job in jobs]
        )
        return [report for report, _, _ in self._results]

    def accept(self, slots: Sequence[int]) -> Weights:
        results = self._results
        self._results = []
        self._trainer_states.update({slot: results[slot][2] for slot in slots})
        return averaging.total(results[slot][1] for slot in slots)

    def map(
        self, function: Callable[..., Any], weights: Weights, arguments: Sequence[tuple[Any, ...]]
    ) -> list[Any]:
        return [function(self._replica, weights, *call_arguments) for call_arguments in arguments]

    def trainer_state(self, slot: int) -> TrainerState | None:
        return self._trainer_states.get(slot)

    def set_trainer_state(self, slot: int, trainer_state: TrainerState) -> None:
        self._trainer_states[slot] = trainer_state
