"""A network on a device: it plans each shape of minibatch once, and then replays the plan."""

import bisect
import gc
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from components.backends.arena import Arena
from components.backends.arguments import Control
from components.backends.recording import Program
from components.backends.reference import Backend
from components.matrix.arrays import Array
from components.network.network import Network
from components.network.weights import Weights
from components.objectives.base import Objective, Scorer
from components.planner.calls import Calls
from components.planner.fusion import choose_fusions
from components.planner.lowering import lower
from components.planner.minibatch import Minibatch, input_span
from components.planner.passes import make_heads, record_backward, record_forward
from components.planner.timing import plan_times
from components.steps.builder import Builder, Fusion
from components.steps.call import LayerCall, Mode, Preconditioning
from components.steps.value import Value
from components.steps.wiring import TimedNode, Wiring
from storage.errors import InputError

MAX_PLANS = 64
_USABLE_MEMORY = 0.9  # the other programs of a job need some too


class Learner(Protocol):
    """The training half of a program. Equal learners record equal operations."""

    def gradient(self, component: str) -> Array | None:
        """Return the buffer for a component's gradient, or None if it is not trained."""

    def preconditioning(self, component: str) -> Preconditioning | None:
        """Return what a component is to measure for natural gradient, if anything."""

    def record_update(self, measured: Mapping[str, LayerCall]) -> None:
        """Record the update. `measured` holds the calls whose matrices it must precondition."""


@dataclass
class _Plan:
    """All that is worked out once for a shape of minibatch, and the programs recorded for it."""

    wiring: Wiring
    fusions: list[Fusion]
    fed: dict[str, tuple[np.ndarray, Array]]  # each input's times, and the buffer that it is fed into
    scorer: Scorer
    programs: dict[tuple[Mode, Learner | None], Program] = field(default_factory=dict)


class Executor:
    """Holds a network's weights on a device, and runs minibatches through it.

    With `debug`, reading a stale buffer raises an error. Without `fuse`, each layer is lowered by itself.
    """

    def __init__(self, network: Network, ops: Backend, debug: bool = False, fuse: bool = True) -> None:
        self.network = network
        self.ops = ops
        self.fuse = fuse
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
        """Copy the current weights to the host."""
        return Weights(self.ops.to_host(self.parameters), self.ops.to_host(self.statistics))

    def set_controls(self, values: Mapping[Control, float]) -> None:
        """Set what programs read as they run. Slots that `values` omits go back to their defaults."""
        defaults = {Control.STEP_SCALE: 1.0, Control.DROPOUT: -1.0, Control.STATISTICS_DECAY: 1.0}
        merged = {**defaults, **values}
        self.ops.upload(self.controls, np.array([merged.get(slot, 0.0) for slot in Control], np.float64))

    def take_totals(self, objective: Objective) -> dict[str, float]:
        """Return the objective's sums since the last call, and reset them. This waits for the device."""
        sums = self.ops.to_host(self._totals).tolist()
        self.ops.upload(self._totals, np.zeros(len(sums)))
        return dict(zip(objective.totals, sums, strict=False))

    def run(
        self, batch: Minibatch, objective: Objective, mode: Mode = Mode.TEST, learner: Learner | None = None
    ) -> Scorer:
        """Run a minibatch forward and score it. With a learner, also run it backward and update.

        It returns the scorer of the minibatch's shape. Running out of memory raises an InputError with
        advice.
        """
        with suppress(MemoryError):  # leaving the block lets go of the half-made plan
            return self._run(batch, objective, mode, learner)
        raise InputError(
            f"{self.ops.name} ran out of memory on {batch.size} chunks of {batch.frames} frames; "
            + self._advise_on_memory(batch, objective, mode, learner)
        )

    def _advise_on_memory(
        self, batch: Minibatch, objective: Objective, mode: Mode, learner: Learner | None
    ) -> str:
        """Find the largest minibatch that fits, and return advice for the error message.

        Recording takes a program's memory without running it, so sizes can simply be tried.
        """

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
            batch.extra_context,
            batch.derivative_margin,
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
        """Work out the times and the fusions for this shape of minibatch, and allocate its input buffers."""
        network = self.network
        span = input_span(network.context(objective.outputs), batch.frames, batch.stride, batch.extra_context)
        supplied = {name: span for name in network.inputs if name not in batch.constant_inputs}
        output_times = np.arange(batch.frames) * batch.stride
        wiring = plan_times(network, objective.outputs, output_times, supplied, batch.stride)
        fed = {}
        for name, node in wiring.nodes.items():
            if node.kind != "input":
                continue
            if name not in batch.inputs:
                raise InputError(f"the network has an input named {name}, and the data has nothing for it")
            times = np.array(supplied.get(name, [0]))
            fed[name] = times, self.ops.empty((len(times), batch.size, network.dims[name]))
        capacity = objective.capacity(batch.supervision)
        scorer = objective.scorer(self.ops, batch.frames, batch.size, capacity)
        return _Plan(wiring, choose_fusions(wiring) if self.fuse else [], fed, scorer)

    def _record(
        self, plan: _Plan, batch: Minibatch, objective: Objective, mode: Mode, learner: Learner | None
    ) -> Program:
        """Lower a plan to steps, and record their operations as a program."""
        network = self.network
        arena = self.arena
        salts = {name: index for index, name in enumerate(network.nodes)}
        calls = Calls(arena, [network.nodes[name].component for name in plan.wiring.nodes])

        def new_call(node: TimedNode) -> LayerCall:
            name = network.nodes[node.name].component
            call = LayerCall(
                ops=self.ops,
                arena=arena,
                mode=mode,
                controls=self.controls,
                times=node.times,
                salt=salts[node.name],
                parameters=network.parameters_of(name, self.parameters),
                statistics=network.statistics_of(name, self.statistics),
                gradient=learner.gradient(name) if learner else None,
                preconditioning=learner.preconditioning(name) if learner else None,
            )
            return calls.register(name, network.components[name], call)

        arena.reset()
        fed = {}
        for name, (times, buffer) in plan.fed.items():
            fed[name] = Value(arena, name, times, batch.size, network.dims[name], needs_derivative=False)
            fed[name].data = buffer
        live = None
        margin = batch.derivative_margin
        if margin is not None:
            live = input_span(
                network.context(objective.outputs), batch.frames, batch.stride, (margin, margin)
            )
        builder = Builder(plan.wiring, arena, batch.size, batch.stride, new_call, live)
        outputs = lower(builder, plan.fusions, fed, objective)
        with self.ops.record() as program:
            record_forward(builder.steps, outputs, keep=bool(learner))
            heads = make_heads(builder.steps, outputs, objective.works_in_place)
            plan.scorer.record(arena, heads, self._totals)
            if learner:
                calls.record_clearing()
                record_backward(builder.steps, builder.is_live)
                calls.record_joining()
                learner.record_update(calls.measured)
        return program
