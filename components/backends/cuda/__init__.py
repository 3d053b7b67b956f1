"""The tuned CUDA backend: cuBLAS on views, fused kernels, and CUDA graphs."""

from components.backends.cuda.backend import CudaBackend

__all__ = ["CudaBackend"]
