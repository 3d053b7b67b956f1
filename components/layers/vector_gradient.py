"""The gradient of a vector of parameters, which is the sum of one row for each frame."""

from collections.abc import Callable

import numpy as np

from components.backends.reference import Array
from components.graph.site import RowSurvey, Site
from components.natural_gradient import Preconditioner, Sandwich


def record_vector_gradient(site: Site, vector: int, by_frame: Callable[..., Array], *arrays: Array) -> None:
    """Row `vector` of the gradient becomes the sum of `by_frame(*arrays)`, preconditioned if it should be."""
    if site.gradient is None:
        return
    dim = site.gradient.shape[-1]
    gradient = site.gradient[vector : vector + 1]
    if not site.survey:
        site.assign(gradient, lambda *arrays: by_frame(*arrays).reshape(-1, dim).sum(axis=0), *arrays)
        return
    frames = site.arena.take((arrays[0].size // dim, dim), site.ops.dtype)
    site.assign(frames, by_frame, *arrays)
    site.assign(gradient, frames.sum, 0)
    _precondition(site, site.survey, site.survey.sides[vector], frames, gradient)
    site.arena.release(frames)


def _precondition(
    site: Site, survey: RowSurvey, side: Preconditioner, frames: Array, gradient: Array
) -> None:
    """The sum of the preconditioned rows is the preconditioned sum, so this is a layer with one side."""
    ops, (count, dim) = site.ops, frames.shape
    along = site.arena.take((count, side.rank), ops.dtype)

    def project() -> None:
        ops.gemm(along, frames, side.basis[:, :dim].T, precise=True)

    def refresh() -> None:
        ops.gemm(side.product[:, :dim], along.T, frames, precise=True)
        ops.refresh([(side, count)])

    site.assign(side.energy, lambda: ops.xp.square(frames).sum(dtype=np.float64))
    for _ in range(survey.starting * (3 if count > side.rank else 1)):
        project()
        refresh()
    project()
    ops.gemm(side.gram, along.T, along, precise=True)
    gain = site.scratch((1,), np.float64)
    ops.precondition([Sandwich(gradient, side, None, gain, site.scratch((side.rank,)))])
    site.assign(gradient, ops.xp.multiply, gradient, gain)
    if survey.refreshing:
        refresh()
    site.arena.release(along)
