"""A case for each operation on activations. It runs the operation in its several modes, and yields results.

A result is a whole array, so that a write outside the view it was meant for shows too.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from components.backends.arguments import (
    Activation,
    ActivationKind,
    Bypass,
    Chunks,
    Control,
    Energy,
    Normalization,
    Splicing,
    TimeMap,
)
from components.checks import sequences
from components.checks.agreement import ROUNDING, Bench, Result
from components.checks.chain import chain
from components.steps.call import rows
from storage.codec.compressed import CompressedMatrix

Results = Iterator[Result]


def decode_chunks(bench: Bench) -> Results:
    times, batch, dim = bench.shape
    rng = bench.rng
    lengths = rng.integers(1, 3 * times + 9, batch)
    methods = itertools.cycle((2, 5, 3, 1))
    blobs = [CompressedMatrix.encode(rng.standard_normal((n, dim)), next(methods)).blob for n in lengths]
    scale, offset = rng.standard_normal((2, batch, dim), np.float32)
    chunks = Chunks(blobs, rng.integers(-times - 1, lengths + 2), times, scale, offset)
    target = bench.normal(*bench.shape)
    bench.ops.feed(target, bench.ops.stage_chunks(chunks))
    yield bench.result(target, 1e-12)  # bit for bit


def fill(bench: Bench) -> Results:
    times, batch, dim = bench.shape
    target = bench.activations(times * batch, dim + 8)
    bench.ops.fill(target[:, 4:-4], 1.5)
    yield bench.result(target)


def scaled_copy(bench: Bench) -> Results:
    times, batch, dim = bench.shape
    for make_target, make_source, accumulate, skip in (
        (bench.activations, bench.activations, True, 4),
        (bench.activations, bench.normal, False, 4),
        (bench.normal, bench.activations, True, 1),
        (bench.normal, bench.normal, False, 0),
    ):
        target = make_target(times * batch, dim + 8)
        source = make_source(times * batch, dim + 4)
        bench.ops.scaled_copy(target[:, skip : skip + dim], source[:, :dim], 0.7, accumulate)
        yield bench.result(target)


def copy_times(bench: Bench) -> Results:
    times, batch, dim = bench.shape
    rng = bench.rng
    starts = np.cumsum([0, *rng.integers(1, 4, times)])
    indexes = rng.permutation(times + 2)[:times], starts, rng.integers(times, size=starts[-1])
    time_map = TimeMap(*(bench.put(array, np.int32) for array in indexes))
    for accumulate, source in (True, bench.activations()), (False, bench.normal(times, batch, dim + 4)):
        target = bench.activations(times + 2, batch, dim + 8)
        bench.ops.copy_times(target[:, :, 4:-4], source[:, :, :dim], time_map, -0.6, accumulate)
        yield bench.result(target)


def affine(bench: Bench) -> Results:
    m, k, n = bench.shape
    c = bench.activations(m, n)
    weights = bench.activations(n, k + 1)
    bench.ops.affine(c, bench.activations(m, k), weights[:, :k].T, weights[:, k:])
    yield bench.result(c, ROUNDING[bench.precision])


def gemm(bench: Bench) -> Results:
    m, k, n = bench.shape
    for index, (a_transposed, b_transposed) in enumerate(itertools.product((False, True), repeat=2)):
        a = bench.activations(k, m + 3)[:, 3:].T if a_transposed else bench.activations(m, k + 8)[:, :k]
        b = bench.activations(n, k + 1)[:, :k].T if b_transposed else bench.activations(k, n + 8)[:, 8:]
        c = (bench.normal if a_transposed else bench.activations)(m, n + 5)
        bench.ops.gemm(c[:, 2:-3], a, b, 0.5, float(index % 3))
        yield bench.result(c, bench.operand_rounding)
    c = bench.put(np.full((m, n), np.nan))  # which beta = 0 must not read
    bench.ops.gemm(c, bench.normal(m, k), bench.normal(n, k).T, precise=True)
    yield bench.result(c)


def set_rows(bench: Bench) -> Results:
    target = bench.activations()
    bench.ops.set_rows(rows(target), bench.activations(bench.shape[2], 5)[:, 3:4])
    yield bench.result(target)


def column_sums(bench: Bench) -> Results:
    target = bench.normal(bench.shape[2], 5)
    bench.ops.column_sums(target[:, 3:4], rows(bench.activations()))
    yield bench.result(target)


def _energy(bench: Bench, start: float | None) -> Energy:
    return Energy(bench.put([7], np.float64), bench.put((np.arange(bench.shape[0]) + 2) % 3), start)


def sum_squares(bench: Bench) -> Results:
    for start in (None, 0.0, 11.0):
        energy = _energy(bench, start)
        bench.ops.sum_squares(energy, bench.activations())
        yield bench.result(energy.total, bench.operand_rounding)


def copy_all(bench: Bench) -> Results:
    times, batch, dim = bench.shape
    targets = bench.activations(times * batch + 1, dim + 3), bench.activations(dim, times)
    sources = bench.normal(times * batch, dim + 1)[:, 1:], bench.normal(times, dim + 2)[:, 2:].T
    bench.ops.copy_all([(targets[0][1:, :dim], sources[0]), (targets[1], sources[1])])
    yield from map(bench.result, targets)


def grams(bench: Bench) -> Results:
    times, batch, dim = bench.shape
    pairs = [
        (bench.normal(n, n), bench.activations(m, n + 3)[:, :n]) for m, n in ((batch, dim), (1100, times))
    ]
    bench.ops.grams(pairs)
    yield from (bench.result(gram) for gram, _ in pairs)


def splice(bench: Bench) -> Results:
    times, batch, dim = bench.shape
    for taps, interleaved, spare in (2, False, 4), (3, True, 0), (1, False, 1):
        splicing = Splicing(
            bench.put(bench.rng.integers(-1, times + 2, (taps, times)), np.int32), interleaved
        )
        spliced = bench.activations(times, batch, taps * dim + spare)
        narrow = bench.activations()
        bench.ops.splice(spliced, bench.activations(times + 2, batch, dim), splicing, ones=spare > 0)
        source = bench.activations(times + 2, batch, taps * dim + 2 * spare)[:, :, spare:]
        energy = _energy(bench, 2.0)
        bench.ops.unsplice(narrow, source, splicing, accumulate=interleaved, energy=energy)
        yield from map(bench.result, (spliced, narrow))
        yield bench.result(energy.total, ROUNDING[bench.precision])


def _activation(bench: Bench, kind: ActivationKind, block_dim: int) -> Activation:
    """Return an activation with a history by which about a third of the units need each kind of repair."""
    count = 1000.0 * bench.shape[0] * bench.shape[1]
    history = count * bench.rng.choice([0.01, 0.5, 0.99], 2 * bench.shape[2])
    statistics = bench.put([*history, count], np.float64)
    return Activation(kind, statistics, block_dim, lower=0.05, upper=0.95, repair_scale=0.1)


def activation(bench: Bench) -> Results:
    dim = bench.shape[2]
    blocked = ActivationKind.RELU, dim if dim % 2 else dim // 2
    for kind, block_dim in [*((kind, dim) for kind in ActivationKind), blocked]:
        with_history = _activation(bench, kind, block_dim)
        fresh = replace(with_history, statistics=bench.put(np.zeros(2 * dim + 1), np.float64))
        x, y, dy, dx = (bench.activations() for _ in range(4))
        for variant in (fresh, replace(fresh, statistics=None)):
            bench.ops.activation_forward(variant, x, y)
            yield from map(bench.result, (y, fresh.statistics))
        for variant in (with_history, replace(fresh, statistics=None)):
            bench.ops.activation_backward(variant, x, dy, dx)
            yield bench.result(dx)


def normalize(bench: Bench) -> Results:
    times, batch, dim = bench.shape
    rng = bench.rng
    controls = bench.controls({Control.STATISTICS_DECAY: 0.8})
    part = dim if dim % 3 else dim // 3
    for from_batch, fused, accumulate, count, block in (
        (True, True, True, 40, dim),
        (True, True, False, 40, part),
        (True, False, False, 0, dim),
        (False, True, False, 40, part),
        (False, False, False, 0, dim),
    ):
        stored = count * np.concatenate([rng.uniform(-0.5, 0.5, block), rng.uniform(1, 2, block), [1]])
        norm = Normalization(
            statistics=bench.put(stored, np.float64),
            from_batch=from_batch,
            epsilon=0.1,
            target_rms=0.7,
            controls=controls,
            moments=bench.normal(2, dim),
        )
        x, y, dy, dx = (bench.activations() for _ in range(4))
        dx = dy if accumulate else dx
        results = [y, dx, norm.moments, norm.statistics]
        if fused:
            relu = _activation(bench, ActivationKind.RELU, block)
            source = bench.activations(times + 2, batch, dim)
            bypass = Bypass(source, bench.put(rng.permutation(times + 2)[:times], np.int32), 0.66, accumulate)
            norm = replace(norm, relu=relu, mask=bench.normal(batch, dim), bypass=bypass)
            results += [relu.statistics, source]
        energies = [_energy(bench, start) if from_batch else None for start in (3.0, None)]
        bench.ops.normalize_forward(replace(norm, energy=energies[0]), x, y)
        repeated = bench.activations()
        bench.ops.normalize_forward(replace(norm, repeated=True), x, repeated)
        results.append(repeated)
        bench.ops.normalize_backward(replace(norm, energy=energies[1]), x, dy, dx)
        yield from map(bench.result, results)
        yield from (bench.result(energy.total, ROUNDING[bench.precision]) for energy in energies if energy)


def normalize_not_finite(bench: Bench) -> Results:
    """Check that a NaN reaches the output, where it gets the update dropped, and spares the statistics."""
    dim = bench.shape[2]
    values = bench.rng.standard_normal(bench.shape)
    values[0, 0, -1] = np.nan
    statistics = bench.put([*[1] * dim, *[5] * dim, 4], np.float64)
    norm = Normalization(
        statistics,
        from_batch=True,
        epsilon=0.1,
        target_rms=1,
        controls=bench.controls({Control.STATISTICS_DECAY: 1.0}),
        moments=bench.normal(2, dim),
        relu=Activation(
            ActivationKind.RELU, statistics=None, block_dim=dim, lower=0, upper=1, repair_scale=0
        ),
    )
    y = bench.activations()
    bench.ops.normalize_forward(norm, bench.activations(values=values), y)
    yield from map(bench.result, (y, statistics))


def dropout(bench: Bench) -> Results:
    mask = bench.normal(*bench.shape[1:])
    target = bench.activations()
    for scheduled, continuous in (-1, True), (0.4, False):
        controls = bench.controls({Control.SEED: 4_000_000_007, Control.DROPOUT: scheduled})
        bench.ops.dropout_mask(mask, controls, salt=5, proportion=0.25, continuous=continuous)
        bench.ops.apply_mask(target, bench.activations(), mask)
        yield from map(bench.result, (mask, target))


def log_softmax(bench: Bench) -> Results:
    y = bench.activations()
    dx = bench.activations()
    bench.ops.log_softmax_forward(
        bench.activations(values=100 + 4 * bench.rng.standard_normal(bench.shape)), y
    )
    bench.ops.log_softmax_backward(bench.activations(), bench.activations(), dx)
    yield from map(bench.result, (y, dx))


def cross_entropy(bench: Bench) -> Results:
    times, batch, dim = bench.shape
    rng = bench.rng
    for softmax, count, trains in (True, 1, True), (True, 3, True), (False, 2, True), (True, 1, False):
        values = np.round(2 * rng.standard_normal(bench.shape))  # with ties for the highest
        labels = rng.integers(dim, size=(times, batch, count))
        labels[::2, :, 0] = values.argmax(axis=2)[::2]
        supervision = bench.put(labels, np.int32), bench.put(rng.uniform(size=labels.shape))
        totals = bench.put([1, 2, 3, 4], np.float64)
        dx = bench.activations()
        x = bench.activations(values=values)
        bench.ops.cross_entropy(x, *supervision, softmax, totals, dx if trains else None)
        yield from map(bench.result, (totals, dx))


CASES = (
    decode_chunks,
    fill,
    scaled_copy,
    copy_times,
    gemm,
    affine,
    set_rows,
    column_sums,
    sum_squares,
    copy_all,
    grams,
    splice,
    activation,
    normalize,
    normalize_not_finite,
    dropout,
    log_softmax,
    cross_entropy,
    *sequences.CASES,
    chain,
)
