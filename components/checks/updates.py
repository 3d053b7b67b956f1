"""Cases like those of `operations`, for the operations on parameters."""

from collections.abc import Iterator

import numpy as np

from components.backends.arguments import Control, UpdateTable
from components.backends.natural_gradient import Estimation, PreconditionedGradient, Preconditioner
from components.checks.agreement import ROUNDING, Bench, Result
from components.rounding import padded

Results = Iterator[Result]


def preconditioner(bench: Bench, dim: int, rank: int) -> Preconditioner:
    """Return a preconditioner in its initial state."""
    side = Preconditioner(bench.ops, Estimation(dim, rank, alpha=4.0, history=2000.0, period=4))
    for array, initial in zip(side.state, side.initial_state(), strict=True):
        bench.ops.upload(array, initial)
    return side


def measure(bench: Bench, side: Preconditioner, x: np.ndarray) -> None:
    """Give the preconditioner what a layer would measure of the minibatch `x`."""
    x = np.pad(x, [(0, 0), (0, side.basis.shape[1] - x.shape[1])])
    projection = x @ bench.ops.to_host(side.basis).T
    bench.ops.upload(side.energy, np.square(x).sum().reshape(1))
    bench.ops.upload(side.gram, projection.T @ projection)
    bench.ops.upload(side.product, projection.T @ x)


def _sizes(bench: Bench) -> list[tuple[int, int]]:
    """Return the dims and ranks of three preconditioners."""
    times, batch, dim = bench.shape
    return [(dim + 1, times), (batch + 4, batch), (2, 1)]


def precondition(bench: Bench) -> Results:
    ops = bench.ops
    first, second, third = _sizes(bench)
    pairs = [(first, second), (second, first), (third, None), (None, first)]
    gains = bench.put([5] * len(pairs), np.float64)
    scratch = ops.empty(((sum(bench.shape) + 8) ** 2,))
    gradients = []
    layers = []
    for index, pair in enumerate(pairs):
        inputs, outputs = (preconditioner(bench, *size) if size else None for size in pair)
        columns, rows = (size[0] if size else 1 for size in pair)
        gradients.append(bench.normal(rows, padded(columns)))
        layers.append(
            PreconditionedGradient(
                gradients[-1][:, :columns], inputs, outputs, gains[index : index + 1], scratch
            )
        )
        for side in layers[-1].sides:
            basis = bench.rng.standard_normal(side.basis.shape) / (2 * side.estimation.dim) ** 0.5
            basis[:, side.estimation.dim :] = 0
            ops.upload(side.basis, basis)
            ops.upload(side.overlap, basis @ basis.T)
            x = bench.rng.standard_normal((30, side.estimation.dim))
            if index == 2:  # a minibatch with no energy must give a gain of 1
                x[...] = 0
            measure(bench, side, x)
    ops.precondition(layers)
    yield from map(bench.result, (*gradients, gains))


def _set_random_state(bench: Bench, side: Preconditioner) -> None:
    """Set a state as if from earlier steps, which is the same on both backends however they round."""
    dim = side.estimation.dim
    rank = side.rank
    spectrum = np.sort(bench.rng.uniform(0.1, 2, rank + 1))[::-1]
    basis = np.zeros(side.basis.shape)
    damping = side.estimation.damping(spectrum)
    basis[:, :dim] = (np.linalg.qr(bench.rng.standard_normal((dim, rank)))[0] * np.sqrt(damping)).T
    for array, values in zip(side.state, (basis, spectrum, np.diag(damping)), strict=True):
        bench.ops.upload(array, values)


def refresh(bench: Bench) -> Results:
    """Check refreshing on three minibatches, the last of them not finite.

    The rows of W may have either sign, so WᵀW is compared.
    """
    sides = [preconditioner(bench, *size) for size in _sizes(bench)]
    for factor in (1, 3, np.inf):
        for side in sides:
            if factor > 1:
                _set_random_state(bench, side)
            dim = side.estimation.dim
            spread = factor / (1 + bench.rng.permutation(dim)) ** 0.3
            measure(bench, side, bench.rng.standard_normal((400, dim)) * spread)
        bench.ops.refresh([(side, 400) for side in sides])
        for side in sides:
            basis = bench.ops.to_host(side.basis).astype(float)
            overlap = bench.ops.to_host(side.overlap).astype(float)
            yield Result(basis.T @ basis, 2e-4 + ROUNDING[bench.precision])
            yield bench.result(side.spectrum, 2e-4)
            yield Result(1 + overlap - basis @ basis.T, ROUNDING["fp32"])


def refresh_steep(bench: Bench) -> Results:
    """Check that W stays orthogonal on minibatches of rank 2.

    Most of its directions are then rounding noise, and differ by backend.
    """
    sides = [preconditioner(bench, *size) for size in _sizes(bench)]
    for _ in range(2):
        for side in sides:
            mixing = bench.rng.standard_normal((2, side.estimation.dim)) * [[30], [1]]
            measure(bench, side, bench.rng.standard_normal((400, 2)) @ mixing)
        bench.ops.refresh([(side, 400) for side in sides])
        for side in sides:
            lengths = np.sqrt(side.estimation.damping(bench.ops.to_host(side.spectrum)))
            unit = bench.ops.to_host(side.basis) / lengths[:, None]
            yield Result(unit @ unit.T, 2e-3 + ROUNDING[bench.precision])


def update(bench: Bench) -> Results:
    times, batch, dim = bench.shape
    edges = np.cumsum([3, 5 * times * batch * dim, 2, dim, 1])  # the second stretch is frozen
    bounds = bench.put([edges[0:2], edges[2:4], edges[3:5]], np.int64)
    for momentum, limit, has_nan in (0, 0.0, False), (0.6, 0.05, False), (0, 50.0, True), (0.6, 50.0, True):
        gradient = bench.rng.standard_normal(edges[-1] + 2)
        gradient[edges[3]] = np.nan if has_nan else 1
        rules = [(1, 0.01, 0.1, momentum), (0.5, 0, 1000, momentum), (2, 0.3, 0, 0)]
        controls = {Control.LEARNING_RATE: 0.5, Control.L2_COUNT: 6, Control.STEP_SCALE: 1.3}
        trained = np.ones(len(gradient))
        trained[: edges[0]] = trained[edges[1] : edges[2]] = trained[edges[4] :] = 0
        table = UpdateTable(
            parameters=bench.put(0.01 * bench.rng.standard_normal(len(gradient))),
            gradient=bench.put(gradient),
            velocity=bench.put(trained * bench.rng.standard_normal(len(gradient))) if momentum else None,
            bounds=bounds,
            rules=bench.put(rules, np.float64),
            gains=bench.put([1.5, 0.8, 1], np.float64),
            controls=bench.controls({**controls, Control.MAX_CHANGE: limit}),
            counts=bench.put(np.arange(5), np.float64),
        )
        bench.ops.update(table)
        for array in (table.parameters, table.velocity, table.counts):
            if array is not None:
                yield bench.result(array)


def orthonormal_step(bench: Bench) -> Results:
    size = bench.shape[0] + 1
    for scale, width, factor in (0.8, 2, 1), (-1, 2, 1), (-1, 20, 1), (-1, 200, 1), (-1, 2, 0):
        weights = factor * bench.rng.standard_normal((size, width * size)) / (width * size) ** 0.5
        gram = bench.put(weights @ weights.T)
        bench.ops.orthonormal_step(gram, scale)
        yield bench.result(gram)


CASES = (precondition, refresh, refresh_steep, update, orthonormal_step)
