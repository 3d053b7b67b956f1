"""Every operation of the reference, as launches. None allocates or waits for the device when it runs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from components.backends.arguments import (
    BFLOAT16,
    Activation,
    Cells,
    Chunks,
    Energy,
    Normalization,
    Splicing,
    TimeMap,
    Truncation,
    UpdateTable,
    Workspace,
)
from components.backends.chain_arguments import ChainProblem
from components.backends.cuda import natural_gradient, tables
from components.backends.cuda.aligned_product import multiply_aligned
from components.backends.cuda.chain import record_chain
from components.backends.cuda.chunks import PackedChunks, pack_chunks
from components.backends.cuda.launcher import Launch, Launcher
from components.backends.cuda.source import KERNELS
from components.backends.cuda.sweep import Sweep, any_type, kernels_for, pitch
from components.backends.natural_gradient import PreconditionedGradient, Preconditioner
from components.matrix.arrays import Array
from components.rounding import ceil_div

_SPAN = np.dtype("i8, i4, i4")  # struct Span
_SPAN_SIZE = 8192
_THREADS = 256


def _repair(activation: Activation | None) -> tuple:
    """Return the kernels' arguments for self-repair."""
    if not activation:
        return None, 1, 0, 0, 0
    limits = activation.lower, activation.upper
    return activation.statistics, activation.block_dim, *limits, activation.repair_scale


def _floor(norm: Normalization) -> float:
    return 0.0 if norm.relu else -math.inf


def _bypass(norm: Normalization) -> tuple:
    return (norm.bypass.source, norm.bypass.positions, norm.bypass.scale) if norm.bypass else (None, None, 0)


def _cells(cells: Cells) -> tuple:
    """Return the arguments that both LSTM kernels start with."""
    scales = (None, 0) if cells.scales is None else (cells.scales, pitch(cells.scales))
    read = cells.gates, pitch(cells.gates), cells.previous, pitch(cells.previous), *scales
    return *cells.previous.shape, *read, cells.peepholes


