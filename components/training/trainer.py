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
    learning_rate: float
    max_change: float = 2.0
    l2_scale: float = 1.0
    dropout: float | None = None  # None leaves each component its own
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
        self.executor, self.objective, self.ops = executor, objective, executor.ops
        self.table, self.blocks = build_table(executor, objective, momentum, rates or {})
        self.trained = list(dict.fromkeys(self.blocks))
        preconditioned = self.trained if natural_gradient else []
        self.preconditioners = Preconditioners(executor, self.table, self.blocks, preconditioned)
        components = executor.network.components
        self.constraints = [self._record_constraint(n) for n in self.trained if components[n].is_constrained]
        self.steps = 0
        self.restore(None)

    def _record_constraint(self, name: str) -> Program:
        network, arena = self.executor.network, self.executor.arena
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
        """One update. Nothing in it waits for the device. Another `objective` must use the same outputs."""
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
        due = self.preconditioners.periods_due(self.steps) if refresh else frozenset()
        self.executor.set_controls(controls)
        learner = _Learner(self, bool(self.preconditioners.all) and self.steps == 0, due)
        self.executor.run(batch, objective, Mode.TRAIN, learner)
        self.steps += 1

    def _constrain(self, rng: np.random.Generator) -> None:
        for program, draw in zip(self.constraints, rng.random(len(self.constraints)), strict=True):
            if draw < _CONSTRAINT_CHANCE:
                program.run()

    def take_counts(self) -> tuple[dict[str, int], int, int]:
        """Since the last call: max-change hits by component, hits of the overall limit, dropped updates."""
        *by_block, overall, dropped = map(int, self.ops.to_host(self.table.counts))
        self.ops.upload(self.table.counts, np.zeros(len(by_block) + 2))
        hits = dict.fromkeys(self.blocks, 0)
        for name, count in zip(self.blocks, by_block, strict=True):
            hits[name] = max(hits[name], count)
        return hits, overall, dropped

    def state(self) -> TrainerState:
        return TrainerState(self.steps, self.preconditioners.to_bytes())

    def restore(self, state: TrainerState | None) -> None:
        """Go on from `state`, or start afresh with None or with the state of other preconditioners."""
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
    trainer: Trainer
    starting: bool
    periods_due: frozenset[int]  # the update periods whose preconditioners are refreshed

    def gradient(self, component: str) -> Array | None:
        network, table = self.trainer.executor.network, self.trainer.table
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
        network, projections = trainer.executor.network, [p for c in measured.values() for p in c.projections]
        update = Update(
            trainer.ops, network, trainer.table, trainer.trained, list(matrices.values()), projections, due
        )
        for stage in STAGES:
            stage(update)
