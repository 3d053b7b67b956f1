"""Gradients that are preconditioned as they are made: a vector's, and one that is its own sample."""

import math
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
    call.assign(gradient, call.ops.xp.multiply, gradient, _precondition(call, plan, side, frames, gradient))
    call.arena.release(frames)


def precondition_by_itself(call: LayerCall, gradient: Array) -> None:
    """The first estimate takes the gradient's rows for a minibatch, and any second one its columns."""
    if not (plan := call.preconditioning):
        return
    gains = [
        _precondition(call, plan, side, gradient.T if index else gradient, gradient, by_column=bool(index))
        for index, side in enumerate(plan.sides)
        if side
    ]
    call.assign(gradient, lambda: gradient * math.prod(gains))


def _precondition(
    call: LayerCall,
    plan: Preconditioning,
    side: Preconditioner,
    frames: Array,
    gradient: Array,
    by_column: bool = False,
) -> Array:
    """The sum of the preconditioned rows is the preconditioned sum, so this is a layer with one side.

    It returns the gain, which is still to be applied.
    """
    ops, (count, dim) = call.ops, frames.shape
    along = call.arena.take((count, side.rank), ops.dtype)

    def measure(refreshing: bool) -> None:
        ops.gemm(along, frames, side.basis[:, :dim].T, precise=True)
        if refreshing:
            ops.gemm(side.product[:, :dim], along.T, frames, precise=True)

    call.assign(side.energy, lambda: ops.xp.square(frames).sum(dtype=np.float64))
    for _ in range(plan.starting * (3 if count > side.rank else 1)):
        measure(True)
        ops.refresh([(side, count)])
    measure(plan.refreshing)
    ops.gemm(side.gram, along.T, along, precise=True)
    gain, room = call.scratch((1,), np.float64), call.scratch((side.rank * gradient.shape[by_column],))
    inputs, outputs = (None, side) if by_column else (side, None)
    ops.precondition([PreconditionedGradient(gradient, inputs, outputs, gain, room)])
    if plan.refreshing:
        ops.refresh([(side, count)])
    call.arena.release(along)
    return gain
