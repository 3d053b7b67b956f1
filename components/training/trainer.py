"""The training step: the two passes, the update's stages, and now and then the costly constraints."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from components.backends.arguments import Control
from components.backends.recording import Program
from components.matrix.arrays import Array
from components.objectives.base import Objective
from components.planner.execution import Executor
from components.planner.minibatch import Minibatch
from components.steps.call import LayerCall, Mode, Preconditioning
from components.training.preconditioners import Preconditioners
from components.training.stages import STAGES, Update
from components.training.table import build_table

_STATISTICS_DECAY = 0.8
_CONSTRAINT_CHANCE = 0.25


@dataclass(frozen=True)
class StepSettings:
    """The settings that may change from one training step to the next."""

    learning_rate: float
    max_change: float = 2.0
    l2_scale: float = 1.0
    dropout: float | None = None  # the proportion; None leaves each component with its configured one
    backstitch: float = 0.0


@dataclass(frozen=True)
class TrainerState:
    """What a trainer carries from one job to the next, apart from the model."""

    steps: int
    preconditioners: np.ndarray


class Trainer:
    """Trains an executor's weights. A component is frozen if its rate factor or its entry in `rates` is 0."""

    def __init__(
        self,
        executor: Executor,
        objective: Objective,
        momentum: float = 0.0,
        natural_gradient: bool = True,
        rates: Mapping[str, float] | None = None,
    ) -> None:
        self.executor = executor
        self.objective = objective
        self.ops = executor.ops
        self.table, self.blocks = build_table(executor, objective, momentum, rates or {})
        self.trained = list(dict.fromkeys(self.blocks))
        preconditioned = self.trained if natural_gradient else []
        self.preconditioners = Preconditioners(executor, self.table, self.blocks, preconditioned)
        components = executor.network.components
        self.constraints = [
            self._record_constraint(name) for name in self.trained if components[name].is_constrained
        ]
        self.steps = 0
        self.restore(None)

    def _record_constraint(self, name: str) -> Program:
        network = self.executor.network
        arena = self.executor.arena
        arena.reset()
        with self.ops.record() as program:
            network.components[name].constrain(arena, network.parameters_of(name, self.executor.parameters))
        return program

    def step(
        self,
        batch: Minibatch,
        settings: StepSettings,
        rng: np.random.Generator,
        objective: Objective | None = None,
    ) -> None:
        """Train on one minibatch, without waiting for the device.

        An `objective` takes the place of the trainer's for this step, and must use the same outputs.
        """
        objective = objective or self.objective
        controls = {
            Control.LEARNING_RATE: settings.learning_rate,
            Control.MAX_CHANGE: settings.max_change,
            Control.DROPOUT: -1.0 if settings.dropout is None else settings.dropout,
            Control.SEED: float(rng.integers(1 << 32)),
        }
        if settings.backstitch:  # a small step the wrong way first (Wang et al., 2017)
            self._update(
                batch, objective, {**controls, Control.STEP_SCALE: -settings.backstitch}, refresh=False
            )
            self._constrain(rng)
        controls[Control.STEP_SCALE] = 1 + settings.backstitch
        controls[Control.L2_COUNT] = settings.l2_scale * batch.l2_count / (1 + settings.backstitch)
        controls[Control.STATISTICS_DECAY] = _STATISTICS_DECAY
        self._update(batch, objective, controls, refresh=True)
        if not settings.backstitch:
            self._constrain(rng)

    def _update(
        self, batch: Minibatch, objective: Objective, controls: Mapping[Control, float], refresh: bool
    ) -> None:
        """Run both passes and the update. `refresh` lets natural gradient refresh its estimates."""
        due = self.preconditioners.periods_due(self.steps) if refresh else frozenset()
        self.executor.set_controls(controls)
        learner = _Learner(self, bool(self.preconditioners.all) and self.steps == 0, due)
        self.executor.run(batch, objective, Mode.TRAIN, learner)
        self.steps += 1

    def _constrain(self, rng: np.random.Generator) -> None:
        """Take a step toward each semi-orthogonal constraint, with a chance of one in four."""
        for program, draw in zip(self.constraints, rng.random(len(self.constraints)), strict=True):
            if draw < _CONSTRAINT_CHANCE:
                program.run()

    def take_counts(self) -> tuple[dict[str, int], int, int]:
        """Return what the updates have counted since the last call, and reset the counts.

        They are the hits of max-change by component, the hits of the overall limit, and the dropped updates.
        """
        *by_block, overall, dropped = map(int, self.ops.to_host(self.table.counts))
        self.ops.upload(self.table.counts, np.zeros(len(by_block) + 2))
        hits = dict.fromkeys(self.blocks, 0)
        for name, count in zip(self.blocks, by_block, strict=True):
            hits[name] = max(hits[name], count)
        return hits, overall, dropped

    def state(self) -> TrainerState:
        """Return the step count and the preconditioners' state, for `restore`."""
        return TrainerState(self.steps, self.preconditioners.to_bytes())

    def restore(self, state: TrainerState | None) -> None:
        """Go on from `state`, with no momentum. Start afresh if it is None or fits other preconditioners."""
        if self.table.velocity is not None:
            self.ops.upload(self.table.velocity, np.zeros(self.table.velocity.shape, self.ops.dtype))
        if state and len(state.preconditioners) == self.preconditioners.byte_count:
            self.steps = state.steps
            self.preconditioners.restore(state.preconditioners)
        else:
            self.steps = 0
            self.preconditioners.reset()


@dataclass(frozen=True)
class _Learner:
    """What the executor asks of the trainer while it records a training step."""

    trainer: Trainer
    starting: bool  # whether the preconditioners are yet to see their first minibatch
    periods_due: frozenset[int]  # the update periods whose preconditioners are refreshed

    def gradient(self, component: str) -> Array | None:
        network = self.trainer.executor.network
        table = self.trainer.table
        return network.parameters_of(component, table.gradient) if component in self.trainer.trained else None

    def preconditioning(self, component: str) -> Preconditioning | None:
        return self.trainer.preconditioners.plan(component, self.starting, self.periods_due)

    def record_update(self, measured: Mapping[str, LayerCall]) -> None:
        trainer = self.trainer
        matrices = {name: trainer.preconditioners.matrices[name] for name in measured}
        due = [
            (side, call.measured_rows)
            for name, call in measured.items()
            for side in matrices[name].sides
            if side.estimation.period in self.periods_due
        ]
        update = Update(
            ops=trainer.ops,
            network=trainer.executor.network,
            table=trainer.table,
            trained=trainer.trained,
            preconditioned=list(matrices.values()),
            projections=[projection for call in measured.values() for projection in call.projections],
            due=due,
        )
        for stage in STAGES:
            stage(update)
