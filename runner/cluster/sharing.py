"""Sharing tasks between this process and its helpers."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future
from functools import cached_property, partial
from typing import Any

from runner.cluster.parcel import Parcel, unpack
from runner.cluster.processes import Helper

_TASKS_PER_HELPER = 2  # one runs, and the next is on its way


def _prepare_helper(parcel: Parcel) -> None:
    """Unpack the parcel in a helper, which also imports the work's modules."""
    unpack(parcel)


class Sharing:
    """Runs tasks in helper processes, and in this process whenever it would otherwise wait.

    A helper gets no task until it has started. So helpers never make a small job slower, and a lone task
    starts none.
    """

    def __init__(self, work: Callable[[Any], Any], helpers: Sequence[Helper]) -> None:
        self._work = work
        self._unstarted = deque(helpers)
        self._loads: dict[Helper, int] = {}  # the tasks of each helper that has started
        self._waiting: deque[tuple[Any, Future]] = deque()
        self._lock = threading.RLock()  # helpers report on threads of their own
        self._is_closed = False

    @cached_property
    def _parcel(self) -> Parcel:
        from loky.backend.reduction import dumps

        return Parcel(self._work, dumps)

    def start(self, task: Any) -> Callable[[], Any]:
        """Queue a task, and return a function that waits for its result."""
        outcome: Future = Future()
        with self._lock:
            self._waiting.append((task, outcome))
            self._hand_out()
            has_backlog = len(self._waiting) > 1
        if has_backlog and self._unstarted:
            helper = self._unstarted.popleft()
            helper.submit(_prepare_helper, self._parcel).add_done_callback(partial(self._on_start, helper))
        return partial(self._wait, outcome)

    def _on_start(self, helper: Helper, start: Future) -> None:
        with self._lock:
            self._loads[helper] = 0
            self._hand_out()

    def _on_result(self, helper: Helper, outcome: Future, done: Future) -> None:
        error = done.exception()
        with self._lock:
            if not isinstance(error, BrokenExecutor):  # a dead one counts as busy, and so is closed
                self._loads[helper] -= 1
            self._hand_out()
        if error:
            outcome.set_exception(error)
        else:
            outcome.set_result(done.result())

    def _hand_out(self) -> None:
        """Give waiting tasks to the helpers that have room for them. The lock must be held."""
        while self._waiting and self._loads and not self._is_closed:
            helper = min(self._loads, key=self._loads.__getitem__)
            # The last task is not queued behind another, since this process could run it sooner.
            if self._loads[helper] >= min(_TASKS_PER_HELPER, len(self._waiting)):
                return
            task, outcome = self._waiting.popleft()
            self._loads[helper] += 1
            try:
                done = helper.submit(self._parcel, task)
                done.add_done_callback(partial(self._on_result, helper, outcome))
            except BrokenExecutor as error:
                outcome.set_exception(error)

    def _wait(self, wanted: Future) -> Any:
        """Run waiting tasks here until `wanted` is done or none is left, and return its result."""
        while not wanted.done():
            with self._lock:
                if not self._waiting:
                    break
                task, outcome = self._waiting.popleft()
            try:
                outcome.set_result(self._work(task))
            except Exception as error:  # it is raised in its turn
                outcome.set_exception(error)
        return wanted.result()

    def close(self) -> None:
        """Stop handing out tasks, and end the helpers that are still at work."""
        with self._lock:
            self._is_closed = True
            busy = [helper for helper, load in self._loads.items() if load]
        for helper in busy:
            helper.close()
