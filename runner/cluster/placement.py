"""How many workers a run has, and what each is given."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from components.backends.devices import gpu_count
from runner.cluster import autoscaling
from runner.cluster.connection import cluster_address, connect
from runner.cluster.cores import local_cores, local_threads
from runner.events import Listener, Notice
from runner.sections import WorkerSettings
from storage.errors import InputError

Resources = Mapping[str, float]


@dataclass(frozen=True)
class Placement:
    device: str
    least: int
    most: int
    expected: int  # how many fit now
    threads: int
    cpus: float  # what each worker reserves
    gpus: float


def _device(settings: WorkerSettings, gpus: float, where: str) -> str:
    if settings.device == "cuda" and not gpus:
        raise InputError(f"--device cuda needs a GPU, and {where}")
    return "cuda" if gpus and settings.device != "cpu" else "cpu"


def place_locally(settings: WorkerSettings, gpus: int) -> Placement:
    """On one machine, any number of workers fits: they share the cores and the GPUs."""
    device = _device(settings, gpus, "none can be used here; `descant doctor` says why")
    default = int(gpus / (settings.gpus_per_worker or 1)) if device == "cuda" else 1
    least, most = settings.worker_range or (default, default)
    workers = max(least, min(most, gpus if device == "cuda" else local_cores()))
    share = 0.0
    if device == "cuda":
        share = settings.gpus_per_worker or math.floor(1e4 / math.ceil(workers / gpus)) / 1e4
        if workers > gpus * int(1 / share):
            raise InputError(f"{workers} workers with {share:g} of a GPU each do not fit on {gpus} GPUs")
    threads = settings.threads or (1 if device == "cuda" else local_threads(workers))
    return Placement(device, workers, workers, workers, threads, 1, share)


def place_on_cluster(
    settings: WorkerSettings,
    nodes: Sequence[Resources],
    free: Resources,
    can_grow: Callable[[], bool] = lambda: False,
) -> Placement:
    """`nodes` holds each live node's resources. Workers that wait for room make an autoscaler grow."""
    gpus = sum(node.get("GPU", 0) for node in nodes)
    device = _device(settings, gpus or (settings.device == "cuda" and can_grow()), "the cluster has none")
    threads, share = settings.threads or 1, (settings.gpus_per_worker or 1.0) if device == "cuda" else 0.0
    cpus = 0 if device == "cuda" else threads  # a GPU worker needs little, and must not be kept off its GPU

    def fitting(resources: Resources) -> int:
        return int(resources.get("GPU", 0) * int(1 / share) if share else resources.get("CPU", 0) // cpus)

    capacity = sum(map(fitting, nodes))
    least, most = settings.worker_range or (max(1, capacity) if device == "cuda" else 1,) * 2
    if least > capacity and not can_grow():
        each = f"{share:g} GPU" if share else f"{cpus} CPU"
        raise InputError(
            f"--workers asks for {least}, and the cluster has room for {capacity} at {each} each"
        )
    return Placement(
        device, least, most, max(least, min(most, capacity, fitting(free))), threads, cpus, share
    )


@contextmanager
def place(settings: WorkerSettings, tell: Listener) -> Iterator[Placement]:
    """On the cluster that the settings name, which stays joined for the block, or else on this machine."""
    if not (address := cluster_address(settings.address)):
        yield place_locally(settings, 0 if settings.device == "cpu" else gpu_count())
        return
    with connect(address):
        import ray

        can_grow = cache(autoscaling.can_grow)
        is_undecided = settings.device == "auto" and not ray.cluster_resources().get("GPU") and can_grow()
        if is_undecided and not autoscaling.summon_gpu(settings.worker_wait, tell):
            tell(Notice("the autoscaler has no GPU to give, so the workers use CPUs"))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        yield place_on_cluster(settings, nodes, ray.available_resources(), can_grow)
