"""The pool that a run's placement calls for."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial

from components.backends.devices import gpu_count
from runner.cluster.connection import cluster_address, connect
from runner.cluster.placement import Placement
from runner.cluster.processes import borrow_helpers, dismiss_helpers
from runner.events import Listener, Notice, StageStarted
from runner.sections import WorkerSettings
from runner.workers.helpers import MOST_WORKERS, HelperProcessPool
from runner.workers.pool import LocalPool, ReplicaPool
from runner.workers.replica import Replica, ReplicaSpec

PoolOpener = Callable[[ReplicaSpec, Placement, WorkerSettings, Listener], AbstractContextManager[ReplicaPool]]


@contextmanager
def open_pool(
    spec: ReplicaSpec, placement: Placement, settings: WorkerSettings, listener: Listener
) -> Iterator[ReplicaPool]:
    """Start the workers for the block: in this process, in helper processes, or in Ray actors.

    On this machine, one worker needs no Ray, and nor do the few that a default may choose on a CPU.
    """
    address = cluster_address(settings.address)
    is_helped = placement.is_derived and placement.device == "cpu" and placement.most <= MOST_WORKERS
    dismiss_helpers(but=MOST_WORKERS - 1)
    if not address and placement.expected == 1:
        yield LocalPool(Replica(spec), listener)
        return
    if not address and is_helped:
        with (
            borrow_helpers(placement.expected - 1) as helpers,
            closing(HelperProcessPool(spec, helpers, listener)) as helped,
        ):
            yield helped
        return
    if placement.expected < placement.most:
        listener(
            Notice(f"{placement.expected} of up to {placement.most} workers fit now; more join as they can")
        )
    listener(StageStarted(f"starting {placement.expected} workers"))
    with connect(address, cpus=placement.expected, gpus=gpu_count() if placement.gpus and not address else 0):
        from runner.workers.actors import ActorPool

        pool = ActorPool(
            partial(Replica, spec), placement, listener, settings.job_timeout, settings.worker_wait
        )
        with closing(pool):
            yield pool
