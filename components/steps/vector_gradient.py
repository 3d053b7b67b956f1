"""Gradients that are preconditioned during the backward pass, rather than in the update."""

import math
from collections.abc import Callable

import numpy as np

from components.backends.natural_gradient import PreconditionedGradient, Preconditioner
from components.matrix.arrays import Array
from components.steps.call import LayerCall, Preconditioning


def record_vector_gradient(
    call: LayerCall, vector: int, by_frame: Callable[..., Array], *arrays: Array
) -> None:
    """Set row `vector` of the gradient to the sum over frames of `by_frame(*arrays)`.

    If the call has a preconditioner for that row, the sum is preconditioned.
    """
    if call.gradient is None:
        return
    dim = call.gradient.shape[-1]
    gradient = call.gradient[vector : vector + 1]
    plan = call.preconditioning
    side = plan.sides[vector] if plan else None
    if not plan or not side:
        call.assign(gradient, lambda *arrays: by_frame(*arrays).reshape(-1, dim).sum(axis=0), *arrays)
        return
    frames = call.arena.take((arrays[0].size // dim, dim), call.ops.dtype)
    call.assign(frames, by_frame, *arrays)
    call.assign(gradient, frames.sum, 0)
    gain = _precondition(call, plan, side, frames, gradient)
    call.assign(gradient, call.ops.xp.multiply, gradient, gain)
    call.arena.release(frames)


def precondition_by_itself(call: LayerCall, gradient: Array) -> None:
    """Precondition a gradient with estimates that are fitted to the gradient itself.

    The first estimate takes its rows for a minibatch, and any second one its columns.
    """
    plan = call.preconditioning
    if not plan:
        return
    gains = []
    for index, side in enumerate(plan.sides):
        if side:
            by_column = index > 0
            samples = gradient.T if by_column else gradient
            gains.append(_precondition(call, plan, side, samples, gradient, by_column))
    call.assign(gradient, lambda: gradient * math.prod(gains))


def _precondition(
    call: LayerCall,
    plan: Preconditioning,
    side: Preconditioner,
    frames: Array,
    gradient: Array,
    by_column: bool = False,
) -> Array:
    """Precondition `gradient` by an estimate that measures `frames`, and return the gain still to be applied.

    The sum of the preconditioned rows is the preconditioned sum, so this is like a layer with one side.
    """
    ops = call.ops
    count, dim = frames.shape
    projection = call.arena.take((count, side.rank), ops.dtype)

    def measure(refreshing: bool) -> None:
        ops.gemm(projection, frames, side.basis[:, :dim].T, precise=True)
        if refreshing:
            ops.gemm(side.product[:, :dim], projection.T, frames, precise=True)

    call.assign(side.energy, lambda: ops.xp.square(frames).sum(dtype=np.float64))
    for _ in range(plan.initial_refreshes(count, side.rank)):
        measure(refreshing=True)
        ops.refresh([(side, count)])
    measure(plan.refreshing)
    ops.gemm(side.gram, projection.T, projection, precise=True)
    gain = call.scratch((1,), np.float64)
    if by_column:
        scratch = call.scratch((side.rank * gradient.shape[1],))
        layer = PreconditionedGradient(gradient, inputs=None, outputs=side, gain=gain, scratch=scratch)
    else:
        scratch = call.scratch((side.rank * gradient.shape[0],))
        layer = PreconditionedGradient(gradient, inputs=side, outputs=None, gain=gain, scratch=scratch)
    ops.precondition([layer])
    if plan.refreshing:
        ops.refresh([(side, count)])
    call.arena.release(projection)
    return gain
