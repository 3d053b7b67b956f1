"""Replicas in long-lived Ray actors, and a dispatcher that runs a lost call again on another."""

import socket
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import ray
from ray.exceptions import ObjectLostError, RayError, RayTaskError

from components.network.weights import Weights
from components.training.trainer import TrainerState
from runner.cluster.placement import Placement
from runner.events import Listener, Notice, RunError, StageStarted
from runner.workers import averaging
from runner.workers.pool import ReplicaPool
from runner.workers.replica import Job, Replica, Report
from storage.errors import InputError, error_context
from storage.io.retries import note_reached

_FAN_IN = 4
_MAX_ATTEMPTS = 5
_FIRST_TIMEOUT = 3600.0  # before any job has shown how long one takes
_MIN_TIMEOUT = 300.0
_FETCH_TIMEOUT = 120.0
_POLL_SECONDS = 0.5
_QUIET_SECONDS = 15.0


class ReplicaActor:
    """The Ray actor that holds one replica."""

    def __init__(self) -> None:
        note_reached()
        self._replica: Replica | None = None  # made in `start`, whose errors reach the driver whole

    def start(self, make_replica: Callable[[], Replica]) -> tuple[str, list[Notice]]:
        """Make the replica, and return its backend's name and its notices."""
        try:
            with error_context(f"the worker on {socket.gethostname()} cannot start"):
                self._replica = make_replica()
        except OSError as error:
            raise InputError(f"the worker on {socket.gethostname()} cannot start: {error}") from error
        return self._replica.describe()

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(self._replica, *arguments)


def _train(
    replica: Replica, start: Weights, job: Job, state_reference: list[ray.ObjectRef]
) -> tuple[Any, Weights, TrainerState]:
    """Run a job. Returns its report with whether its trainer state was lost, its change, and the new state.

    The reference to the old state comes in a list. Ray would fetch a bare one, and fail if it is lost.
    """
    old_state = _fetch(state_reference[0]) if state_reference else None
    report, change, new_state = replica.train(start, job, old_state)
    is_state_lost = bool(state_reference) and old_state is None
    return (report, is_state_lost), change, new_state


def _add_up(_: Replica, *changes: Weights) -> tuple[None, Weights]:
    return None, averaging.total(changes)


def _fetch(reference: ray.ObjectRef) -> Any:
    """The referenced object, or None if it is lost or does not arrive in time."""
    try:
        return ray.get(reference, timeout=_FETCH_TIMEOUT)
    except RayError:
        return None


@dataclass(frozen=True)
class _Call:
    """A function to run on any actor, which passes its replica as the first argument.

    Its first result is small, and goes to the driver. Any others stay where they were made.
    """

    label: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    results: int = 1


class _Running(NamedTuple):
    """A call that an actor is working on."""

    number: int  # among the calls that are being dispatched
    actor: Any
    other_results: list[ray.ObjectRef]
    began: float


