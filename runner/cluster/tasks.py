"""One ordered, resumable map over tasks, in threads, in processes or on Ray."""

import queue
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeVar

from threadpoolctl import threadpool_limits

from runner.cluster import processes
from runner.cluster.connection import connect
from runner.cluster.cores import local_cores
from runner.cluster.parcel import Parcel
from runner.cluster.sharing import Sharing
from runner.events import RunError
from storage.errors import InputError
from storage.io.retries import note_reached

Task = TypeVar("Task")
Result = TypeVar("Result")
Work = Callable[[Any], Any]

RAY_RETRIES = 5
_CANCEL_SECONDS = 60
_POLL_SECONDS = 0.2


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


@contextmanager
def _naming_deaths() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor as error:
        raise RunError(f"a task's process died: {error}") from None


@dataclass(frozen=True)
class Processes(TaskRunner):
    """For work that holds the interpreter's lock. This process is one of them."""

    processes: int | None = None  # default: one a core

    @contextmanager
    def open(self, work: Work) -> Iterator[Launcher]:
        process_count = self.processes or local_cores()
        with (
            processes.borrow_helpers(process_count - 1) as helpers,
            closing(Sharing(work, helpers)) as sharing,
            threadpool_limits(1),
            _naming_deaths(),
        ):
            # With tasks to spare, a slow one that is next in order leaves no core idle.
            yield Launcher(sharing.start, 4 * process_count)


@dataclass(frozen=True)
class IsolatedProcesses(TaskRunner):
    """For work that may crash, or that leaves its process unfit for other work."""

    processes: int

    @contextmanager
    def open(self, work: Work) -> Iterator[Launcher]:
        executor = processes.new_executor(self.processes)
        try:
            with _naming_deaths():
                yield Launcher(lambda task: executor.submit(work, task).result, 2 * self.processes + 1)
        finally:
            executor.shutdown(kill_workers=True)


def _post_items(work: Work, number: int, task: Any) -> None:
    for item in work(task):
        processes.mailbox.put((number, item))
    processes.mailbox.put((number, None))


@dataclass(frozen=True)
class StreamingProcesses(TaskRunner):
    """For work that is a generator. A task's result iterates over its items as they are made.

    No item may be None. The processes are isolated.
    """

    processes: int

    @contextmanager
    def open(self, work: Work) -> Iterator[Launcher]:
        from loky.backend import get_context

        mailbox = get_context().Queue()
        executor = processes.new_executor(self.processes, mailbox)
        arrived: dict[int, deque] = defaultdict(deque)
        numbers = count()

        def items(number: int, future: Future) -> Iterator[Any]:
            while True:
                while not arrived[number]:
                    try:
                        sender, item = mailbox.get(timeout=_POLL_SECONDS)
                        arrived[sender].append(item)
                    except queue.Empty:
                        if future.done():
                            future.result()  # raises what the task raised
                if (item := arrived[number].popleft()) is None:
                    del arrived[number]
                    return
                yield item

        def start(task: Any) -> Callable[[], Any]:
            number = next(numbers)
            return partial(items, number, executor.submit(_post_items, work, number, task))

        try:
            with _naming_deaths():
                yield Launcher(start, 2 * self.processes + 1)
        finally:
            executor.shutdown(kill_workers=True)


@dataclass(frozen=True)
class RayTasks(TaskRunner):
    address: str
    at_once: int | None = None
    gpus: float = 0  # for each task
    streams: bool = False  # as in StreamingProcesses

    @contextmanager
    def open(self, work: Work) -> Iterator[Launcher]:
        with connect(self.address):
            import ray

            is_live = self.streams and not ray.util.client.ray.is_connected()  # ray:// has no generators
            remote = ray.remote(
                num_cpus=1, num_gpus=self.gpus, max_retries=RAY_RETRIES, retry_exceptions=True
            )(_attempt_items if is_live else _attempt)
            sent = partial(_all_items, work) if self.streams and not is_live else work
            shared: Any = ray.put(Parcel(sent, ray.cloudpickle.dumps))
            running: dict[Any, Any] = {}  # by the reference that is ready when the task has ended
            elsewhere: set[Any] = set()  # results that have not reached this node

            def fetch(reference: Any) -> Any:
                # `get` alone often takes a second to bring a large result from another node.
                while reference in elsewhere:
                    elsewhere.difference_update(ray.wait(list(elsewhere), fetch_local=True)[0])
                try:
                    outcome = ray.get(reference)
                except ray.exceptions.RayError as error:
                    why = getattr(error, "cause", error)
                    raise InputError(f"a task failed {RAY_RETRIES + 1} times: {why}") from None
                running.pop(reference, None)
                if isinstance(outcome, InputError):
                    raise outcome
                return outcome

            def fetch_items(generator: Any) -> Iterator[Any]:
                yield from map(fetch, generator)
                del running[generator.completed()]

            def start(task: Any) -> Callable[[], Any]:
                handle: Any = remote.remote(shared, task)
                running[handle.completed() if is_live else handle] = handle
                if not is_live:
                    elsewhere.add(handle)
                return partial(fetch_items if is_live else fetch, handle)

            try:
                # More tasks than CPUs keeps the cluster busy, and lets one that scales itself grow.
                yield Launcher(start, self.at_once or 2 * int(ray.cluster_resources().get("CPU", 0)) + 2)
            finally:
                # Ray can abort this process if a task is cancelled just as its outcome arrives.
                for reference in ray.wait(list(running), num_returns=len(running), timeout=0)[1]:
                    ray.cancel(running[reference])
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
        return _unless_passing(error)


def _attempt_items(work: Work, task: Any) -> Iterator[Any]:
    """If Ray runs it again, it passes on only the items that had not come before."""
    note_reached()
    try:
        yield from work(task)
    except InputError as error:
        yield _unless_passing(error)


def _all_items(work: Work, task: Any) -> list[Any]:
    return list(work(task))


def _unless_passing(error: InputError) -> InputError:
    if isinstance(error.__cause__, OSError):  # A disk or S3 that failed may work the next time.
        raise error
    return error
