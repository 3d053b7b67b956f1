"""Natural gradient for all layers at once: five launches to precondition, and seven to refresh."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from components.backends.cuda.launcher import Launcher
from components.backends.cuda.source import KERNELS
from components.backends.cuda.tables import multiply_all
from components.backends.natural_gradient import (
    DELTA,
    DROPPED_BITS,
    EPSILON,
    MIN_KEPT_ENERGY,
    ORTHOGONALITY,
    PreconditionedGradient,
    Preconditioner,
)
from components.matrix.arrays import Array

# The structs of the same names in the kernels.
_SIDE = np.dtype(",".join(["u8"] * 7 + ["f8"] * 3 + ["i4"] * 4))
_LAYER = np.dtype("u8, i4, i4")

_STATIC_SHARED_BYTES = 2048  # more than solve_subspaces declares
_SOURCE = KERNELS / "natural_gradient.cu"


def _side_row(ops: Launcher, side: Preconditioner, rows: int = 1, workspace: Array | None = None) -> tuple:
    """Return the fields of the kernels' struct Side for one preconditioner."""
    arrays = side.basis, side.overlap, side.gram, side.product, side.spectrum, side.energy
    addresses = *map(ops.device.address, arrays), 0 if workspace is None else ops.device.address(workspace)
    settings = side.estimation.alpha, side.estimation.forgetting(rows), rows
    return *addresses, *settings, side.estimation.dim, side.basis.shape[1], side.rank, 0


def precondition(ops: Launcher, layers: Sequence[PreconditionedGradient]) -> None:
    """Record `Backend.precondition`."""
    # The output side is the same work as the input side, on the transposed gradient.
    inputs = [(layer.gradient, layer.inputs) for layer in layers if layer.inputs]
    outputs = [(layer.gradient.T, layer.outputs) for layer in layers if layer.outputs]
    for pairs in (inputs, outputs):
        projections = ops.scratch(*((len(gradient), side.rank) for gradient, side in pairs))
        measure = []
        subtract = []
        for projection, (gradient, side) in zip(projections, pairs, strict=True):
            basis = side.basis[:, : gradient.shape[1]]
            measure.append((projection, gradient, basis.T))
            if pairs is inputs:
                subtract.append((gradient, projection, basis))
            else:  # a product's result cannot be a transposed view
                subtract.append((gradient.T, basis.T, projection.T))
        multiply_all(ops, measure)
        multiply_all(ops, subtract, alpha=-1.0, beta=1.0)

    sides: list[tuple] = []
    rows = []
    for layer in layers:
        rows.append((ops.device.address(layer.gain), len(sides), len(layer.sides)))
        sides += [_side_row(ops, side) for side in layer.sides]
    tables = ops.table(_LAYER, rows), ops.table(_SIDE, sides)
    kernels = ops.kernels(_SOURCE, np.float32)
    kernels.launch("set_gains", (len(layers),), (256,), *tables, MIN_KEPT_ENERGY, keep=layers)


def _workspace_size(rank: int) -> int:
    """Return the floats that an eigenproblem takes: two matrices of an even size, and some vectors."""
    size = rank + rank % 2
    return 2 * size * (size + 2)


def refresh(ops: Launcher, preconditioners: Sequence[tuple[Preconditioner, int]]) -> None:
    """Record `Backend.refresh`. An eigenproblem too large for shared memory is solved in scratch."""
    sides = [side for side, _ in preconditioners]
    capacity = (ops.device.shared_bytes - _STATIC_SHARED_BYTES) // 4
    large = [side for side in sides if _workspace_size(side.rank) > capacity]
    workspaces = dict(zip(large, ops.scratch(*((_workspace_size(s.rank),) for s in large)), strict=True))
    shared_bytes = 4 * max(
        (_workspace_size(side.rank) for side in sides if side not in workspaces), default=0
    )
    table = ops.table(
        _SIDE, [_side_row(ops, side, rows, workspaces.get(side)) for side, rows in preconditioners]
    )
    rank = max(side.rank for side in sides)
    kernels = ops.kernels(_SOURCE, np.float32)

    def for_each_side(name: str, *arguments: Any, shared_bytes: int) -> None:
        threads = 1024 if rank > 48 else 256 if rank > 16 else 64
        grid = (len(sides),)
        keep = sides, workspaces
        kernels.launch(name, grid, (threads,), table, *arguments, shared_bytes=shared_bytes, keep=keep)

    overlaps = [(side.overlap, side.basis, side.basis.T) for side in sides]
    kernels.launch("blend_subspaces", (rank, len(sides)), (128,), table)
    multiply_all(ops, [(side.gram, side.product, side.product.T) for side in sides])
    for_each_side("solve_subspaces", EPSILON, DELTA, shared_bytes=shared_bytes)
    multiply_all(ops, [(side.basis, side.gram, side.product) for side in sides])
    multiply_all(ops, overlaps)
    for_each_side("settle_subspaces", ORTHOGONALITY, DROPPED_BITS[ops.precision], shared_bytes=8 * rank)
    multiply_all(ops, overlaps)
