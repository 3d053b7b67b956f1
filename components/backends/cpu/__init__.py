"""The tuned CPU backend: matrix products on views, and Numba kernels for all else that a TDNN-F step does."""

from components.backends.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
