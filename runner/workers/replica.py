"""One copy of the model on one device. It knows nothing of Ray."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from threadpoolctl import threadpool_limits

from components.backends.algebra import notices_unlogged
from components.backends.reference import Backend
from components.checks.startup import open_backend
from components.network.network import Network
from components.network.weights import Weights
from components.objectives.outputs import KeepOutput, KeptOutput
from components.planner.execution import Executor
from components.planner.minibatch import Minibatch
from components.steps.call import Mode
from components.training.rehearsal import Rehearsal, Rehearser
from components.training.trainer import StepSettings, Trainer, TrainerState
from runner.data.dataset import Dataset, ahead
from runner.data.sampling import Draw
from runner.events import Notice

Totals = dict[str, float]
_COMPILING = "compiling the kernels, which takes about half a minute and is done once on each machine"


@dataclass(frozen=True)
class ReplicaSpec:
    """All that a process needs to make a replica."""

    network: Network
    datasets: Mapping[str, Dataset]  # "train"; "probe", the same data cut for scoring; and perhaps "valid"
    device: str = "cpu"
    precision: str = "tf32"
    threads: int = 1
    momentum: float = 0.0
    natural_gradient: bool = True
    rates: Mapping[str, float] = field(default_factory=dict)
    backstitch_interval: int = 1
    rehearsal: Rehearsal | None = None


@dataclass(frozen=True)
class Job:
    """One worker's part of a round. Its data and its randomness follow from the seed and `minibatches`."""

    round: int
    slot: int
    minibatches: range
    step: StepSettings
    halved: bool = False  # split each minibatch in two


@dataclass(frozen=True)
class Report:
    """What a job measured, for the driver's checks and metrics."""

    totals: Totals
    steps: int
    dropped: int  # updates that were not finite
    squared_change: float  # of the parameters; not finite if anything in the model is not
    max_change_hits: dict[str, int]
    overall_hits: int
    data_seconds: float
    step_seconds: float
    notices: Sequence[Notice] = ()


class Replica:
    """A copy of the model with its backend and data, which trains and scores on request."""

    def __init__(self, spec: ReplicaSpec) -> None:
        self.spec = spec
        self.network = spec.network
        threadpool_limits(spec.threads)
        with notices_unlogged():
            self.ops = open_backend(spec.device, spec.precision, spec.network, spec.threads)
        self._pending_notices = [Notice(_COMPILING)] if self.ops.is_cold else []
        self.objective = spec.datasets["train"].chunks.objective()
        self._context = self.network.context(self.objective.outputs)
        self._keep_output = KeepOutput()
        with self.ops.active():
            self.executor = Executor(self.network, self.ops)
            self.trainer = Trainer(
                self.executor, self.objective, spec.momentum, spec.natural_gradient, spec.rates
            )
            self._stepper = Rehearser(spec.rehearsal, self.trainer) if spec.rehearsal else self.trainer
        # A rehearsal changes features on the host.
        self._batch_backend = Backend() if spec.rehearsal else self.ops
        for dataset in spec.datasets.values():  # fails here if this machine cannot see the data
            self._minibatch(dataset, dataset.sampler.draws(range(1))[0])

    def describe(self) -> tuple[str, list[Notice]]:
        """The backend's name, and the notices that have not been reported yet."""
        return self.ops.name, self._take_notices()

    def _take_notices(self) -> list[Notice]:
        notices = [*self._pending_notices, *(Notice(text, "backend") for text in self.ops.notices)]
        self._pending_notices.clear()
        self.ops.notices.clear()
        return notices

    def _minibatch(self, dataset: Dataset, draw: Draw) -> Minibatch:
        return dataset.minibatch(self._batch_backend, draw, self._context, "ivector" in self.network.inputs)

    def _minibatches(self, name: str, draws: Iterable[Draw]) -> Iterator[Minibatch]:
        return ahead(lambda draw: self._minibatch(self.spec.datasets[name], draw), draws)

    def train(
        self, start: Weights, job: Job, trainer_state: TrainerState | None
    ) -> tuple[Report, Weights, TrainerState]:
        """Run a job from the weights `start`. Returns its report, its change and the trainer's new state.

        It gives the change and not the new weights, so that what is frozen stays exact through averaging.
        """
        dataset = self.spec.datasets["train"]
        began = time.perf_counter()
        draws = dataset.sampler.draws(job.minibatches)
        if job.halved:
            draws = [half for draw in draws for half in draw.halves()]
        rng = np.random.default_rng([dataset.seed, job.minibatches.start])
        plain_step = replace(job.step, backstitch=0.0)
        waited = time.perf_counter() - began
        with self.ops.active():
            self.executor.set_weights(Weights(start.parameters, self._without_activity(start.statistics)))
            self.trainer.restore(trainer_state)
            began = time.perf_counter()
            asked = began
            for draw, batch in zip(draws, self._minibatches("train", draws), strict=True):
                waited += time.perf_counter() - asked
                is_backstitched = draw.number % self.spec.backstitch_interval == 0
                self._stepper.step(batch, job.step if is_backstitched else plain_step, rng)
                asked = time.perf_counter()
            totals = self.executor.take_totals(self.objective)
            busy = time.perf_counter() - began - waited
            hits, overall, dropped = self.trainer.take_counts()
            change = self.executor.weights().add(start, -1.0)
            trainer_state = self.trainer.state()
        squared = change.dot(change) if np.isfinite(change.statistics).all() else np.nan
        report = Report(
            totals=totals,
            steps=len(draws),
            dropped=dropped,
            squared_change=squared,
            max_change_hits=hits,
            overall_hits=overall,
            data_seconds=waited,
            step_seconds=busy,
            notices=self._take_notices(),
        )
        return report, change, trainer_state

    def _without_activity(self, statistics: np.ndarray) -> np.ndarray:
        """A copy with the statistics that last one job zeroed, so self-repair judges by this job."""
        statistics = statistics.copy()
        for name, component in self.network.components.items():
            if component.statistics_last_one_job:
                self.network.statistics_of(name, statistics)[:] = 0
        return statistics

    def _scoring_batches(self, name: str, numbers: range) -> Iterator[Minibatch]:
        return self._minibatches(name, self.spec.datasets[name].sampler.draws(numbers))

    def score(self, weights: Weights, name: str, numbers: range, mode: Mode) -> tuple[Totals, np.ndarray]:
        """Run these minibatches of the dataset `name` forward.

        Returns the objective's sums, and the model's statistics afterwards, which Mode.CALIBRATE adds to.
        """
        with self.ops.active():
            self.executor.set_weights(weights)
            self.executor.set_controls({})
            for batch in self._scoring_batches(name, numbers):
                self.executor.run(batch, self.objective, mode)
            return self.executor.take_totals(self.objective), self.ops.to_host(self.executor.statistics)

    def posterior_sums(self, weights: Weights, name: str, numbers: range) -> np.ndarray:
        """The weighted sum of each pdf's posterior over these minibatches of the dataset `name`."""
        sums = np.zeros(self.network.dims["output"])
        with self.ops.active():
            self.executor.set_weights(weights)
            for batch in self._scoring_batches(name, numbers):
                kept = self.executor.run(batch, self._keep_output)
                assert isinstance(kept, KeptOutput)
                sums += np.einsum("tb,tbp->p", batch.supervision.weights.sum(axis=2), np.exp(kept.fetch()))
        return sums
