"""Refusing a run that cannot fit, which the system would otherwise kill without a word."""

from components.backends.memory import host_memory
from components.graph.network import Network
from runner.cluster.connection import cluster_address
from runner.cluster.placement import Placement
from runner.settings import Settings
from storage.errors import require

# The fewest copies that each holds, so that nothing that fits is refused.
_DRIVER_MODELS, _WORKER_MODELS, _WORKER_MINIBATCHES = 5, 3, 3


def check_memory(network: Network, settings: Settings, placement: Placement) -> None:
    workers = 0 if cluster_address(settings.address) or placement.device == "cuda" else placement.most
    model = network.weights.parameters.nbytes * (_DRIVER_MODELS + workers * _WORKER_MODELS)
    frames = (settings.minibatch_size or 1) * min(settings.chunk_width or [1])
    minibatches = 4 * frames * network.dims.get("input", 0) * workers * _WORKER_MINIBATCHES
    cause = (
        f"a network of {network.parameter_count:,} parameters"
        if model > minibatches
        else "a minibatch this large"
    )
    require(
        model + minibatches <= host_memory(),
        f"{cause} needs over {(model + minibatches) / 1e9:.1f} GB of memory with these workers, and there is"
        f" {host_memory() / 1e9:.1f} GB; use a smaller network or --minibatch-size, or fewer --workers",
    )
