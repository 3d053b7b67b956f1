"""A few replicas on one machine, with no Ray: it would take longer to start than a short run takes."""

from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Future
from typing import Any

from components.graph.weights import Weights
from runner.cluster.processes import ProcessPool
from runner.events import Listener, Notice
from runner.workers.pool import LocalPool
from runner.workers.replica import Replica, ReplicaSpec

MOST_WORKERS = 4  # Ray's actors add up so many changes in the same order, and so give the same model

_replica: Replica | None = None  # of a helper process


def _start(spec: ReplicaSpec) -> None:
    global _replica
    _replica = Replica(spec)
    _replica.describe()  # the driver's own replica says the same


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(_replica, *arguments)


class HelpedPool(LocalPool):
    """One replica in this process, and others in helper processes.

    A job gives the same result anywhere, so this process takes those of a helper that has died or has yet
    to start.
    """

    def __init__(self, spec: ReplicaSpec, workers: int, tell: Listener) -> None:
        self._tell = tell
        helpers = [ProcessPool(1) for _ in range(workers - 1)]
        self._starts = {helper: helper.submit(_start, spec) for helper in helpers}
        try:
            super().__init__(Replica(spec), tell)
        except BaseException:
            self.close()
            raise

    def _submit(self, helper: ProcessPool, function: Callable[..., Any], *arguments: Any) -> Future:
        try:
            self._starts[helper].result()
            return helper.submit(_call, function, *arguments)
        except BrokenExecutor as error:
            failure: Future = Future()
            failure.set_exception(error)
            return failure

    def map(
        self, function: Callable[..., Any], weights: Weights, arguments: Sequence[tuple[Any, ...]]
    ) -> list[Any]:
        workers = [None, *(helper for helper, start in self._starts.items() if start.done())]
        given = {}
        for number, each in enumerate(arguments):
            if helper := workers[number % len(workers)]:
                given[number] = helper, self._submit(helper, function, weights, *each)
        results = {
            number: function(self._replica, weights, *each)
            for number, each in enumerate(arguments)
            if number not in given
        }
        for number, (helper, future) in given.items():
            try:
                results[number] = future.result()
            except BrokenExecutor:
                self._tell(Notice("a worker's process died, so the others take its jobs", "job-lost"))
                self._starts.pop(helper, None)
                helper.close()
                results[number] = function(self._replica, weights, *arguments[number])
        return [results[number] for number in range(len(arguments))]

    def close(self) -> None:
        for helper in self._starts:
            helper.close()
