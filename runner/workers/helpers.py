"""A few replicas on one machine, with no Ray: it would take longer to start than a short run takes."""

from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future
from typing import Any

from threadpoolctl import threadpool_limits

from components.network.weights import Weights
from runner.cluster.processes import Helper
from runner.events import Listener, Notice
from runner.workers.pool import LocalPool
from runner.workers.replica import Replica, ReplicaSpec

MOST_WORKERS = 4  # Ray's actors add up so many changes in the same order, and so give the same model

_replica: Replica | None = None  # of a helper process


def _start(spec: ReplicaSpec) -> None:
    """Make this helper process's replica."""
    global _replica
    _replica = Replica(spec)
    _replica.describe()  # the driver's own replica says the same


def _stop() -> None:
    """Drop this helper's replica, so that it can go back to other work."""
    global _replica
    _replica = None
    threadpool_limits(1)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(_replica, *arguments)


def _submit(helper: Helper, function: Callable[..., Any], *arguments: Any) -> Future:
    """Submit a call to the helper. If it has died, the error comes in the future and is not raised."""
    try:
        return helper.submit(function, *arguments)
    except BrokenExecutor as error:
        failure: Future = Future()
        failure.set_exception(error)
        return failure


class HelperProcessPool(LocalPool):
    """One replica in this process, and others in helper processes.

    A job gives the same result anywhere, so this process takes those of a helper that has died or has yet
    to start.
    """

    def __init__(self, spec: ReplicaSpec, helpers: Sequence[Helper], listener: Listener) -> None:
        self._listener = listener
        self._starts = {helper: _submit(helper, _start, spec) for helper in helpers}
        self._latest = dict(self._starts)  # what each was last asked
        try:
            super().__init__(Replica(spec), listener)
        except BaseException:
            self.close()
            raise

    def _ask(self, helper: Helper, function: Callable[..., Any], *arguments: Any) -> Future:
        """Call `function` on the helper's replica. If that failed to start, the future holds the error."""
        start = self._starts[helper]
        self._latest[helper] = start if start.exception() else _submit(helper, _call, function, *arguments)
        return self._latest[helper]

    def map(
        self, function: Callable[..., Any], weights: Weights, arguments: Sequence[tuple[Any, ...]]
    ) -> list[Any]:
        started = [helper for helper, start in self._starts.items() if start.done()]
        workers = [None, *started]  # None is this process
        delegated = {}
        for number, call_arguments in enumerate(arguments):
            if helper := workers[number % len(workers)]:
                delegated[number] = helper, self._ask(helper, function, weights, *call_arguments)
        results = {
            number: function(self._replica, weights, *call_arguments)
            for number, call_arguments in enumerate(arguments)
            if number not in delegated
        }
        for number, (helper, future) in delegated.items():
            try:
                results[number] = future.result()
            except BrokenExecutor:
                self._listener(Notice("a worker's process died, so the others take its jobs", "job-lost"))
                self._starts.pop(helper, None)
                helper.close()
                results[number] = function(self._replica, weights, *arguments[number])
        return [results[number] for number in range(len(arguments))]

    def close(self) -> None:
        for helper in self._starts:
            latest = self._latest[helper]
            if latest.done() and not latest.exception():
                _submit(helper, _stop)
            else:
                helper.close()
