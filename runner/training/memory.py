"""A run's memory: what a worker is likely to take, and refusing a run that cannot fit."""

from components.backends.memory import host_memory
from components.network.network import Network
from runner.cluster.connection import cluster_address
from runner.cluster.placement import Placement
from runner.settings import Settings
from storage.errors import require

# The fewest copies that each holds, so that nothing that fits is refused.
_DRIVER_MODELS = 5
_WORKER_MODELS = 3
_WORKER_MINIBATCHES = 3
_LIKELY_MODELS = 8  # the copies that a worker probably holds
_PROCESS_BYTES = {"cpu": 400 << 20, "cuda": 1500 << 20}


def worker_bytes(network: Network, minibatch_frames: int, device: str) -> int:
    """Return a generous guess of the host memory that one worker takes."""
    # Fused layers store about half of their nodes' outputs.
    activations = 0 if device == "cuda" else 4 * minibatch_frames * sum(network.dims.values()) // 2
    return _PROCESS_BYTES[device] + _LIKELY_MODELS * network.weights.parameters.nbytes + activations


def check_memory(network: Network, settings: Settings, placement: Placement) -> None:
    """Refuse a run that cannot fit in this machine's memory. The system would kill it without a word."""
    workers = 0 if cluster_address(settings.address) or placement.device == "cuda" else placement.expected
    model = network.weights.parameters.nbytes * (_DRIVER_MODELS + workers * _WORKER_MODELS)
    frames = (settings.minibatch_size or 1) * min(settings.chunk_width or [1])
    minibatches = 4 * frames * network.dims.get("input", 0) * workers * _WORKER_MINIBATCHES
    if model > minibatches:
        cause = f"a network of {network.parameter_count:,} parameters"
    else:
        cause = "a minibatch this large"
    require(
        model + minibatches <= host_memory(),
        f"{cause} needs over {(model + minibatches) / 1e9:.1f} GB of memory with these workers, and there is"
        f" {host_memory() / 1e9:.1f} GB; use a smaller network or --minibatch-size, or fewer --workers",
    )
