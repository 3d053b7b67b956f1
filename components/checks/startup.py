"""Opening a backend that has passed its check."""

from components.backends.devices import open_device
from components.backends.reference import Backend
from components.graph.network import Network


def open_backend(device: str, precision: str = "tf32", network: Network | None = None) -> Backend:
    """The fastest backend for `device`, which is cpu or cuda. On a GPU it is first checked on `network`."""
    if device == "cuda":
        gpu = open_device()
        from components.checks.tiers import choose_tier

        return choose_tier(gpu, precision, network)
    from components.backends.cpu import CpuBackend

    return CpuBackend()
