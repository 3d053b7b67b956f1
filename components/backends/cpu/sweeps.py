"""Passes over activations, which threads share out by time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from components.backends.arguments import Energy, Splicing
from components.backends.cpu.kernels import copies
from components.backends.cpu.products.operations import Products
from components.backends.cpu.values import bound, span
from components.matrix.arrays import Array

_VALUE = 50  # the multiplications that take as long as a pass over one value in memory
_STRETCH, _MAX_STRETCHES = 1 << 18, 16  # values that have sums of their own


class Sweeps(Products):
    def sweep(self, kernel: Callable, swept: Array, arguments: Callable[[slice], tuple]) -> None:
        """`arguments` gives the kernel's for a slice of `swept`."""
        shares = self.team.share_out(len(swept), 1, _VALUE * swept.size)
        self.emit_parts([bound(kernel, *arguments(own)) for own in shares])

    def sweep_squaring(
        self, kernel: Callable, swept: Array, arguments: Callable[[slice], tuple], energy: Energy | None
    ) -> None:
        """For a kernel whose last argument is a tally, as `copies.add_squares` takes it."""
        tally = np.zeros(len(swept) if energy else 0)
        self.sweep(kernel, swept, lambda own: (*arguments(own), tally[own]))
        if energy:
            start = float(energy.start or 0), energy.start is None
            self.emit(copies.set_energy, energy.total, tally, energy.weights, *start)

    def sweep_summing(self, kernel: Callable, sums: int, x: Array, *arguments: Any) -> Array:
        """So many sums of each column for each stretch of times. The kernel ends (edges, room, sums)."""
        stretches = min(1 + x.size // _STRETCH, _MAX_STRETCHES, len(x))
        edges, by_stretch = (
            len(x) * np.arange(stretches + 1) // stretches,
            np.empty((stretches, sums, x.shape[2])),
        )
        self.emit_parts(
            [
                bound(
                    kernel,
                    x,
                    *arguments,
                    edges[own.start :],
                    self.empty(by_stretch.shape[1:]),
                    by_stretch[own],
                )
                for own in self.team.share_out(stretches, 1, _VALUE * x.size)
            ]
        )
        return by_stretch

    def column_sums(self, column: Array, source: Array) -> None:
        parts = []
        for own in self.team.share_out(len(column), 64, _VALUE * source.size):
            sums = self.empty((own.stop - own.start,))
            parts.append(
                bound(copies.column_sums, *span(column), *span(source), len(source), own.start, sums)
            )
        self.emit_parts(parts)

    def sum_squares(self, energy: Energy, source: Array) -> None:
        self.sweep_squaring(copies.sum_squares, source, lambda own: (by_time(source[own]),), energy)

    def splice(self, target: Array, source: Array, splicing: Splicing, ones: bool) -> None:
        self.sweep(copies.splice, target, lambda own: (target[own], source, *_taps(splicing, own), ones))

    def unsplice(
        self, target: Array, source: Array, splicing: Splicing, accumulate: bool, energy: Energy | None = None
    ) -> None:
        def arguments(own: slice) -> tuple:
            sums = self.empty(target.shape[1:])
            return by_time(target[own]), *span(source), *_taps(splicing, own), accumulate, sums

        self.sweep_squaring(copies.unsplice, target, arguments, energy)


def by_time(activations: Array) -> Array:
    """A row for each time, with the batch's rows end to end."""
    return activations.reshape(len(activations), -1, copy=False)


def _taps(splicing: Splicing, times: slice) -> tuple[Array, bool]:
    return np.ascontiguousarray(splicing.positions[:, times]), splicing.interleaved
