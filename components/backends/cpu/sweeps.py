"""Passes over activations, which threads share out by time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from components.backends.arguments import Energy, Splicing
from components.backends.cpu.kernels import copies
from components.backends.cpu.products.operations import Products
from components.backends.cpu.values import bind_kernel, span
from components.matrix.arrays import Array

_VALUE_COST = 50  # the multiplications that take as long as a pass over one value in memory
# Column sums are taken apart over stretches of about this many values, whatever the number of threads.
_STRETCH_VALUES = 1 << 18
_MAX_STRETCHES = 16


class Sweeps(Products):
    """The layer of the CPU backend that shares a kernel's pass over an array among the threads."""

    def sweep(self, kernel: Callable, swept: Array, arguments: Callable[[slice], tuple]) -> None:
        """Record a kernel over the times of `swept`. `arguments` gives its arguments for a slice."""
        shares = self.team.share_out(len(swept), 1, _VALUE_COST * swept.size)
        self.emit_parts([bind_kernel(kernel, *arguments(share)) for share in shares])

    def sweep_squaring(
        self, kernel: Callable, swept: Array, arguments: Callable[[slice], tuple], energy: Energy | None
    ) -> None:
        """Record a `sweep` whose kernel also sums the squares of each time, and total those into `energy`.

        The kernel's last argument is a tally, as `copies.add_squares` takes it.
        """
        tally = np.zeros(len(swept) if energy else 0)
        self.sweep(kernel, swept, lambda share: (*arguments(share), tally[share]))
        if energy:
            start = float(energy.start or 0), energy.start is None
            self.emit(copies.set_energy, energy.total, tally, energy.weights, *start)

    def sweep_summing(self, kernel: Callable, sums: int, x: Array, *arguments: Any) -> Array:
        """Record a kernel that takes `sums` kinds of column sum, and return its (stretch, kind, dim) result.

        The kernel's last arguments are the stretches' edges in time, float32 scratch, and the result.
        """
        stretches = min(1 + x.size // _STRETCH_VALUES, _MAX_STRETCHES, len(x))
        edges = len(x) * np.arange(stretches + 1) // stretches
        by_stretch = np.empty((stretches, sums, x.shape[2]))
        parts = []
        for share in self.team.share_out(stretches, 1, _VALUE_COST * x.size):
            scratch = self.empty(by_stretch.shape[1:])
            parts.append(bind_kernel(kernel, x, *arguments, edges[share.start :], scratch, by_stretch[share]))
        self.emit_parts(parts)
        return by_stretch

    def column_sums(self, column: Array, source: Array) -> None:
        parts = []
        for share in self.team.share_out(len(column), 64, _VALUE_COST * source.size):
            sums = self.empty((share.stop - share.start,))
            parts.append(
                bind_kernel(copies.column_sums, *span(column), *span(source), len(source), share.start, sums)
            )
        self.emit_parts(parts)

    def sum_squares(self, energy: Energy, source: Array) -> None:
        self.sweep_squaring(copies.sum_squares, source, lambda share: (by_time(source[share]),), energy)

    def splice(self, target: Array, source: Array, splicing: Splicing, ones: bool) -> None:
        self.sweep(
            copies.splice, target, lambda share: (target[share], source, *_taps(splicing, share), ones)
        )

    def unsplice(
        self, target: Array, source: Array, splicing: Splicing, accumulate: bool, energy: Energy | None = None
    ) -> None:
        def arguments(share: slice) -> tuple:
            sums = self.empty(target.shape[1:])
            return by_time(target[share]), *span(source), *_taps(splicing, share), accumulate, sums

        self.sweep_squaring(copies.unsplice, target, arguments, energy)


def by_time(activations: Array) -> Array:
    """View activations as a row for each time, with the batch's rows end to end."""
    return activations.reshape(len(activations), -1, copy=False)


def _taps(splicing: Splicing, times: slice) -> tuple[Array, bool]:
    return np.ascontiguousarray(splicing.positions[:, times]), splicing.interleaved
