"""The reference's operations for convolution, pooling and recurrence."""

from components import matrix
from components.backends.algebra import Algebra
from components.backends.arguments import Cells, TimeMap, Truncation
from components.backends.recording import recorded
from components.matrix.arrays import Array

SQUASHED = 5  # an LSTM cell squashes its four inputs, and then its new value
CELL_SUMS = 3 + 2 * SQUASHED  # the peepholes' gradients, and the sums of those five and of their slopes


class Sequences(Algebra):
    @recorded
    def sum_blocks(self, target: Array, source: Array, table: Array, accumulate: bool) -> None:
        """Block n of the columns of `target` gets the sum of the blocks table[n] of `source`. -1 is none."""
        width = target.shape[2] // len(table)
        blocks = source.reshape(*source.shape[:2], -1, width)
        total: Array = sum(self.xp.where(own[:, None] < 0, 0, blocks[:, :, own]) for own in table.T)
        target[...] = total.reshape(target.shape) + (target if accumulate else 0)

    @recorded
    def pool_forward(self, sums: Array, x: Array, windows: TimeMap) -> None:
        """Each window's sum of x, and of its square if `sums` is twice as wide. `sums` is float32."""
        dim = x.shape[2]
        self._sum_times(sums[:, :, :dim], x, windows, 1.0, False)
        if sums.shape[2] > dim:
            self._sum_times(sums[:, :, dim:], x * x, windows, 1.0, False)

    @recorded
    def pool_backward(self, x: Array, d_sums: Array, dx: Array, windows: TimeMap) -> None:
        """`windows` gives those that each time of x lies in."""
        dim, spread = x.shape[2], self.xp.zeros((len(x), *d_sums.shape[1:]), self.dtype)
        self._sum_times(spread, d_sums, windows, 1.0, False)
        dx[...] = spread[:, :, :dim] + (2 * x * spread[:, :, dim:] if d_sums.shape[2] > dim else 0)

    @recorded
    def truncate(self, dy: Array, dx: Array, truncation: Truncation) -> None:
        """Of contiguous matrices."""
        xp = self.xp
        lengths = abs(truncation.scale) * xp.sqrt(xp.square(dy).sum(axis=1))
        is_cut = (truncation.boundaries != 0) & (lengths > truncation.longest_crossing)
        dx[...] = dy * (truncation.scale * ~is_cut / xp.maximum(lengths / truncation.longest, 1))[:, None]

    def _squash(self, cells: Cells) -> tuple[Array, ...]:
        """The five squashed values, the new value itself, and the gates' three scales."""
        xp, (to_input, to_forget, to_output) = self.xp, cells.peepholes
        admit, keep, candidate, show = xp.split(cells.gates, 4, axis=1)
        scales = (1, 1, 1) if cells.scales is None else xp.split(cells.scales, 3, axis=1)
        admit, keep = (
            matrix.sigmoid(a + w * cells.previous) for a, w in ((admit, to_input), (keep, to_forget))
        )
        candidate = xp.tanh(candidate)
        value = scales[1] * keep * cells.previous + scales[0] * admit * candidate
        return (
            admit,
            keep,
            candidate,
            matrix.sigmoid(show + to_output * value),
            xp.tanh(value),
            value,
            *scales,
        )

    @recorded
    def lstm_forward(self, cells: Cells, y: Array) -> None:
        """The contiguous y gets the cells' new values, and then their outputs."""
        *_, show, squashed, value, _, _, scale = self._squash(cells)
        y[...] = self.xp.hstack([value, scale * show * squashed])

    @recorded
    def lstm_backward(
        self, cells: Cells, dy: Array, d_gates: Array, d_previous: Array, repairs: Array, sums: Array
    ) -> None:
        """It adds to the two derivatives and to the CELL_SUMS. `repairs` is (SQUASHED, cells)."""
        xp, (d_value, d_output) = self.xp, self.xp.split(dy, 2, axis=1)
        *values, value, admit_scale, keep_scale, show_scale = self._squash(cells)
        admit, keep, candidate, show, squashed = values
        is_tanh = (False, False, True, False, True)
        slopes = [1 - v * v if tanh else v * (1 - v) for v, tanh in zip(values, is_tanh, strict=True)]

        def before(index: int, after: Array) -> Array:
            outward = values[index] if is_tanh[index] else 2 * values[index] - 1
            return after * slopes[index] - repairs[index] * outward

        d_show = before(3, d_output * show_scale * squashed)
        d_value = d_value + before(4, d_output * show_scale * show) + d_show * cells.peepholes[2]
        d_admit = before(0, d_value * admit_scale * candidate)
        d_keep = before(1, d_value * keep_scale * cells.previous)
        d_gates += xp.hstack([d_admit, d_keep, before(2, d_value * admit_scale * admit), d_show])
        d_previous += d_value * keep_scale * keep + d_admit * cells.peepholes[0] + d_keep * cells.peepholes[1]
        gradients = d_admit * cells.previous, d_keep * cells.previous, d_show * value
        sums += xp.stack([each.sum(axis=0) for each in (*gradients, *values, *slopes)])
