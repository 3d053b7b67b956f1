"""The training step: gradient, natural gradient, L2, momentum, max-change and the orthonormal constraint."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from components.backends.arguments import Array, Control, UpdateTable
from components.backends.recording import Program
from components.graph.execute import Executor, Minibatch
from components.graph.product import Spliced, Survey
from components.graph.site import Mode, RowSurvey
from components.layers.affine import Product
from components.natural_gradient import Preconditioner, Sandwich
from components.objectives.base import Objective
from storage.errors import InputError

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
class Memory:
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
        self.table, self.blocks = self._build_table(momentum, rates or {})
        components = executor.network.components
        products = {name: c for name in self.blocks if isinstance(c := components[name], Product)}
        self.sandwiches = self._build_sandwiches(products) if natural_gradient else {}
        self._sides = [side for sandwich in self.sandwiches.values() for side in sandwich.sides]
        self.row_sides = {
            name: [Preconditioner(self.ops, each) for each in components[name].row_estimations()]
            for name in (self.blocks if natural_gradient else ())
        }
        self._sides += [side for sides in self.row_sides.values() for side in sides]
        self._constraints = [self._record_constraint(n, c) for n, c in products.items() if c.orthonormal]
        self._by_period = {side.estimation.period: side.estimation for side in self._sides}
        self.steps = 0
        self.restore(None)

    def _build_table(self, momentum: float, rates: Mapping[str, float]) -> tuple[UpdateTable, list[str]]:
        network, ops = self.executor.network, self.ops
        reached = network.wanted(dict.fromkeys(self.objective.outputs, np.arange(network.modulus)))
        uses = Counter(network.nodes[name].component for name in reached)
        names, bounds, rules = [], [], []
        for name, component in network.components.items():
            start = network.parameter_span(name).start
            for rule in component.update_rules() if uses[name] else ():
                if factor := rule.rate_factor * rates.get(name, 1.0):
                    if uses[name] > 1:
                        raise InputError(
                            f"component {name} is shared by several nodes, so it cannot be trained"
                        )
                    names.append(name)
                    bounds.append((start, start + rule.size))
                    own = momentum if rule.momentum is None else rule.momentum
                    rules.append((factor, rule.l2, rule.max_change, own))
                start += rule.size
        if not names:
            raise InputError("the network has nothing to train: every component is fixed or frozen")
        shape = self.executor.parameters.shape
        table = UpdateTable(
            self.executor.parameters,
            ops.zeros(shape),
            ops.zeros(shape) if any(rule[3] for rule in rules) else None,
            ops.to_device(np.array(bounds, np.int64)),
            ops.to_device(np.array(rules, np.float64)),
            ops.to_device(np.ones(len(names))),
            self.executor.controls,
            ops.zeros((len(names) + 2,), np.float64),
        )
        return table, names

    def _build_sandwiches(self, products: Mapping[str, Product]) -> dict[str, Sandwich]:
        chosen = {name: pair for name, product in products.items() if (pair := product.estimations())}
        sizes = [
            max(products[name].parameters.shape) * min(e.rank, e.dim) for name in chosen for e in chosen[name]
        ]
        scratch = self.ops.empty((max(sizes, default=1),))
        sandwiches = {}
        for name, pair in chosen.items():
            inputs, outputs = (Preconditioner(self.ops, side) if side.dim > 1 else None for side in pair)
            block = self.blocks.index(name)
            gain = self.table.gains[block : block + 1]
            gradient = self.executor.network.parameters_of(name, self.table.gradient)[:, : pair[0].dim]
            sandwiches[name] = Sandwich(gradient, inputs, outputs, gain, scratch)
        return sandwiches

    def _record_constraint(self, name: str, product: Product) -> Program:
        ops, arena = self.ops, self.executor.arena
        matrix = self.executor.network.parameters_of(name, self.executor.parameters)[:, : product.columns]
        arena.reset()
        with ops.record() as program:
            before, gram = (
                arena.take(matrix.shape, ops.dtype),
                arena.take((min(matrix.shape),) * 2, ops.dtype),
            )
            wide = len(matrix) <= product.columns
            ops.scaled_copy(before, matrix)
            ops.gemm(gram, *((before, before.T) if wide else (before.T, before)), precise=True)
            ops.orthonormal_step(gram, product.orthonormal)
            ops.gemm(matrix, *((gram, before) if wide else (before, gram)), beta=1.0, precise=True)
        return program

    def gradient(self, component: str) -> Array | None:
        trained = component in self.blocks
        return self.executor.network.parameters_of(component, self.table.gradient) if trained else None

    def step(self, batch: Minibatch, settings: StepSettings, rng: np.random.Generator) -> None:
        """One update. Nothing in it waits for the device."""
        controls = {
            Control.LEARNING_RATE: settings.learning_rate,
            Control.MAX_CHANGE: settings.max_change,
            Control.DROPOUT: -1.0 if settings.dropout is None else settings.dropout,
            Control.SEED: float(rng.integers(1 << 32)),
        }
        if settings.backstitch:  # a small step the wrong way first (Wang et al., 2017)
            self._update(batch, {**controls, Control.STEP_SCALE: -settings.backstitch}, refresh=False)
            self._constrain(rng)
        controls[Control.STEP_SCALE] = 1 + settings.backstitch
        controls[Control.L2_COUNT] = settings.l2_scale * batch.l2_count / (1 + settings.backstitch)
        controls[Control.STATISTICS_DECAY] = _STATISTICS_DECAY
        self._update(batch, controls, refresh=True)
        if not settings.backstitch:
            self._constrain(rng)

    def _update(self, batch: Minibatch, controls: Mapping[Control, float], refresh: bool) -> None:
        due = frozenset(period for period, e in self._by_period.items() if refresh and e.is_due(self.steps))
        self.executor.set_controls(controls)
        learner = _Learner(self, bool(self._sides) and self.steps == 0, due)
        self.executor.run(batch, self.objective, Mode.TRAIN, learner)
        self.steps += 1

    def _constrain(self, rng: np.random.Generator) -> None:
        for program, draw in zip(self._constraints, rng.random(len(self._constraints)), strict=True):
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

    def memory(self) -> Memory:
        arrays = [self.ops.to_host(array).reshape(-1).view(np.uint8) for array in self._remembered()]
        return Memory(self.steps, np.concatenate([np.zeros(0, np.uint8), *arrays]))

    def restore(self, memory: Memory | None) -> None:
        """Go on from `memory`, or start afresh with None or with the memory of other preconditioners."""
        if self.table.velocity is not None:
            self.ops.upload(self.table.velocity, np.zeros(self.table.velocity.shape, self.ops.dtype))
        arrays = self._remembered()
        if memory is None or len(memory.preconditioners) != sum(array.nbytes for array in arrays):
            self.steps = 0
            for side in self._sides:
                for array, initial in zip(side.state, side.initial_state(), strict=True):
                    self.ops.upload(array, initial)
            return
        self.steps, start = memory.steps, 0
        for array in arrays:
            saved = memory.preconditioners[start : start + array.nbytes]
            self.ops.upload(array, saved.view(array.dtype).reshape(array.shape))
            start += array.nbytes

    def _remembered(self) -> list[Array]:
        return [array for side in self._sides for array in side.state]


@dataclass(frozen=True)
class _Learner:
    trainer: Trainer
    starting: bool
    due: frozenset[int]  # the update periods whose preconditioners are refreshed

    def gradient(self, component: str) -> Array | None:
        return self.trainer.gradient(component)

    def survey(self, component: str, spliced: Spliced) -> Survey | None:
        sandwich = self.trainer.sandwiches.get(component)
        if not sandwich or not sandwich.sides:
            return None
        refreshing = sandwich.sides[0].estimation.period in self.due
        return Survey(sandwich.inputs, sandwich.outputs, spliced, self.starting, refreshing)

    def row_survey(self, component: str) -> RowSurvey | None:
        sides = self.trainer.row_sides.get(component)
        return RowSurvey(sides, self.starting, sides[0].estimation.period in self.due) if sides else None

    def record_update(self, surveys: Mapping[str, Survey]) -> None:
        trainer, ops = self.trainer, self.trainer.ops
        ops.precondition([trainer.sandwiches[name] for name in surveys])
        network, table = trainer.executor.network, trainer.table
        for name in dict.fromkeys(trainer.blocks):
            network.components[name].before_update(ops, network.parameters_of(name, table.gradient))
        ops.update(table)
        for name in dict.fromkeys(trainer.blocks):
            network.components[name].after_update(ops, network.parameters_of(name, table.parameters))
        due = {name: survey for name, survey in surveys.items() if survey.refreshing}
        if due:
            ops.refresh([(side, due[name].rows) for name in due for side in trainer.sandwiches[name].sides])
