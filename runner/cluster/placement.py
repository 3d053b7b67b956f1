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
    kept_workers: int | None = None  # as a run that resumes first chose, like the next
    kept_threads: int | None = None

    def workers(self, fitting: int) -> int:
        """With no --workers. `fitting` is how many the cores or the GPUs, and the memory, have room for."""
        return self.kept_workers or max(1, min(fitting, self.served, self.repaid))

    def limited(self, asked: tuple[int, int]) -> tuple[int, int]:
        """The least and the most of --workers."""
        return min(asked[0], self.served), min(asked[1], self.served)


@dataclass(frozen=True)
class Placement:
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
    if settings.device == "cuda" and not gpus:
        raise InputError(f"--device cuda needs a GPU, and {where}")
    return "cuda" if gpus and settings.device != "cpu" else "cpu"


def place_locally(settings: WorkerSettings, gpus: int, demand: Demand | None = None) -> Placement:
    """On one machine, any number of workers that is asked for fits: they share the cores and the GPUs."""
    demand = demand or Demand()
    device = _device(settings, gpus, "none can be used here; `descant doctor` says why")
    if settings.worker_range:
        least, most = demand.limited(settings.worker_range)
        jobs = workers = max(least, min(most, gpus if device == "cuda" else local_cores()))
    else:
        if device == "cuda":
            fitting = gpus * int(1 / (settings.gpus_per_worker or 1))
        else:
            fitting = local_cores() // (settings.threads or 1)
        fitting = max(1, min(fitting, int(_MEMORY_SHARE * host_memory() / demand.worker_bytes)))
        jobs = demand.workers(fitting)
        workers = min(jobs, fitting)
    share = 0.0
    if device == "cuda":
        share = settings.gpus_per_worker or math.floor(1e4 / math.ceil(workers / gpus)) / 1e4
        if workers > gpus * int(1 / share):
            raise InputError(f"{workers} workers with {share:g} of a GPU each do not fit on {gpus} GPUs")
    spare_threads = 1 if device == "cuda" else local_threads(workers)
    threads = settings.threads or min(spare_threads, demand.kept_threads or spare_threads)
    return Placement(device, jobs, jobs, workers, threads, 1, share, is_derived=not settings.worker_range)


def place_on_cluster(
    settings: WorkerSettings,
    nodes: Sequence[Resources],
    free: Resources,
    can_grow: Callable[[], bool] = lambda: False,
    demand: Demand | None = None,
) -> Placement:
    """`nodes` holds each live node's resources. Workers that wait for room make an autoscaler grow."""
    demand = demand or Demand()
    gpus = sum(node.get("GPU", 0) for node in nodes)
    device = _device(settings, gpus or (settings.device == "cuda" and can_grow()), "the cluster has none")
    share = (settings.gpus_per_worker or 1.0) if device == "cuda" else 0.0

    def fitting(resources: Resources, threads: int) -> int:
        if share:
            return int(resources.get("GPU", 0) * int(1 / share))
        return int(resources.get("CPU", 0) // threads)

    def fitting_now(threads: int) -> int:
        """By the nodes' cores or GPUs, their memory, and what others have left free."""
        in_memory = (_MEMORY_SHARE * node.get("memory", math.inf) / demand.worker_bytes for node in nodes)
        by_node = (
            min(fitting(node, threads), max(1, room)) for node, room in zip(nodes, in_memory, strict=True)
        )
        return min(sum(map(int, by_node)), fitting(free, threads))

    threads = settings.threads or 1
    capacity = sum(fitting(node, threads) for node in nodes)
    if settings.worker_range:
        least, most = demand.limited(settings.worker_range)
        needed = least
        expected = max(least, min(most, capacity, fitting(free, threads)))
    else:
        least = most = demand.workers(fitting_now(threads))
        needed = 1
        expected = max(1, min(most, fitting_now(threads)))
        if device == "cpu" and not settings.threads:
            choices = range(1, (demand.kept_threads or _MOST_RESERVED_THREADS) + 1)
            threads = max((count for count in choices if fitting_now(count) >= most), default=1)
    if needed > capacity and not can_grow():
        each = f"{share:g} GPU" if share else f"{threads} CPU"
        raise InputError(
            f"--workers asks for {needed}, and the cluster has room for {capacity} at {each} each"
        )
    cpus = 0 if device == "cuda" else threads  # a GPU worker needs little, and must not be kept off its GPU
    return Placement(
        device, least, most, expected, threads, cpus, share, is_derived=not settings.worker_range
    )


@contextmanager
def place(settings: WorkerSettings, listener: Listener) -> Iterator[Placer]:
    """On the cluster that the settings name, which stays joined for the block, or else on this machine."""
    if not (address := cluster_address(settings.address)):
        yield partial(place_locally, settings, 0 if settings.device == "cpu" else gpu_count())
        return
    with connect(address):
        import ray

        can_grow = cache(autoscaling.can_grow)
        is_undecided = settings.device == "auto" and not ray.cluster_resources().get("GPU") and can_grow()
        if is_undecided and not autoscaling.summon_gpu(settings.worker_wait, listener):
            listener(Notice("the autoscaler has no GPU to give, so the workers use CPUs"))

        def place_now(demand: Demand) -> Placement:
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            return place_on_cluster(settings, nodes, _free_resources(), can_grow, demand)

        yield place_now


def _free_resources() -> Resources:
    """Ray reports late on what this job's own tasks and actors have just given back."""
    import ray

    deadline = time.monotonic() + _SETTLING_SECONDS
    while True:
        free, total = ray.available_resources(), ray.cluster_resources()
        is_all_free = all(free.get(name, 0) >= total.get(name, 0) for name in ("CPU", "GPU"))
        if is_all_free or time.monotonic() > deadline:
            return free
        time.sleep(_SETTLING_SECONDS / 20)


def find_device(settings: WorkerSettings, listener: Listener) -> str:
    """The kind that the workers would train on."""
    with place(settings, listener) as placer:
        return placer(Demand(served=1)).device
