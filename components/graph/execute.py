"""A network on a device: it plans each shape of minibatch once, and then replays the plan."""

import bisect
import gc
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from components.backends.arguments import Array, Control
from components.backends.recording import Program
from components.backends.reference import Backend
from components.graph.arena import Arena
from components.graph.lowering import Lowering
from components.graph.network import Network
from components.graph.product import Multiply, Spliced, Survey
from components.graph.site import Mode, RowSurvey, Site
from components.graph.timing import Timing, plan_times
from components.graph.value import Value
from components.objectives.base import Head, Objective, Scorer
from components.parameters import Weights
from storage.errors import InputError

MAX_PLANS = 64
_USABLE_MEMORY = 0.9  # the other programs of a job need some too


@dataclass(frozen=True)
class Minibatch:
    """`size` chunks, each with outputs at the times 0, stride, ..., (frames - 1) * stride.

    inputs["input"] spans `input_span`, as a (time, batch, dim) host array or as `Backend.stage_chunks`
    left it. Any other input is a host array of that length too, or of length 1 to hold for all times.
    """

    size: int
    frames: int
    stride: int
    inputs: Mapping[str, Any]
    supervision: Any = None
    l2_count: float = 0.0  # the N that L2 is multiplied by

    @property
    def constant_inputs(self) -> tuple[str, ...]:
        return tuple(name for name, data in self.inputs.items() if name != "input" and len(data) == 1)


def input_span(context: tuple[int, int], frames: int, stride: int) -> range:
    return range(-context[0], (frames - 1) * stride + context[1] + 1)


class Learner(Protocol):
    """The training half of a program. Equal learners record equal operations."""

    def gradient(self, component: str) -> Array | None: ...

    def survey(self, component: str, spliced: Spliced) -> Survey | None: ...

    def row_survey(self, component: str) -> RowSurvey | None: ...

    def record_update(self, surveys: Mapping[str, Survey]) -> None: ...


@dataclass
class _Plan:
    timings: list[Timing]
    fed: dict[str, tuple[np.ndarray, Array]]  # times and buffer
    scorer: Scorer
    programs: dict[tuple[Mode, Learner | None], Program] = field(default_factory=dict)


class StaleBufferError(AssertionError):
    """In debug mode: an operation read a buffer that was unwritten, or already released."""


