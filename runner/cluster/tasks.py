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
    """Where tasks run: in threads, in processes or on Ray."""

    @abstractmethod
    def open(self, work: Work) -> AbstractContextManager[Launcher]:
        """Give a launcher that runs `work` on tasks.

        No task outlives the block, so none can write after its job has released a lock.
        """


def never_finished(task: object) -> Any:
    """Return None for every task. It is `finished` for a map that cannot be resumed."""


@contextmanager
def map_tasks(
    runner: TaskRunner,
    work: Callable[[Task], Any],
    tasks: Iterable[Task],
    finished: Callable[[Task], Result | None],
    keep: Callable[[Task, Any], Result] = lambda task, made: made,
) -> Iterator[Iterator[tuple[Task, Result]]]:
    """Give an iterator of each task with its result, in order, so that timing never shapes what a job writes.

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
    """Turn the death of a pool's process into a RunError."""
    try:
        yield
    except BrokenExecutor as error:
        raise RunError(f"a task's process died: {error}") from None


@dataclass(frozen=True)
class Processes(TaskRunner):
    """Runs tasks in this process and its helpers, for work that holds the interpreter's lock."""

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
    """Runs tasks in new processes, for work that may crash or leave its process unfit for more."""

    processes: int

    @contextmanager
    def open(self, work: Work) -> Iterator[Launcher]:
        executor = processes.new_executor(self.processes)
        try:
            with _naming_deaths():
                window = 2 * self.processes + 1
                yield Launcher(lambda task: processes.submit(executor, work, task).result, window)
        finally:
            executor.shutdown(kill_workers=True)


def _post_items(work: Work, number: int, task: Any) -> None:
    """Put each item that the task yields in the mailbox, and then None."""
    for item in work(task):
        processes.mailbox.put((number, item))
    processes.mailbox.put((number, None))


@dataclass(frozen=True)
class StreamingProcesses(TaskRunner):
    """Runs a generator for each task, in isolated processes.

    A task's result iterates over its items as they are made. No item may be None.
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
            return partial(items, number, processes.submit(executor, _post_items, work, number, task))

        try:
            with _naming_deaths():
                yield Launcher(start, 2 * self.processes + 1)
        finally:
            executor.shutdown(kill_workers=True)


@dataclass(frozen=True)
class RayTasks(TaskRunner):
    """Runs each task as a Ray task, which is tried again if it fails or its node is lost."""

    address: str
    at_once: int | None = None
    gpus: float = 0  # for each task
    streams: bool = False  # as in StreamingProcesses

    @contextmanager
    def open(self, work: Work) -> Iterator[Launcher]:
        with connect(self.address), closing(_RayLauncher(work, self.gpus, self.streams)) as launcher:
            import ray

            # More tasks than CPUs keeps the cluster busy, and lets one that scales itself grow.
            yield Launcher(launcher.start, self.at_once or 2 * int(ray.cluster_resources().get("CPU", 0)) + 2)


class _RayLauncher:
    """Starts one job's Ray tasks, and fetches their results."""

    def __init__(self, work: Work, gpus: float, streams: bool) -> None:
        import ray

        self._uses_generators = streams and not ray.util.client.ray.is_connected()  # ray:// has none
        if streams and not self._uses_generators:
            work = partial(_all_items, work)
        as_task = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=RAY_RETRIES, retry_exceptions=True)
        self._function: Any = as_task(_attempt_items if self._uses_generators else attempt)
        self._parcel = ray.put(Parcel(work, ray.cloudpickle.dumps))
        self._running: dict[Any, Any] = {}  # by the reference that is ready when the task has ended
        self._unfetched: set[Any] = set()  # results that have not reached this node

    def start(self, task: Any) -> Callable[[], Any]:
        """Start a task, and return a function that waits for its result."""
        handle = self._function.remote(self._parcel, task)
        if self._uses_generators:
            self._running[handle.completed()] = handle
            return partial(self._fetch_items, handle)
        self._running[handle] = handle
        self._unfetched.add(handle)
        return partial(self._fetch, handle)

    def _fetch(self, reference: Any) -> Any:
        import ray

        # `get` alone often takes a second to bring a large result from another node.
        while reference in self._unfetched:
            arrived, _ = ray.wait(list(self._unfetched), fetch_local=True)
            self._unfetched.difference_update(arrived)
        try:
            outcome = ray.get(reference)
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            raise InputError(f"a task failed {RAY_RETRIES + 1} times: {cause}") from None
        self._running.pop(reference, None)
        if isinstance(outcome, InputError):
            raise outcome
        return outcome

    def _fetch_items(self, generator: Any) -> Iterator[Any]:
        yield from map(self._fetch, generator)
        del self._running[generator.completed()]

    def close(self) -> None:
        """Cancel the tasks that are still running, and wait for them to end."""
        import ray

        references = list(self._running)
        # Ray can abort this process if a task is cancelled just as its outcome arrives.
        _, unfinished = ray.wait(references, num_returns=len(references), timeout=0)
        for reference in unfinished:
            ray.cancel(self._running[reference])
        if references:
            ray.wait(references, num_returns=len(references), timeout=_CANCEL_SECONDS)


def process_runner(address: str | None) -> TaskRunner:
    """The runner for work that holds the interpreter's lock: Ray at `address`, or else processes."""
    return RayTasks(address) if address else Processes()


def attempt(work: Work, task: Any) -> Any:
    """Run a task on Ray. Bad input is returned and not raised, since trying again cannot mend it."""
    note_reached()
    try:
        return work(task)
    except InputError as error:
        return _raise_if_transient(error)


def _attempt_items(work: Work, task: Any) -> Iterator[Any]:
    """Run a generator task as `attempt` does. On a retry, Ray passes on only the items that are new."""
    note_reached()
    try:
        yield from work(task)
    except InputError as error:
        yield _raise_if_transient(error)


def _all_items(work: Work, task: Any) -> list[Any]:
    return list(work(task))


def _raise_if_transient(error: InputError) -> InputError:
    """Raise the error if Ray should try the task again, and otherwise return it."""
    if isinstance(error.__cause__, OSError):  # A disk or S3 that failed may work the next time.
        raise error
    return error


def run_isolated(function: Callable[[Task], Result], argument: Task) -> Result:
    """Call a function in a process of its own, for a library that may crash or that clashes with another."""
    with IsolatedProcesses(1).open(function) as launcher:
        return launcher.start(argument)()