class CudaBackend(Launcher):
    """Overrides the reference's operations with cuBLAS and the kernels in kernels/."""

    splices = True

    def _launch(self, file: str, name: str, blocks: int, *arguments: Any, threads: int = _THREADS) -> None:
        """Record a launch of a kernel that takes no activations, on a one-dimensional grid."""
        self.kernels(KERNELS / file, np.float32).launch(name, (blocks,), (threads,), *arguments)

    def stage_chunks(self, chunks: Chunks) -> PackedChunks:
        return pack_chunks(chunks, self.device.pinned)

    def feed(self, target: Array, staged: Any) -> None:
        if not isinstance(staged, PackedChunks):
            return self.upload(target, staged)
        if target.shape != staged.shape:
            raise ValueError(f"cannot feed chunks of {staged.shape} to a buffer of {target.shape}")
        (packed,) = self.scratch(staged.pinned.shape, dtype=np.uint8)
        self.device.copy_in(packed, staged.pinned)
        blocks = ceil_div(target.size, _THREADS)
        self._launch("chunks.cu", "decode_chunks", blocks, packed, *target.shape, target)

    # Copies and products

    def fill(self, target: Array, value: float) -> None:
        Sweep(self, "copies.cu", target).launch("set_rows", *any_type(target), None, False, 0, value)

    def set_rows(self, target: Array, column: Array) -> None:
        Sweep(self, "copies.cu", target).launch("set_rows", *any_type(target), *any_type(column), 0)

    def scaled_copy(self, target: Array, source: Array, scale: float = 1.0, accumulate: bool = False) -> None:
        if target.shape != source.shape:
            raise ValueError(f"cannot copy {source.shape} to {target.shape}")
        sweep = Sweep(self, "copies.cu", target, source)
        sweep.launch("scaled_copy", *any_type(target), *any_type(source), scale, accumulate)

    def copy_times(
        self, target: Array, source: Array, times: TimeMap, scale: float, accumulate: bool
    ) -> None:
        sweep = Sweep(self, "copies.cu", target, source, times=len(times.targets))
        indexes = times.targets, times.starts, times.sources
        sweep.launch("copy_times", *any_type(target), *any_type(source), *indexes, scale, accumulate)

    def gemm(
        self, c: Array, a: Array, b: Array, alpha: float = 1.0, beta: float = 0.0, precise: bool = False
    ) -> None:
        tf32 = self.precision != "fp32" and not precise

        def multiply(c: Array, a: Array, b: Array) -> None:
            call = self.device.cublas.gemm(c, a, b, alpha, beta, tf32=tf32)
            self.emit(Launch("gemm", call, (c, a, b, c if beta else None)))

        if a.dtype == BFLOAT16:
            multiply_aligned(self, c, a, b, bool(beta), multiply)
        else:
            multiply(c, a, b)

    def column_sums(self, column: Array, source: Array) -> None:
        sweep = Sweep(self, "copies.cu", source)
        (partial,) = self.scratch((sweep.slabs, sweep.dim))
        sweep.launch("column_partials", source, pitch(source), partial)
        sweep.total("column_totals", partial, column, pitch(column))

    def _energy(self, energy: Energy | None, sweep: Sweep) -> tuple:
        """Return the arguments that make the kernels' struct Energy."""
        if not energy:
            return None, None, None, None, 0, 0, 0
        partial = self.empty((sweep.blocks,), np.float64)
        start = energy.start
        return (
            energy.weights,
            partial,
            self.arrivals,
            energy.total,
            start or 0,
            start is None,
            self.precision == "tf32",
        )

    def sum_squares(self, energy: Energy, source: Array) -> None:
        sweep = Sweep(self, "copies.cu", source)
        sweep.launch("sum_squares", source, *self._energy(energy, sweep))

    def copy_all(self, copies: Sequence[tuple[Array, Array]]) -> None:
        tables.copy_all(self, copies)

    def grams(self, pairs: Sequence[tuple[Array, Array]]) -> None:
        tables.grams(self, pairs)

    def splice(self, target: Array, source: Array, splicing: Splicing, ones: bool) -> None:
        taps = splicing.positions, len(splicing.positions), splicing.interleaved
        Sweep(self, "splice.cu", target).launch("splice", target, source, source.shape[2], *taps, ones)

    def unsplice(
        self, target: Array, source: Array, splicing: Splicing, accumulate: bool, energy: Energy | None = None
    ) -> None:
        taps = splicing.positions, len(splicing.positions), splicing.interleaved
        read = source[:, :, : len(splicing.positions) * target.shape[2]]
        sweep = Sweep(self, "splice.cu", target)
        sweep.launch("unsplice", target, read, pitch(source), *taps, accumulate, *self._energy(energy, sweep))

    # Layers

    def activation_forward(self, activation: Activation, x: Array, y: Array) -> None:
        sweep = Sweep(self, "layers.cu", x, y)
        statistics = activation.statistics
        partial = None if statistics is None else self.scratch((sweep.slabs, 2, sweep.dim))[0]
        sweep.launch("activation_forward", activation.kind, x, y, partial)
        if statistics is not None:
            sweep.total("activation_totals", partial, sweep.rows, statistics)

    def activation_backward(self, activation: Activation, y: Array, dy: Array, dx: Array) -> None:
        sweep = Sweep(self, "layers.cu", y, dy, dx)
        sweep.launch("activation_backward", activation.kind, y, dy, dx, *_repair(activation))

    def normalize_forward(self, norm: Normalization, x: Array, y: Array) -> None:
        sweep = Sweep(self, "layers.cu", x, y, norm.moments, norm.mask, _bypass(norm)[0])
        if not norm.repeated:
            self._record_moments(norm, x, sweep)
        count = norm.statistics[-1:] if norm.from_batch and not norm.repeated else None
        shared = _floor(norm), norm.moments, norm.mask
        sweep.launch(
            "normalize_forward",
            x,
            y,
            *shared,
            *_bypass(norm),
            count,
            x.size // norm.block_dim,
            norm.controls,
            *self._energy(norm.energy, sweep),
        )

    def _record_moments(self, norm: Normalization, x: Array, sweep: Sweep) -> None:
        relu = norm.relu.statistics if norm.relu else None
        partial = None
        if norm.from_batch or relu is not None:
            (partial,) = self.scratch((sweep.slabs, 3, sweep.dim))
            sweep.launch("moment_partials", x, _floor(norm), partial)
        settings = norm.block_dim, norm.from_batch, norm.controls, norm.epsilon, norm.target_rms
        sweep.total("set_moments", partial, sweep.rows, relu, norm.statistics, *settings, norm.moments)

    def normalize_backward(self, norm: Normalization, x: Array, dy: Array, dx: Array) -> None:
        sweep = Sweep(self, "layers.cu", x, dy, dx, norm.moments, norm.mask, _bypass(norm)[0])
        terms, partial = self.scratch((3, sweep.dim), (sweep.slabs, 2, sweep.dim))
        shared = _floor(norm), norm.moments, norm.mask
        if norm.from_batch:
            sweep.launch("derivative_partials", x, dy, *shared, partial)
        else:
            partial = None
        size = norm.block_dim, x.size // norm.block_dim
        sweep.total("set_terms", partial, *size, norm.moments, norm.target_rms, *_repair(norm.relu), terms)
        accumulate = bool(norm.bypass and norm.bypass.accumulate)
        sweep.launch(
            "normalize_backward",
            x,
            dy,
            dx,
            *shared,
            terms,
            *_bypass(norm),
            accumulate,
            *self._energy(norm.energy, sweep),
        )

    def dropout_mask(
        self, mask: Array, controls: Array, salt: int, proportion: float, continuous: bool
    ) -> None:
        settings = controls, salt, proportion, continuous
        self._launch("copies.cu", "dropout_mask", ceil_div(mask.size, _THREADS), mask, mask.size, *settings)

    def apply_mask(self, target: Array, source: Array, mask: Array) -> None:
        Sweep(self, "copies.cu", target, source, mask).launch("apply_mask", target, source, mask)

    def _launch_by_row(self, name: str, arrays: Sequence[Any], *arguments: Any) -> None:
        """Record a launch of a softmax kernel, with one block for each row of the first array."""
        kernels, pack = kernels_for(self, "softmax.cu", arrays)
        *outer, dim = arrays[0].shape
        threads = min(32 * ceil_div(dim, 4 * 32 * pack), _THREADS)  # four packs a thread or more
        kernels.launch(name, (math.prod(outer),), (threads,), dim, *arguments)

    def log_softmax_forward(self, x: Array, y: Array) -> None:
        self._launch_by_row("log_softmax_forward", (x, y), x, y)

    def log_softmax_backward(self, y: Array, dy: Array, dx: Array) -> None:
        self._launch_by_row("log_softmax_backward", (y, dy, dx), y, dy, dx)

    def cross_entropy(
        self, x: Array, labels: Array, weights: Array, softmax: bool, totals: Array, dx: Array | None
    ) -> None:
        rows = math.prod(x.shape[:-1])
        (partial,) = self.scratch((3, rows), dtype=np.float64)
        self._launch_by_row(
            "cross_entropy", (x, dx), x, labels, weights, labels.shape[-1], softmax, partial, dx
        )
        self._launch("copies.cu", "add_partials", len(partial), partial, rows, totals, 0, True)

    def sum_blocks(self, target: Array, source: Array, table: Array, accumulate: bool) -> None:
        blocks = target.reshape(len(target), -1, target.shape[2] // len(table))  # a pack must lie in one
        kernels, pack = kernels_for(self, "sequences.cu", [blocks, target, source])
        sizes = target.size // pack, blocks.shape[2], source.shape[2], *table.shape
        grid = (ceil_div(sizes[0], _THREADS),)
        kernels.launch("sum_blocks", grid, (_THREADS,), target, source, *sizes, table, accumulate)

    def pool_forward(self, sums: Array, x: Array, windows: TimeMap) -> None:
        sweep = Sweep(self, "sequences.cu", x, sums, times=len(windows.targets))
        sweep.launch("pool_forward", sums, sums.shape[2], x, windows.targets, windows.starts, windows.sources)

    def pool_backward(self, x: Array, d_sums: Array, dx: Array, windows: TimeMap) -> None:
        sweep = Sweep(self, "sequences.cu", x, d_sums, dx)
        indexes = windows.targets, windows.starts, windows.sources
        sweep.launch("pool_backward", x, d_sums, d_sums.shape[2], dx, *indexes)

    def truncate(self, dy: Array, dx: Array, truncation: Truncation) -> None:
        limits = truncation.boundaries, truncation.scale, truncation.longest, truncation.longest_crossing
        self.kernels(KERNELS / "sequences.cu").launch(
            "truncate_rows", (len(dy),), (_THREADS,), dy.shape[1], dy, dx, *limits
        )

    def lstm_forward(self, cells: Cells, y: Array) -> None:
        grid = (ceil_div(y.size // 2, _THREADS),)
        self.kernels(KERNELS / "sequences.cu").launch("lstm_forward", grid, (_THREADS,), *_cells(cells), y)

    def lstm_backward(
        self, cells: Cells, dy: Array, d_gates: Array, d_previous: Array, repairs: Array, sums: Array
    ) -> None:
        derivatives = dy, d_gates, pitch(d_gates), d_previous, pitch(d_previous)
        grid = (ceil_div(sums.shape[1], 32),)
        self.kernels(KERNELS / "sequences.cu").launch(
            "lstm_backward", grid, (32, 16), *_cells(cells), *derivatives, repairs, sums
        )

    def chain(self, problem: ChainProblem, totals: Array, workspace: Workspace) -> None:
        record_chain(self, problem, totals, workspace)

    # The update

    def precondition(self, layers: Sequence[PreconditionedGradient]) -> None:
        if layers:
            natural_gradient.precondition(self, layers)

    def refresh(self, preconditioners: Sequence[tuple[Preconditioner, int]]) -> None:
        if preconditioners:
            natural_gradient.refresh(self, preconditioners)

    def update(self, table: UpdateTable) -> None:
        rows: list[tuple[int, int, int]] = []
        firsts = [0]
        for block, (start, stop) in enumerate(self.to_host(table.bounds).tolist()):
            rows += [
                (first, min(_SPAN_SIZE, stop - first), block) for first in range(start, stop, _SPAN_SIZE)
            ]
            firsts.append(len(rows))
        blocks = len(table.bounds)
        spans = self.table(_SPAN, rows)
        squares, factors = self.scratch((len(rows),), (blocks + 1,), dtype=np.float64)
        shared = (
            spans,
            table.parameters,
            table.gradient,
            table.velocity,
            table.rules,
            table.gains,
            table.controls,
        )
        self._launch("update.cu", "measure_changes", len(rows), *shared, squares)
        limits = self.to_device(np.array(firsts, np.int32)), blocks, table.rules, table.controls
        self._launch("update.cu", "limit_changes", 1, squares, *limits, factors, table.counts, threads=1024)
        self._launch("update.cu", "apply_changes", len(rows), *shared, factors, blocks)

    def orthonormal_step(self, gram: Array, scale: float) -> None:
        self._launch("update.cu", "orthonormal_step", 1, gram, len(gram), scale, threads=1024)
