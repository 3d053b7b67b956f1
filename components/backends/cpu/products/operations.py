"""The CPU backend's products: which method each takes, and how threads share it."""

from collections.abc import Callable, Sequence

import numpy as np

from components.backends.arguments import BFLOAT16, layout
from components.backends.cpu.products import two_taps
from components.backends.cpu.products.blas import Gemm, check_product
from components.backends.cpu.products.general import Product, new_scratch
from components.backends.cpu.products.packing import Alternate
from components.backends.cpu.products.processor import HAS_VECTORS, WIDTH, Unit
from components.backends.cpu.products.tiles import ROWS
from components.backends.cpu.team import Part, Team
from components.backends.reference import Backend
from components.matrix.arrays import Array

_SHARE = 96  # rows or columns: whole tiles of every kind, so that any number of threads gives one result
_MIN_PAIRED_WORK = 2e7  # multiplications that repay the further passes of Winograd's method


class Products(Backend):
    """The layer of the CPU backend that multiplies matrices. A `unit` other than FLOATS means bf16."""

    cache_bytes = 1 << 21

    def __init__(self, threads: int = 1, unit: Unit = Unit.FLOATS) -> None:
        super().__init__()
        self.team = Team(threads)
        self.unit = unit
        if unit is Unit.FLOATS:
            self.rank_multiple = WIDTH
        else:
            self.precision = "bf16"
            self.activation_dtype = BFLOAT16
            self.splices = True
        self._pairs_taps = HAS_VECTORS and unit is Unit.FLOATS
        self._scratches: list[np.ndarray] = []  # one for each part of an operation

    def _scratch(self, part: int) -> np.ndarray:
        self._scratches += [new_scratch() for _ in range(part + 1 - len(self._scratches))]
        return self._scratches[part]

    def _unit_for(self, operand: Array) -> Unit:
        return self.unit if operand.dtype == BFLOAT16 else Unit.FLOATS

    def emit_parts(self, parts: Sequence[Part]) -> None:
        """Record the parts of one operation, to be run by the team if there are several."""
        if len(parts) == 1:
            self.emit(parts[0])
        else:
            self.emit(self.team.run, parts)

    def _multiply(
        self,
        c: Array,
        a: Array,
        b: Array,
        alpha: float = 1.0,
        beta: float = 0.0,
        row: Array | None = None,
        alternates: tuple[Alternate, Alternate] | None = None,
    ) -> None:
        """Record c = alpha a b + beta addend, where the addend is `row` in every row, or else c."""
        check_product(c, a, b)
        unit = self._unit_for(a)
        is_empty = a.size == 0 or b.size == 0
        if is_empty or (unit is Unit.FLOATS and not HAS_VECTORS):
            if row is not None:
                self.set_rows(c, row.T)
            if not is_empty:
                self.emit(Gemm(c, a, b, alpha, beta))
            elif c.size and beta:
                self.scaled_copy(c, c, beta)
            elif c.size:
                self.fill(c, 0.0)
            return
        work = c.size * len(b)
        a_transposed, _ = layout(a)
        if a_transposed and c.shape[1] > len(c) and row is None:
            shares = [
                (c[:, columns], a, b[:, columns]) for columns in self.team.share_out(c.shape[1], _SHARE, work)
            ]
        else:
            shares = [(c[rows], a[rows], b) for rows in self.team.share_out(len(c), _SHARE, work)]
        self.emit_parts(
            [
                Product(*operands, self._scratch(part), alpha, beta, row, unit, alternates)
                for part, operands in enumerate(shares)
            ]
        )

    def gemm(
        self, c: Array, a: Array, b: Array, alpha: float = 1.0, beta: float = 0.0, precise: bool = False
    ) -> None:
        self._multiply(c, a, b, alpha, beta)

    def repeated_gemm(self, b: Array, take: Callable[[tuple[int]], Array]) -> Callable[[Array, Array], None]:
        """Pack b once for all the products, since with few rows packing takes longer than multiplying."""
        if self._unit_for(b) is Unit.FLOATS and not HAS_VECTORS:
            return super().repeated_gemm(b, take)
        held = None

        def add(c: Array, a: Array) -> None:
            nonlocal held
            check_product(c, a, b)
            product = Product(c, a, b, self._scratch(0), beta=1.0, unit=self._unit_for(a))
            held = product.hold(take, held)
            self.emit(product)

        return add

    def affine(self, c: Array, a: Array, b: Array, column: Array) -> None:
        self._multiply(c, a, b, beta=1.0, row=self._as_row(column, c.dtype))

    def _as_row(self, column: Array, dtype: np.dtype) -> Array:
        row = self.empty((1, len(column)), dtype)
        self.set_rows(row, column)
        return row

    def convolve(self, c: Array, a: Array, taps: tuple[Array, Array], column: Array | None) -> None:
        done = self._start_convolving(c, a, taps, column is not None, column)
        if done < len(c):
            super().convolve(c[done:], a[done:], taps, column)

    def convolve_back(self, c: Array, a: Array, taps: tuple[Array, Array], accumulate: bool) -> None:
        shift = len(c) - len(a)
        beta = float(accumulate)
        done = self._start_convolving(c[shift:-shift], a, (taps[1], taps[0]), accumulate)
        if not done:
            return super().convolve_back(c, a, taps, accumulate)
        self.gemm(c[:shift], a[:shift], taps[0], beta=beta)
        self.gemm(c[shift + done :], a[done:], taps[1], beta=beta)
        if shift + done < len(a):
            self.gemm(c[shift + done : -shift], a[shift + done :], taps[0], beta=1.0)

    def _start_convolving(
        self, c: Array, a: Array, taps: tuple[Array, Array], adds: bool, column: Array | None = None
    ) -> int:
        """Record as many of the first rows as suit Winograd's method, and return their number."""
        shift = len(a) - len(c)
        rows = two_taps.suitable_rows(a, taps[0], shift) if self._pairs_taps else 0
        if not rows:
            return 0
        for tap in taps:
            check_product(c, a[shift:], tap)
        row = None if column is None else self._as_row(column, c.dtype)
        parts = []
        for part, share in enumerate(self.team.share_out(rows, 2 * shift * ROWS, 1.5 * rows * taps[0].size)):
            inputs = a[share.start : share.stop + shift]
            parts.append(two_taps.TwoTaps(c[share], inputs, taps, self._scratch(part), float(adds), row))
        self.emit_parts(parts)
        return rows

    def correlate(self, taps: tuple[Array, Array], left: Array, a: Array) -> None:
        """Record both taps' gradients in three products of half the depth, as in `two_taps`.

        d0 x0 + d1 x1 = d0 (x0 - x1) + (d0 + d1) x1, and d0 x1 + d1 x2 = d1 (x2 - x1) + (d0 + d1) x1.
        """
        shift = len(a) - len(left)
        done = len(left) // (2 * shift) * (2 * shift)
        if not self._pairs_taps or done * taps[0].size < _MIN_PAIRED_WORK or min(taps[0].shape) < 64:
            return super().correlate(taps, left, a)

        def add(
            tap: Array, beta: float, d_term: tuple[int, Alternate], x_term: tuple[int, Alternate]
        ) -> None:
            """Record tap = dᵀ x + beta tap. A term is the index of its first run, and its `Alternate`."""
            d_run, d_alternate = d_term
            x_run, x_alternate = x_term
            d = left[d_run * shift :][: done - shift]
            x = a[x_run * shift :][: done - shift]
            self._multiply(tap, d.T, x, beta=beta, alternates=(d_alternate, x_alternate))

        plain = Alternate(shift)
        add(taps[0], 0.0, (0, Alternate(shift, shift, sign=1)), (1, plain))  # (d0 + d1) x1
        self.scaled_copy(taps[1], taps[0])
        add(taps[0], 1.0, (0, plain), (0, Alternate(shift, shift, sign=-1)))  # d0 (x0 - x1)
        add(taps[1], 1.0, (1, plain), (2, Alternate(shift, -shift, sign=-1)))  # d1 (x2 - x1)
        if done < len(left):
            for index, tap in enumerate(taps):
                self.gemm(tap, left[done:].T, a[done + index * shift :][: len(left) - done], beta=1.0)
