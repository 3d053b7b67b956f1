"""Running tasks on long-lived Ray actors, for work that first loads a large model."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from runner.cluster.connection import connect
from runner.cluster.placement import Placement
from runner.cluster.tasks import RAY_RETRIES, Launcher, TaskRunner, Work, attempt
from runner.events import RunError
from storage.errors import InputError

_POLL_SECONDS = 0.5
_TASKS_PER_ACTOR = 4  # that may be under way, so that a slow one leaves no actor idle


@dataclass(frozen=True)
class RayActors(TaskRunner):
    """An actor that is lost is replaced, and its task goes to whichever is free."""

    address: str | None  # None starts a private Ray, to share out this machine's GPUs
    placement: Placement
    wait_seconds: float  # for an actor, while there is none
    local_gpus: int = 0

    @contextmanager
    def open(self, work: Work) -> Iterator[Launcher]:
        count = self.placement.most
        with connect(self.address, cpus=count, gpus=self.local_gpus), closing(_Pool(self, work)) as pool:
            yield Launcher(pool.start, _TASKS_PER_ACTOR * count)


class _Actor:
    def __init__(self, work: Work) -> None:
        self._work = work

    def is_up(self) -> None:
        """Return once Ray has found room for the actor."""

    def run(self, task: Any) -> Any:
        return attempt(self._work, task)


@dataclass
class _Call:
    task: Any
    failures: int = 0
    outcomes: list[Any] = field(default_factory=list)  # one, when it has ended


class _Pool:
    def __init__(self, runner: RayActors, work: Work) -> None:
        import ray

        placement = runner.placement
        self._wait_seconds = runner.wait_seconds
        self._work = work
        self._actor_class: Any = ray.remote(num_cpus=placement.cpus, num_gpus=placement.gpus)(_Actor)
        self._queue: deque[_Call] = deque()
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, _Call | None]] = {}  # by reference. With no call, it is starting
        self._failed_starts = 0
        for _ in range(placement.most):
            self._add_actor()

    def _add_actor(self) -> None:
        actor = self._actor_class.remote(self._work)
        self._busy[actor.is_up.remote()] = actor, None

    def start(self, task: Any) -> Callable[[], Any]:
        call = _Call(task)
        self._queue.append(call)
        self._dispatch()
        return partial(self._wait, call)

    def _dispatch(self) -> None:
        while self._queue and self._idle:
            actor = self._idle.pop()
            call = self._queue.popleft()
            self._busy[actor.run.remote(call.task)] = actor, call

    def _collect(self, reference: Any) -> None:
        import ray

        actor, call = self._busy.pop(reference)
        try:
            outcome = ray.get(reference)
        except ray.exceptions.RayError as error:
            ray.kill(actor)
            if call:
                call.failures += 1
                self._queue.appendleft(call)
            else:
                self._failed_starts += 1
            if max(call.failures if call else 0, self._failed_starts) > RAY_RETRIES:
                cause = getattr(error, "cause", error)
                raise RunError(f"a worker failed {RAY_RETRIES + 1} times: {cause}") from None
            self._add_actor()
            return
        self._idle.append(actor)
        self._failed_starts = 0
        if call:
            call.outcomes.append(outcome)

    def _wait(self, call: _Call) -> Any:
        import ray

        last_at_work = time.monotonic()
        while not call.outcomes:
            ready, _ = ray.wait(list(self._busy), timeout=_POLL_SECONDS)
            for reference in ready:
                self._collect(reference)
            self._dispatch()
            if ready or any(its_call for _, its_call in self._busy.values()):
                last_at_work = time.monotonic()
            elif time.monotonic() - last_at_work > self._wait_seconds:
                raise RunError(f"the cluster has had no room for a worker for {self._wait_seconds:g} s")
        if isinstance(call.outcomes[0], InputError):
            raise call.outcomes[0]
        return call.outcomes[0]

    def close(self) -> None:
        import ray

        for actor in [*self._idle, *(actor for actor, _ in self._busy.values())]:
            ray.kill(actor)
