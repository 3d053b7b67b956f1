"""Launching the kernels that walk over an array as kernels/sweep.cuh describes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from components.backends.arguments import BFLOAT16
from components.backends.cuda.launcher import Kernels, Launcher
from components.backends.cuda.source import KERNELS
from components.matrix.arrays import Array
from components.rounding import ceil_div

_LANES = 8  # as LANES in sweep.cuh
_RESIDENT = 4  # blocks on a multiprocessor at once, as RESIDENT there
_WIDE_PACK = 4  # columns that a thread takes at once, where alignment allows


def pitch(array: Array) -> int:
    """Return the distance in elements between the rows of a matrix, or of a column range of activations."""
    *outer, dim = array.shape
    steps = [stride // array.itemsize for stride in array.strides]
    distances = {steps[-2]} if outer[-1] > 1 else set()
    if len(outer) == 2 and outer[0] > 1:
        distances.add(steps[0] / outer[1])
    if len(distances) > 1 or (dim > 1 and steps[-1] != 1):
        raise ValueError(f"the rows of an array with strides {array.strides} are not evenly spaced")
    return int(distances.pop()) if distances else dim


def any_type(array: Array) -> tuple[Array, bool, int]:
    """Return a kernel's arguments for an array that may be float32 or bf16: itself, which, and its pitch."""
    if array.dtype not in (np.float32, BFLOAT16):
        raise TypeError(f"expected float32 or bfloat16, not {array.dtype}")
    return array, array.dtype == BFLOAT16, pitch(array)


def kernels_for(ops: Launcher, file: str, arrays: Sequence[Array | None]) -> tuple[Kernels, int]:
    """Return the file compiled for the first array's type, and the widest pack that all are aligned for."""
    present = [array for array in arrays if array is not None]
    aligned = all(
        size % _WIDE_PACK == 0
        for array in present
        for size in (array.shape[-1], pitch(array), ops.device.address(array) // array.itemsize)
    )
    pack = _WIDE_PACK if aligned else 1
    return ops.kernels(KERNELS / file, present[0].dtype, pack), pack


class Sweep:
    """The grid for walking over an array, and the kernels compiled to suit it.

    `arrays` are those that the kernels take packs of. The first gives the shape, apart from `times`.
    """

    def __init__(self, ops: Launcher, file: str, *arrays: Any, times: int | None = None) -> None:
        self._kernels, pack = kernels_for(ops, file, arrays)
        shape = arrays[0].shape
        times = shape[0] if times is None else times
        batch = shape[1] if len(shape) > 2 else 1
        self.dim = shape[-1]
        tiles = ceil_div(self.dim, 32 * pack)
        # As many blocks as run at once and no more, so that no second wave runs half empty.
        lanes = ops.device.multiprocessors * _RESIDENT // max(tiles, 1) * _LANES
        groups = min(times, max(lanes // max(batch, 1), 1))
        self.slabs = ceil_div(groups * batch, _LANES)
        self.blocks = self.slabs * tiles
        self.rows = times * batch
        self._extent = times, batch, self.dim, groups

    def launch(self, name: str, *arguments: Any) -> None:
        """Record a launch. The kernel's first four arguments, the extent of the walk, are added here."""
        self._kernels.launch(name, (self.blocks,), (32, _LANES), *self._extent, *arguments)

    def total(self, name: str, partial: Array | None, *arguments: Any) -> None:
        """Launch the second stage of a sum down the columns. With no `partial`, the sums are zero."""
        slabs = 0 if partial is None else self.slabs
        grid = (ceil_div(self.dim, 32),)
        self._kernels.launch(name, grid, (32, _LANES), partial, slabs, self.dim, *arguments)
