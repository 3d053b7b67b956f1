"""The gradient of a vector of parameters, which is the sum of one row for each frame."""

from collections.abc import Callable

import numpy as np

from components.backends.natural_gradient import PreconditionedGradient, Preconditioner
from components.matrix.arrays import Array
from components.steps.call import LayerCall, Preconditioning


def record_vector_gradient(
    call: LayerCall, vector: int, by_frame: Callable[..., Array], *arrays: Array
) -> None:
    """Row `vector` of the gradient becomes the sum of `by_frame(*arrays)`, preconditioned if it should be."""
    if call.gradient is None:
        return
    dim = call.gradient.shape[-1]
    gradient = call.gradient[vector : vector + 1]
    plan = call.preconditioning
    if not plan or not (side := plan.sides[vector]):
        call.assign(gradient, lambda *arrays: by_frame(*arrays).reshape(-1, dim).sum(axis=0), *arrays)
        return
    frames = call.arena.take((arrays[0].size // dim, dim), call.ops.dtype)
    call.assign(frames, by_frame, *arrays)
    call.assign(gradient, frames.sum, 0)
    _precondition(call, plan, side, frames, gradient)
    call.arena.release(frames)


def _precondition(
    call: LayerCall, plan: Preconditioning, side: Preconditioner, frames: Array, gradient: Array
) -> None:
    """The sum of the preconditioned rows is the preconditioned sum, so this is a layer with one side."""
    ops, (count, dim) = call.ops, frames.shape
    along = call.arena.take((count, side.rank), ops.dtype)

    def project() -> None:
        ops.gemm(along, frames, side.basis[:, :dim].T, precise=True)

    def refresh() -> None:
        ops.gemm(side.product[:, :dim], along.T, frames, precise=True)
        ops.refresh([(side, count)])

    call.assign(side.energy, lambda: ops.xp.square(frames).sum(dtype=np.float64))
    for _ in range(plan.starting * (3 if count > side.rank else 1)):
        project()
        refresh()
    project()
    ops.gemm(side.gram, along.T, along, precise=True)
    gain = call.scratch((1,), np.float64)
    ops.precondition([PreconditionedGradient(gradient, side, None, gain, call.scratch((side.rank,)))])
    call.assign(gradient, ops.xp.multiply, gradient, gain)
    if plan.refreshing:
        refresh()
    call.arena.release(along)
