"""The reference's memory, copies and matrix products, which the other operations are built on.

Two-dimensional arguments may be views with any distance between rows.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np

from components import matrix
from components.backends.arguments import Energy, Splicing, TimeMap
from components.backends.recording import Recorder, recorded
from components.matrix.arrays import Array

_LOGS_NOTICES = ContextVar("logs_notices", default=True)


@contextmanager
def notices_unlogged() -> Iterator[None]:
    """Keep backends from logging their notices, for a caller that reports them itself."""
    token = _LOGS_NOTICES.set(False)
    try:
        yield
    finally:
        _LOGS_NOTICES.reset(token)


class Algebra(Recorder):
    """The lowest layer of the reference backend. `xp` is NumPy or CuPy."""

    precision = "fp32"  # of the matrix products
    rank_multiple = 8  # natural gradient's H is padded to this, to suit tensor cores or vector registers
    is_cold = False  # whether its kernels had yet to be compiled on this machine when it was opened
    cache_bytes = 1 << 28  # a larger temporary is made and used in pieces of this size
    splices = False  # whether copying a layer's narrow side costs less than a product for each tap

    def __init__(self, xp: Any = np, dtype: Any = np.float32) -> None:
        self.xp = xp
        self.dtype = np.dtype(dtype)  # of parameters and gradients
        self.activation_dtype = self.dtype
        self.notices: list[str] = []  # warnings for the user, such as a fall back to a slower tier

    def warn(self, notice: str) -> None:
        """Add to the notices, and log the notice unless `notices_unlogged` is in force."""
        if _LOGS_NOTICES.get():
            logging.getLogger(__name__).warning("WARNING: %s", notice)
        self.notices.append(notice)

    # Memory. These act at once, and are never recorded.

    def empty(self, shape: Sequence[int], dtype: Any = None) -> Array:
        return self.xp.empty(shape, dtype or self.dtype)

    def to_device(self, host: np.ndarray) -> Array:
        """Return a copy of a host array on the device, of the same type."""
        array = self.empty(host.shape, host.dtype)
        self.upload(array, host)
        return array

    def zeros(self, shape: Sequence[int], dtype: Any = None) -> Array:
        return self.to_device(np.zeros(shape, dtype or self.dtype))

    def upload(self, target: Array, host: np.ndarray) -> None:
        """Overwrite a contiguous array, converting the type. The caller may reuse `host` straight away."""
        target[...] = self.xp.asarray(host)

    def to_host(self, array: Array) -> np.ndarray:
        """Return a host copy of a contiguous array, once all earlier work is done."""
        return array.copy() if self.xp is np else array.get()

    def active(self) -> AbstractContextManager[object]:
        """Return the context that work on this backend must run in. A GPU's translates memory errors."""
        return nullcontext()

    # Copies and products

    @recorded
    def fill(self, target: Array, value: float) -> None:
        """Set every element of a matrix to `value`."""
        target[...] = value

    @recorded
    def scaled_copy(self, target: Array, source: Array, scale: float = 1.0, accumulate: bool = False) -> None:
        """Set the matrix `target` to scale * source, or with `accumulate` add that to it."""
        matrix.accumulate(target, source, scale, float(accumulate))

    @recorded
    def copy_times(
        self, target: Array, source: Array, times: TimeMap, scale: float, accumulate: bool
    ) -> None:
        """Write `scale` times the sums of source times to the target times, as `times` maps them.

        With `accumulate` it adds instead. Both arrays may be column ranges of activations. Times that the map
        omits are left alone.
        """
        self._sum_times(target, source, times, scale, accumulate)

    def _sum_times(
        self, target: Array, source: Array, times: TimeMap, scale: float, accumulate: bool
    ) -> None:
        xp = self.xp
        sums = xp.zeros((len(times.targets), *source.shape[1:]), self.dtype)
        target_of_source = xp.searchsorted(times.starts, xp.arange(len(times.sources)), side="right") - 1
        matrix.add_to_rows(sums, matrix.take_rows(source, times.sources), target_of_source, scale)
        if accumulate:
            matrix.add_to_rows(target, sums, times.targets)
        else:
            target[times.targets] = sums

    @recorded
    def gemm(
        self, c: Array, a: Array, b: Array, alpha: float = 1.0, beta: float = 0.0, precise: bool = False
    ) -> None:
        """c = alpha a b + beta c. a and b may be transposed views. `precise` forbids reduced precision."""
        matrix.gemm(c, a, b, alpha, beta)

    def repeated_gemm(self, b: Array, take: Callable[[tuple[int]], Array]) -> Callable[[Array, Array], None]:
        """Return a function of (c, a) that records c += a b, for many products by the same b.

        `a` must not be transposed, and b must not change between the calls. `take` allocates float32 memory
        that lasts through all of them.
        """
        return lambda c, a: self.gemm(c, a, b, beta=1.0)

    @recorded
    def set_rows(self, target: Array, column: Array) -> None:
        """Each row of `target` becomes the (dim, 1) view `column`."""
        matrix.set_rows_from_vector(target, column[:, 0])

    def affine(self, c: Array, a: Array, b: Array, column: Array) -> None:
        """c = a b, with the (dim, 1) view `column` added to each row."""
        self.set_rows(c, column)
        self.gemm(c, a, b, beta=1.0)

    def convolve(self, c: Array, a: Array, taps: tuple[Array, Array], column: Array | None) -> None:
        """c = a[:-shift] taps[0] + a[shift:] taps[1], plus any `column`. `a` is longer than c by `shift`."""
        if column is None:
            self.gemm(c, a[: len(c)], taps[0])
        else:
            self.affine(c, a[: len(c)], taps[0], column)
        self.gemm(c, a[-len(c) :], taps[1], beta=1.0)

    def convolve_back(self, c: Array, a: Array, taps: tuple[Array, Array], accumulate: bool) -> None:
        """Add a taps[0] to the first rows of c, and a taps[1] to the last: the reverse of `convolve`.

        The two stretches overlap. Without `accumulate`, c starts from zero.
        """
        if not accumulate:
            self.fill(c[len(a) :], 0.0)
        self.gemm(c[: len(a)], a, taps[0], beta=float(accumulate))
        self.gemm(c[-len(a) :], a, taps[1], beta=1.0)

    def correlate(self, taps: tuple[Array, Array], left: Array, a: Array) -> None:
        """taps[0] = leftᵀ a[:-shift], and taps[1] = leftᵀ a[shift:]."""
        self.gemm(taps[0], left.T, a[: len(left)])
        self.gemm(taps[1], left.T, a[-len(left) :])

    @recorded
    def column_sums(self, column: Array, source: Array) -> None:
        """The (dim, 1) view `column` becomes the sum of the rows of `source`."""
        column[:, 0] = source.sum(axis=0, dtype=np.float64)

    @recorded
    def sum_squares(self, energy: Energy, source: Array) -> None:
        """Put the weighted sum of squares of `source` into `energy`."""
        self._add_energy(energy, source)

    def _add_energy(self, energy: Energy | None, source: Array) -> None:
        if energy:
            squares = self.xp.square(source, dtype=np.float64).sum(axis=(1, 2))
            start = energy.total if energy.start is None else energy.start
            energy.total[...] = start + (squares * energy.weights).sum()

    def copy_all(self, copies: Sequence[tuple[Array, Array]]) -> None:
        """Copy each (target, source) pair, converting the type. A source may be a transposed view."""
        for target, source in copies:
            self.emit(self.xp.copyto, target, source)

    def grams(self, pairs: Sequence[tuple[Array, Array]]) -> None:
        """For each (gram, h), gram = hᵀ h, with no reduced precision."""
        for gram, h in pairs:
            self.gemm(gram, h.T, h, precise=True)

    @recorded
    def splice(self, target: Array, source: Array, splicing: Splicing, ones: bool) -> None:
        """Copy the times of `source` that each tap reads side by side into `target`.

        Any columns after the taps become zero, except that with `ones` the first of them becomes 1.
        """
        target[...] = 0
        for columns, rows in self._taps(source, splicing, source.shape[2]):
            target[:, :, columns] = rows
        if ones:
            target[:, :, len(splicing.positions) * source.shape[2]] = 1

    @recorded
    def unsplice(
        self, target: Array, source: Array, splicing: Splicing, accumulate: bool, energy: Energy | None = None
    ) -> None:
        """Sum the taps of the spliced `source` into `target`, and take the result's `energy` if given.

        `source` may be a column range. With `accumulate` the sum is added to `target`.
        """
        total = sum(rows[:, :, columns] for columns, rows in self._taps(source, splicing, target.shape[2]))
        target[...] = target + total if accumulate else total
        self._add_energy(energy, target)

    def _taps(self, source: Array, splicing: Splicing, dim: int) -> Iterator[tuple[slice, Array]]:
        """Yield each tap's columns in the spliced array, and the times of `source` that it reads."""
        taps = len(splicing.positions)
        for tap, positions in enumerate(splicing.positions):
            columns = (
                slice(tap, taps * dim, taps) if splicing.interleaved else slice(tap * dim, (tap + 1) * dim)
            )
            yield columns, self.xp.where(positions[:, None, None] < 0, 0, source[positions])
