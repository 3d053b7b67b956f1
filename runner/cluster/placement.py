"""How many workers a run has, and what each is given."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial

from components.backends.devices import gpu_count
from components.backends.memory import host_memory
from runner.cluster import autoscaling
from runner.cluster.connection import cluster_address, connect
from runner.cluster.cores import local_cores, local_threads
from runner.events import Listener, Notice
from runner.sections import MAX_WORKERS, WorkerSettings
from storage.errors import InputError

Resources = Mapping[str, float]

_MEMORY_SHARE = 0.7  # that the workers may take
_SETTLING_SECONDS = 2.0
_MOST_RESERVED_THREADS = 4  # on a cluster; more would keep cores from others for little gain


@dataclass(frozen=True)
class Demand:
    """What a run's data and network ask of the machines. Until those are known, it sets no limit."""

    served: int = MAX_WORKERS  # the most workers that the data can use
    repaid: int = MAX_WORKERS  # the most that get enough work to repay their start
    worker_bytes: int = 1  # of the host's memory
    # What a run that is being resumed chose when it first started.
    kept_workers: int | None = None
    kept_threads: int | None = None

    def workers(self, fitting: int) -> int:
        """How many workers to use with no --workers, when the machines have room for `fitting`."""
        return self.kept_workers or max(1, min(fitting, self.served, self.repaid))

    def limited(self, asked: tuple[int, int]) -> tuple[int, int]:
        """The least and the most of --workers, each cut to what the data can use."""
        return min(asked[0], self.served), min(asked[1], self.served)


@dataclass(frozen=True)
class Placement:
    """The number of a run's workers, their device, and the resources of each."""

    device: str
    least: int  # jobs in a round
    most: int
    expected: int  # how many workers fit now
    threads: int
    cpus: float  # what each worker reserves
    gpus: float
    is_derived: bool = False  # whether the number is Descant's choice. Fewer workers may then share the jobs


Placer = Callable[[Demand], Placement]


def _device(settings: WorkerSettings, gpus: float, where: str) -> str:
    """`cuda` or `cpu`. `where` ends the error message if a GPU is required and there is none."""
    if settings.device == "cuda" and not gpus:
        raise InputError(f"--device cuda needs a GPU, and {where}")
    return "cuda" if gpus and settings.device != "cpu" else "cpu"


def place_locally(settings: WorkerSettings, gpus: int, demand: Demand | None = None) -> Placement:
    """Place workers on this machine. Any number fits on its cores, since they may share them."""
    demand = demand or Demand()
    device = _device(settings, gpus, "none can be used here; `descant doctor` says why")
    if settings.worker_range:
        least, most = demand.limited(settings.worker_range)
        jobs = max(least, min(most, gpus if device == "cuda" else local_cores()))
        workers = jobs
    else:
        if device == "cuda":
            fitting = gpus * int(1 / (settings.gpus_per_worker or 1))
        else:
            fitting = local_cores() // (settings.threads or 1)
        fitting = max(1, min(fitting, int(_MEMORY_SHARE * host_memory() / demand.worker_bytes)))
        jobs = demand.workers(fitting)
        workers = min(jobs, fitting)
    gpu_share = 0.0
    if device == "cuda":
        gpu_share = settings.gpus_per_worker or math.floor(1e4 / math.ceil(workers / gpus)) / 1e4
        if workers > gpus * int(1 / gpu_share):
            raise InputError(f"{workers} workers with {gpu_share:g} of a GPU each do not fit on {gpus} GPUs")
    spare_threads = 1 if device == "cuda" else local_threads(workers)
    threads = settings.threads or min(spare_threads, demand.kept_threads or spare_threads)
    return Placement(
        device,
        least=jobs,
        most=jobs,
        expected=workers,
        threads=threads,
        cpus=1,
        gpus=gpu_share,
        is_derived=not settings.worker_range,
    )


