"""Choosing a backend for a device."""

from components.backends.reference import Backend
from components.graph.network import Network
from storage.errors import InputError


def gpu_count() -> int:
    """The GPUs that this process can use."""
    return 0


def open_backend(device: str, precision: str = "tf32", network: Network | None = None) -> Backend:
    """The fastest backend for `device`, which is cpu or cuda."""
    if device == "cuda":
        raise InputError("--device cuda needs a GPU, and this machine has none")
    from components.backends.cpu import CpuBackend

    return CpuBackend()
