"""What the other modules need to know about an array: its library, and whether its shape fits."""

from typing import Any

import numpy as np

Array = Any  # of NumPy or CuPy


def namespace(array: Array) -> Any:
    """Return NumPy or CuPy, whichever holds the array."""
    if isinstance(array, np.ndarray | np.generic):
        return np
    import cupy

    return cupy


def expect_shape(array: Array, shape: tuple[int, ...]) -> None:
    """Raise ValueError unless the array has this shape, where broadcasting would hide a mistake."""
    if array.shape != shape:
        raise ValueError(f"expected the shape {shape}, found {array.shape}")
