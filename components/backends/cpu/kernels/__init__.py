"""The Numba kernels of the layers and of the update."""