class Executor:
    def __init__(self, network: Network, ops: Backend, debug: bool = False) -> None:
        self.network, self.ops = network, ops
        self.arena = Arena(ops, debug)
        self.parameters = ops.empty(network.weights.parameters.shape)
        self.statistics = ops.empty(network.weights.statistics.shape, np.float64)
        self.controls = ops.zeros((len(Control),), np.float64)
        self._totals = ops.zeros((16,), np.float64)
        self._plans: dict[Hashable, _Plan] = {}
        self.set_weights(network.weights)
        self.set_controls({})

    def set_weights(self, weights: Weights) -> None:
        self.ops.upload(self.parameters, weights.parameters)
        self.ops.upload(self.statistics, weights.statistics)

    def weights(self) -> Weights:
        return Weights(self.ops.to_host(self.parameters), self.ops.to_host(self.statistics))

    def set_controls(self, values: Mapping[Control, float]) -> None:
        defaults = {Control.STEP_SCALE: 1.0, Control.DROPOUT: -1.0, Control.STATISTICS_DECAY: 1.0}
        merged = {**defaults, **values}
        self.ops.upload(self.controls, np.array([merged.get(slot, 0.0) for slot in Control], np.float64))

    def take_totals(self, objective: Objective) -> dict[str, float]:
        """The objective's sums since the last call. This waits for the device."""
        sums = self.ops.to_host(self._totals).tolist()
        self.ops.upload(self._totals, np.zeros(len(sums)))
        return dict(zip(objective.totals, sums, strict=False))

    def run(
        self, batch: Minibatch, objective: Objective, mode: Mode = Mode.TEST, learner: Learner | None = None
    ) -> Scorer:
        with suppress(MemoryError):  # leaving the block lets go of the half-made plan
            return self._run(batch, objective, mode, learner)
        raise InputError(
            f"{self.ops.name} ran out of memory on {batch.size} chunks of {batch.frames} frames; "
            + self._advise_on_memory(batch, objective, mode, learner)
        )

    def _advise_on_memory(
        self, batch: Minibatch, objective: Objective, mode: Mode, learner: Learner | None
    ) -> str:
        """Recording takes a program's memory without running it, so sizes can simply be tried."""

        def overflows(size: int) -> bool:
            self._plans.clear()
            self.arena = Arena(self.ops, self.arena.debug)
            gc.collect()  # steps and values refer to each other
            smaller = replace(batch, size=size)
            with suppress(MemoryError):
                self._record(self._plan(smaller, objective), smaller, objective, mode, learner)
                return False
            return True

        largest = bisect.bisect_left(range(1, batch.size + 1), True, key=overflows)
        if largest == 0 or batch.size == 1:
            return "even --minibatch-size 1 does not fit, so use shorter chunks or a smaller network"
        if largest == batch.size:  # array code takes more memory as it runs, by an amount not known here
            return f"try --minibatch-size {largest // 2}"
        return f"--minibatch-size {max(int(_USABLE_MEMORY * largest), 1)} would fit"

    def _run(self, batch: Minibatch, objective: Objective, mode: Mode, learner: Learner | None) -> Scorer:
        key = (
            objective,
            batch.size,
            batch.frames,
            batch.stride,
            objective.capacity(batch.supervision),
            batch.constant_inputs,
        )
        plan = self._plans.pop(key, None) or self._plan(batch, objective)
        self._plans[key] = plan  # most recently used last
        if len(self._plans) > MAX_PLANS:
            del self._plans[next(iter(self._plans))]
        if (mode, learner) not in plan.programs:
            plan.programs[mode, learner] = self._record(plan, batch, objective, mode, learner)
        for name, (_, buffer) in plan.fed.items():
            self.ops.feed(buffer, batch.inputs[name])
        plan.scorer.feed(batch.supervision)
        plan.programs[mode, learner].run()
        return plan.scorer

    def _plan(self, batch: Minibatch, objective: Objective) -> _Plan:
        network = self.network
        span = input_span(network.context(objective.outputs), batch.frames, batch.stride)
        supplied = {name: span for name in network.inputs if name not in batch.constant_inputs}
        times = np.arange(batch.frames) * batch.stride
        timings = plan_times(network, objective.outputs, times, supplied, batch.stride)
        fed = {}
        for name in (timing.node.name for timing in timings if timing.node.kind == "input"):
            if name not in batch.inputs:
                raise InputError(f"the network has an input named {name}, and the data has nothing for it")
            times = np.array(supplied.get(name, [0]))
            fed[name] = times, self.ops.empty((len(times), batch.size, network.dims[name]))
        capacity = objective.capacity(batch.supervision)
        return _Plan(timings, fed, objective.scorer(self.ops, batch.frames, batch.size, capacity))

    def _record(
        self, plan: _Plan, batch: Minibatch, objective: Objective, mode: Mode, learner: Learner | None
    ) -> Program:
        network, arena = self.network, self.arena
        salts = {name: index for index, name in enumerate(network.nodes)}
        surveys: dict[str, Survey] = {}

        def site_for(timing: Timing) -> Site:
            name = timing.node.component
            return Site(
                self.ops,
                arena,
                mode,
                self.controls,
                timing.times,
                salts[timing.node.name],
                network.parameters_of(name, self.parameters),
                network.statistics_of(name, self.statistics),
                learner.gradient(name) if learner else None,
                learner.row_survey(name) if learner else None,
            )

        def survey_for(name: str, spliced: Spliced) -> Survey | None:
            if learner and (survey := learner.survey(name, spliced)):
                surveys[name] = survey
            return surveys.get(name)

        arena.reset()
        fed = {}
        for name, (times, buffer) in plan.fed.items():
            fed[name] = Value(arena, name, times, batch.size, network.dims[name], False)
            fed[name].data = buffer
        lowering = Lowering(network, plan.timings, arena, batch.size, batch.stride, site_for, survey_for)
        outputs = lowering.lower(fed, objective.applies_softmax)
        with self.ops.record() as program:
            self._record_forward(lowering, [value for value, _ in outputs.values()], keep=bool(learner))
            heads = {}
            # The output is often the largest buffer, and a product's backward pass does not read it.
            products = [step.output for step in lowering.steps if isinstance(step, Multiply)]
            for name, (value, needs_softmax) in outputs.items():
                if value.needs_derivative:
                    if objective.works_in_place and value in products:
                        value.derive_in_place()
                    value.derivative.claim()
                derivative = value.derivative.data if value.needs_derivative else None
                heads[name] = Head(value.data, derivative, needs_softmax)
            plan.scorer.record(arena, heads, self._totals)
            if learner:
                for step in reversed(lowering.steps):
                    if step.output.needs_derivative:
                        dy = step.output.derivative.finish()
                        self._check_written(dy, f"the derivative of {step.output.name}")
                        step.backward(dy)
                    step.release()
                learner.record_update(surveys)
        return program

    def _record_forward(self, lowering: Lowering, outputs: list[Value], keep: bool) -> None:
        last_reader = {value: step for step in lowering.steps for value in step.inputs}
        makers = {step.output: step for step in lowering.steps}
        for step in lowering.steps:
            step.output.allocate()
            step.forward()
            self._check_written(step.output.data, step.output.name)
            for value in dict.fromkeys(() if keep else step.inputs):
                if last_reader[value] is step and value in makers and value not in outputs:
                    makers[value].release()

    def _check_written(self, buffer: Array, name: str) -> None:
        def check() -> None:
            if np.isnan(self.ops.to_host(buffer)).any():
                raise StaleBufferError(f"{name} holds NaN: it was made from an unwritten or stale buffer")

        if self.arena.debug:
            self.ops.emit(check)