def place_on_cluster(
    settings: WorkerSettings,
    nodes: Sequence[Resources],
    free: Resources,
    can_grow: Callable[[], bool] = lambda: False,
    demand: Demand | None = None,
) -> Placement:
    """Place workers on a cluster whose live nodes have the resources `nodes`, of which `free` are unused.

    More than fit now are allowed if it can grow, since workers that wait for room make an autoscaler add
    nodes.
    """
    demand = demand or Demand()
    gpus = sum(node.get("GPU", 0) for node in nodes)
    device = _device(settings, gpus or (settings.device == "cuda" and can_grow()), "the cluster has none")
    gpu_share = (settings.gpus_per_worker or 1.0) if device == "cuda" else 0.0

    def fitting(resources: Resources, threads: int) -> int:
        if gpu_share:
            return int(resources.get("GPU", 0) * int(1 / gpu_share))
        return int(resources.get("CPU", 0) // threads)

    def fitting_now(threads: int) -> int:
        """How many workers fit in the nodes' cores or GPUs and memory, and in what others have left free."""
        total = 0
        for node in nodes:
            in_memory = _MEMORY_SHARE * node.get("memory", math.inf) / demand.worker_bytes
            total += int(min(fitting(node, threads), max(1, in_memory)))
        return min(total, fitting(free, threads))

    threads = settings.threads or 1
    capacity = sum(fitting(node, threads) for node in nodes)
    if settings.worker_range:
        least, most = demand.limited(settings.worker_range)
        needed = least
        expected = max(least, min(most, capacity, fitting(free, threads)))
    else:
        most = demand.workers(fitting_now(threads))
        least = most
        needed = 1
        expected = max(1, min(most, fitting_now(threads)))
        if device == "cpu" and not settings.threads:
            choices = range(1, (demand.kept_threads or _MOST_RESERVED_THREADS) + 1)
            threads = max((count for count in choices if fitting_now(count) >= most), default=1)
    if needed > capacity and not can_grow():
        reserved = f"{gpu_share:g} GPU" if gpu_share else f"{threads} CPU"
        raise InputError(
            f"--workers asks for {needed}, and the cluster has room for {capacity} at {reserved} each"
        )
    cpus = 0 if device == "cuda" else threads  # a GPU worker needs little, and must not be kept off its GPU
    return Placement(
        device, least, most, expected, threads, cpus, gpu_share, is_derived=not settings.worker_range
    )


@contextmanager
def place(settings: WorkerSettings, listener: Listener) -> Iterator[Placer]:
    """Give a function that places workers, on the cluster that the settings name or on this machine.

    The cluster stays joined for the block.
    """
    if not (address := cluster_address(settings.address)):
        yield partial(place_locally, settings, 0 if settings.device == "cpu" else gpu_count())
        return
    with connect(address):
        import ray

        can_grow = cache(autoscaling.can_grow)
        is_undecided = settings.device == "auto" and not ray.cluster_resources().get("GPU") and can_grow()
        if is_undecided and not autoscaling.request_gpu(settings.worker_wait, listener):
            listener(Notice("the autoscaler has no GPU to give, so the workers use CPUs"))

        def place_now(demand: Demand) -> Placement:
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            return place_on_cluster(settings, nodes, _free_resources(), can_grow, demand)

        yield place_now


def _free_resources() -> Resources:
    """The cluster's unused resources, after up to two seconds for them to settle.

    Ray reports late on what this job's own tasks and actors have just given back.
    """
    import ray

    deadline = time.monotonic() + _SETTLING_SECONDS
    while True:
        free = ray.available_resources()
        total = ray.cluster_resources()
        is_all_free = all(free.get(name, 0) >= total.get(name, 0) for name in ("CPU", "GPU"))
        if is_all_free or time.monotonic() > deadline:
            return free
        time.sleep(_SETTLING_SECONDS / 20)


def find_device(settings: WorkerSettings, listener: Listener) -> str:
    """The kind of device that the workers would train on: `cuda` or `cpu`."""
    with place(settings, listener) as placer:
        return placer(Demand(served=1)).device