class ActorPool(ReplicaPool):
    """A pool of replicas in Ray actors.

    It always asks for the most workers that the run can use. Those that do not fit wait for a node.
    """

    def __init__(
        self,
        make_replica: Callable[[], Replica],
        placement: Placement,
        listener: Listener,
        timeout: float | None,
        patience: float,
    ) -> None:
        self._listener = listener
        self._timeout = timeout
        self._patience = patience
        self._factory = ray.remote(ReplicaActor).options(num_cpus=placement.cpus, num_gpus=placement.gpus)
        self._make_replica = ray.put(make_replica)
        self._starting: dict[ray.ObjectRef, Any] = {}
        self._idle: list[Any] = []
        self._reported_notices: set[Notice] = set()
        self._failed_starts = 0
        self._slowest = 0.0
        self._trainer_states: dict[int, ray.ObjectRef] = {}
        self._calls: list[_Call] = []
        self._results: list[list[Any]] = []
        for _ in range(placement.most):
            self._spawn()
        self._wait_for(placement.expected, 1 if placement.is_derived else placement.least)

    def _spawn(self) -> None:
        actor: Any = self._factory.remote()
        self._starting[actor.start.remote(self._make_replica)] = actor

    def _replace(self, actor: Any) -> None:
        ray.kill(actor)
        self._spawn()

    def _admit(self, timeout: float) -> None:
        """Put the workers that have started to use."""
        if timeout:
            ray.wait(list(self._starting), timeout=timeout)
        started = ray.wait(list(self._starting), num_returns=len(self._starting), timeout=0)[0]
        for reference in started:
            actor = self._starting.pop(reference)
            try:
                self.backend, notices = _result(reference)
            except _LostCallError as error:
                self._failed_starts += 1
                if self._failed_starts > _MAX_ATTEMPTS * (len(self._starting) + 1):
                    raise RunError(f"workers keep dying as they start: {error}") from error
                self._replace(actor)
                continue
            self._failed_starts = 0
            self._idle.append(actor)
            for notice in notices:
                if notice not in self._reported_notices:  # alike workers say the same
                    self._reported_notices.add(notice)
                    self._listener(notice)

    def _wait_for(self, hoped: int, needed: int) -> None:
        """Wait for `hoped` idle workers. If patience runs out, fewer than `needed` is a RunError."""
        began = time.monotonic()
        last_report = began
        while len(self._idle) < hoped and (now := time.monotonic()) < began + self._patience:
            if now > last_report + _QUIET_SECONDS:
                last_report = now
                self._listener(StageStarted(f"{len(self._idle)} of {hoped} workers have started"))
            self._admit(_POLL_SECONDS)
        if len(self._idle) < needed:
            raise RunError(
                f"after {self._patience:g} s only {len(self._idle)} of {needed} workers had started;"
                " the cluster has no free resources for more (see --worker-wait)"
            )

    def ready(self) -> int:
        if self._starting:
            self._admit(0)
        return len(self._idle)

    def _submit(self, call: _Call, actor: Any) -> list[ray.ObjectRef]:
        """Start the call on the actor, and return the references to its results."""
        references = actor.run.options(num_returns=call.results).remote(call.function, *call.arguments)
        return references if call.results > 1 else [references]

    def _time_limit(self) -> float:
        """The seconds after which a call counts as hung."""
        if self._timeout:
            return self._timeout
        return max(_MIN_TIMEOUT, 10 * self._slowest) if self._slowest else _FIRST_TIMEOUT

    def _dispatch(self, calls: Sequence[_Call]) -> list[list[Any]]:
        """Run the calls, and run again any whose worker dies or hangs.

        Returns, for each, its first result and the references to its others, or [] if an argument was lost.
        """
        waiting = deque(range(len(calls)))
        losses = [0] * len(calls)
        running: dict[ray.ObjectRef, _Running] = {}  # by the reference to the first result
        results: list[list[Any]] = [[] for _ in calls]
        while waiting or running:
            if not self.ready() and not running:
                self._listener(Notice(f"no worker is left; waiting up to {self._patience:g} s for one"))
                self._wait_for(hoped=1, needed=1)
            while waiting and self._idle:
                number = waiting.popleft()
                actor = self._idle.pop(0)
                first, *others = self._submit(calls[number], actor)
                running[first] = _Running(number, actor, others, time.monotonic())
            done, _ = ray.wait(list(running), timeout=_POLL_SECONDS)
            limit = self._time_limit()
            late = [first for first, call in running.items() if time.monotonic() - call.began > limit]
            for first in done or late:
                number, actor, others, began = running.pop(first)
                try:
                    if not done:
                        raise _LostCallError(f"it gave no answer in {limit:g} s")
                    results[number] = [_result(first), *others]
                    self._slowest = max(self._slowest, time.monotonic() - began)
                except _LostCallError as error:
                    label = calls[number].label
                    losses[number] += 1
                    if losses[number] == _MAX_ATTEMPTS:
                        raise RunError(f"{label} was lost {_MAX_ATTEMPTS} times: {error}") from error
                    self._listener(Notice(f"{label} runs again: {error}", "job-lost"))
                    self._replace(actor)
                    waiting.append(number)
                    continue
                except ObjectLostError:  # an argument went with its node; the caller sees to it
                    pass
                self._idle.append(actor)
        return results

    def train(self, start: Weights, jobs: Sequence[Job]) -> list[Report]:
        shared = ray.put(start)
        self._calls = []
        for job in jobs:
            state_reference = [self._trainer_states[job.slot]] if job.slot in self._trainer_states else []
            label = f"job {job.slot} of round {job.round}"
            self._calls.append(_Call(label, _train, (shared, job, state_reference), results=3))
        self._results = self._dispatch(self._calls)
        reports = []
        for job, ((report, is_state_lost), _, _) in zip(jobs, self._results, strict=True):
            reports.append(report)
            if is_state_lost:
                text = f"job {job.slot} starts its preconditioners again: their node is gone"
                self._listener(Notice(text, "state-lost"))
        return reports

    def accept(self, slots: Sequence[int]) -> Weights:
        for _ in range(_MAX_ATTEMPTS):
            if summed := self._total([self._results[slot][1] for slot in slots]):
                self._trainer_states.update({slot: self._results[slot][2] for slot in slots})
                self._calls = []
                self._results = []
                return summed
            lost = [slot for slot in slots if _fetch(self._results[slot][1]) is None]
            for slot in lost:
                self._listener(
                    Notice(f"{self._calls[slot].label} runs again: its result went with its node", "job-lost")
                )
            for slot, result in zip(lost, self._dispatch([self._calls[slot] for slot in lost]), strict=True):
                self._results[slot] = result
        raise RunError("the replicas' results keep being lost before they can be averaged")

    def _total(self, changes: list[ray.ObjectRef]) -> Weights | None:
        """The sum of the changes, or None if one is lost.

        They are summed in a tree on the workers, so that the driver sees only a few models.
        """
        while len(changes) > _FAN_IN:
            groups = [changes[start : start + _FAN_IN] for start in range(0, len(changes), _FAN_IN)]
            sums = self._dispatch(
                [_Call("a partial sum", _add_up, tuple(group), results=2) for group in groups]
            )
            if not all(sums):
                return None
            changes = [result[1] for result in sums]
        try:
            return averaging.total(ray.get(change, timeout=_FETCH_TIMEOUT) for change in changes)
        except RayError:
            return None

    def map(
        self, function: Callable[..., Any], weights: Weights, arguments: Sequence[tuple[Any, ...]]
    ) -> list[Any]:
        shared = ray.put(weights)
        calls = [_Call("scoring", function, (shared, *call_arguments)) for call_arguments in arguments]
        return [result[0] for result in self._dispatch(calls)]

    def trainer_state(self, slot: int) -> TrainerState | None:
        return _fetch(self._trainer_states[slot]) if slot in self._trainer_states else None

    def set_trainer_state(self, slot: int, trainer_state: TrainerState) -> None:
        self._trainer_states[slot] = ray.put(trainer_state)

    def close(self) -> None:
        for actor in [*self._idle, *self._starting.values()]:
            ray.kill(actor)


class _LostCallError(Exception):
    """The worker died or hung, and another may do better."""


def _result(reference: ray.ObjectRef) -> Any:
    """A call's result. Raises _LostCallError for a failure that another worker might not have."""
    try:
        return ray.get(reference, timeout=_FETCH_TIMEOUT)
    except RayTaskError as error:
        if isinstance(error.cause, InputError | MemoryError | ObjectLostError):
            raise error.cause from None
        # A failing GPU shows as an exception. A bug comes back on every attempt, and ends the run.
        raise _LostCallError(f"its worker failed:\n{error.traceback_str.strip()}") from error
    except RayError as error:
        raise _LostCallError(f"its worker died ({type(error).__name__})") from error
