"""Opening a backend that has passed its check."""

from components.backends.devices import open_device, precision_on
from components.backends.reference import Backend
from components.network.network import Network

PRECISIONS = ("auto", "fp32", "tf32", "bf16")


def open_backend(
    device: str, precision: str = "tf32", network: Network | None = None, threads: int = 1
) -> Backend:
    """Open the fastest backend for `device`, which is cpu or cuda. On a GPU it is checked on `network`."""
    if device == "cuda":
        gpu = open_device()
        from components.checks.tiers import choose_tier

        return choose_tier(gpu, precision_on(gpu.capability, precision), network)
    from components.checks.units import choose_unit

    return choose_unit(precision, threads)
