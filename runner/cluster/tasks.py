"""One ordered, resumable map over tasks, in threads, in processes or on Ray."""

import os
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeVar

from runner.cluster.connection import connect
from runner.events import RunError
from storage.errors import InputError
from storage.io.retries import note_reached

Task = TypeVar("Task")
Result = TypeVar("Result")
Work = Callable[[Any], Any]

RAY_RETRIES = 5
_CANCEL_SECONDS = 60
_WATCH_SECONDS = 0.5


class Launcher(NamedTuple):
    start: Callable[[Any], Callable[[], Any]]  # takes a task, and returns a wait for its result
    window: int  # how many tasks may be under way


class TaskRunner(ABC):
    @abstractmethod
    def open(self, work: Work) -> AbstractContextManager[Launcher]:
        """No task outlives the block, so none can write after its job has released a lock."""


def never_finished(task: object) -> Any:
    """For a map that keeps nothing."""


@contextmanager
def map_tasks(
    runner: TaskRunner,
    work: Callable[[Task], Any],
    tasks: Iterable[Task],
    finished: Callable[[Task], Result | None],
    keep: Callable[[Task, Any], Result] = lambda task, made: made,
) -> Iterator[Iterator[tuple[Task, Result]]]:
    """Each task with its result, in the order of `tasks`, so that timing never shapes what a job writes.

    `finished` gives the result that an earlier run left, if it is still good. Otherwise `work` runs,
    perhaps more than once, and `keep` takes what it made, in this process.
    Only a window of tasks is held at a time.
    """

    def results(launcher: Launcher) -> Iterator[tuple[Task, Result]]:
        waiting: deque[tuple[Task, Any, Callable[[], Any] | None]] = deque()

        def oldest() -> tuple[Task, Result]:
            task, earlier, wait = waiting.popleft()
            return task, keep(task, wait()) if wait else earlier

        for task in tasks:
            earlier = finished(task)
            waiting.append((task, earlier, launcher.start(task) if earlier is None else None))
            if len(waiting) >= launcher.window:
                yield oldest()
        while waiting:
            yield oldest()

    with runner.open(work) as launcher:
        yield results(launcher)


@dataclass(frozen=True)
class Threads(TaskRunner):
    threads: int

    @contextmanager
    def open(self, work: Work) -> Iterator[Launcher]:
        executor = ThreadPoolExecutor(self.threads)
        try:
            yield Launcher(lambda task: executor.submit(work, task).result, self.threads)
        finally:
            executor.shutdown(cancel_futures=True)


def _end_with(parent: int) -> None:
    """A parent that is killed cannot end its processes, and they would wait for work for ever."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@dataclass(frozen=True)
class Processes(TaskRunner):
    """For work that holds the interpreter's lock. The first task runs here, so a small job starts none."""

    processes: int | None = None  # default: one a core
    isolated: bool = False  # no task runs here

    @contextmanager
    def open(self, work: Work) -> Iterator[Launcher]:
        import loky

        processes, started = self.processes or loky.cpu_count(), count()
        executor = None  # making one already starts a helper process

        def start(task: Any) -> Callable[[], Any]:
            nonlocal executor
            if not self.isolated and (processes == 1 or not next(started)):
                return partial(work, task)
            executor = executor or loky.ProcessPoolExecutor(
                processes, initializer=_end_with, initargs=(os.getpid(),)
            )
            return executor.submit(work, task).result

        try:
            yield Launcher(start, processes + 1)
        except BrokenExecutor as error:
            raise RunError(f"a task's process died: {error}") from None
        finally:
            if executor:
                executor.shutdown(kill_workers=True)


@dataclass(frozen=True)
class RayTasks(TaskRunner):
    address: str
    at_once: int | None = None

    @contextmanager
    def open(self, work: Work) -> Iterator[Launcher]:
        with connect(self.address):
            import ray

            remote = ray.remote(num_cpus=1, max_retries=RAY_RETRIES, retry_exceptions=True)(_attempt)
            shared = ray.put(work)
            running: set[Any] = set()

            def wait(reference: Any) -> Any:
                try:
                    outcome = ray.get(reference)
                except ray.exceptions.RayError as error:
                    why = getattr(error, "cause", error)
                    raise InputError(f"a task failed {RAY_RETRIES + 1} times: {why}") from None
                running.remove(reference)
                if isinstance(outcome, InputError):
                    raise outcome
                return outcome

            def start(task: Any) -> Callable[[], Any]:
                running.add(reference := remote.remote(shared, task))
                return partial(wait, reference)

            try:
                # More tasks than CPUs keeps the cluster busy, and lets one that scales itself grow.
                yield Launcher(start, self.at_once or 2 * int(ray.cluster_resources().get("CPU", 0)) + 2)
            finally:
                # Ray can abort this process if a task is cancelled just as its outcome arrives.
                for reference in ray.wait(list(running), num_returns=len(running), timeout=0)[1]:
                    ray.cancel(reference)
                if running:
                    ray.wait(list(running), num_returns=len(running), timeout=_CANCEL_SECONDS)


def process_runner(address: str | None) -> TaskRunner:
    """For work that holds the interpreter's lock."""
    return RayTasks(address) if address else Processes()


def _attempt(work: Work, task: Any) -> Any:
    """Bad input is returned and not raised: trying again cannot mend it."""
    note_reached()
    try:
        return work(task)
    except InputError as error:
        if isinstance(error.__cause__, OSError):  # A disk or S3 that failed may work the next time.
            raise
        return error
