"""The reference's operations for convolution, pooling and recurrence."""

from typing import NamedTuple

from components import matrix
from components.backends.algebra import Algebra
from components.backends.arguments import Cells, TimeMap, Truncation
from components.backends.recording import recorded
from components.matrix.arrays import Array

SQUASHED = 5  # an LSTM cell squashes its four inputs, and then its new value
CELL_SUMS = 3 + 2 * SQUASHED  # the peepholes' gradients, and the sums of those five and of their slopes


class _CellValues(NamedTuple):
    """What an LSTM's cells compute on the way forward. The first five are the squashed values."""

    input_gate: Array
    forget_gate: Array
    candidate: Array
    output_gate: Array
    tanh_cell: Array
    cell: Array
    input_scale: Array  # dropout's factors for the three gates
    forget_scale: Array
    output_scale: Array


class Sequences(Algebra):
    """The layer of the reference backend whose operations combine frames or blocks of columns."""

    @recorded
    def sum_blocks(self, target: Array, source: Array, table: Array, accumulate: bool) -> None:
        """Block n of the columns of `target` gets the sum of the blocks table[n] of `source`. -1 is none."""
        width = target.shape[2] // len(table)
        blocks = source.reshape(*source.shape[:2], -1, width)
        total: Array = sum(
            self.xp.where(indexes[:, None] < 0, 0, blocks[:, :, indexes]) for indexes in table.T
        )
        target[...] = total.reshape(target.shape) + (target if accumulate else 0)

    @recorded
    def pool_forward(self, sums: Array, x: Array, windows: TimeMap) -> None:
        """Sum x over each window, and its square too if the float32 `sums` is twice as wide as x."""
        dim = x.shape[2]
        self._sum_times(sums[:, :, :dim], x, windows, 1.0, False)
        if sums.shape[2] > dim:
            self._sum_times(sums[:, :, dim:], x * x, windows, 1.0, False)

    @recorded
    def pool_backward(self, x: Array, d_sums: Array, dx: Array, windows: TimeMap) -> None:
        """Pass the derivative back through `pool_forward`. `windows` lists those that each time lies in."""
        dim = x.shape[2]
        spread = self.xp.zeros((len(x), *d_sums.shape[1:]), self.dtype)
        self._sum_times(spread, d_sums, windows, 1.0, False)
        dx[...] = spread[:, :, :dim] + (2 * x * spread[:, :, dim:] if d_sums.shape[2] > dim else 0)

    @recorded
    def truncate(self, dy: Array, dx: Array, truncation: Truncation) -> None:
        """Scale `dy` into `dx`, clipping or zeroing long rows. Both are contiguous matrices."""
        xp = self.xp
        lengths = abs(truncation.scale) * xp.sqrt(xp.square(dy).sum(axis=1))
        is_cut = (truncation.boundaries != 0) & (lengths > truncation.longest_crossing)
        dx[...] = dy * (truncation.scale * ~is_cut / xp.maximum(lengths / truncation.longest, 1))[:, None]

    def _run_cells(self, cells: Cells) -> _CellValues:
        xp = self.xp
        input_peephole, forget_peephole, output_peephole = cells.peepholes
        input_part, forget_part, candidate_part, output_part = xp.split(cells.gates, 4, axis=1)
        scales = (1, 1, 1) if cells.scales is None else xp.split(cells.scales, 3, axis=1)
        input_scale, forget_scale, _ = scales
        input_gate = matrix.sigmoid(input_part + input_peephole * cells.previous)
        forget_gate = matrix.sigmoid(forget_part + forget_peephole * cells.previous)
        candidate = xp.tanh(candidate_part)
        cell = forget_scale * forget_gate * cells.previous + input_scale * input_gate * candidate
        output_gate = matrix.sigmoid(output_part + output_peephole * cell)
        return _CellValues(input_gate, forget_gate, candidate, output_gate, xp.tanh(cell), cell, *scales)

    @recorded
    def lstm_forward(self, cells: Cells, y: Array) -> None:
        """Write the cells' new values, and beside them their outputs, to the contiguous y."""
        values = self._run_cells(cells)
        y[...] = self.xp.hstack([values.cell, values.output_scale * values.output_gate * values.tanh_cell])

    @recorded
    def lstm_backward(
        self, cells: Cells, dy: Array, d_gates: Array, d_previous: Array, repairs: Array, sums: Array
    ) -> None:
        """Pass the derivative back through `lstm_forward`, adding to `d_gates`, `d_previous` and `sums`.

        `sums` has CELL_SUMS rows. `repairs` is (SQUASHED, cells): the self-repair scale of each nonlinearity.
        """
        xp = self.xp
        d_cell, d_output = xp.split(dy, 2, axis=1)
        *squashed, cell, input_scale, forget_scale, output_scale = self._run_cells(cells)
        input_gate, forget_gate, candidate, output_gate, tanh_cell = squashed
        input_peephole, forget_peephole, output_peephole = cells.peepholes
        is_tanh = (False, False, True, False, True)
        slopes = [1 - y * y if tanh else y * (1 - y) for y, tanh in zip(squashed, is_tanh, strict=True)]

        def unsquash(index: int, derivative: Array) -> Array:
            """Pass a derivative back through one of the five nonlinearities, with its self-repair."""
            outward = squashed[index] if is_tanh[index] else 2 * squashed[index] - 1
            return derivative * slopes[index] - repairs[index] * outward

        d_output_gate = unsquash(3, d_output * output_scale * tanh_cell)
        d_cell = d_cell + unsquash(4, d_output * output_scale * output_gate) + d_output_gate * output_peephole
        d_input_gate = unsquash(0, d_cell * input_scale * candidate)
        d_forget_gate = unsquash(1, d_cell * forget_scale * cells.previous)
        d_candidate = unsquash(2, d_cell * input_scale * input_gate)
        d_gates += xp.hstack([d_input_gate, d_forget_gate, d_candidate, d_output_gate])
        d_previous += (
            d_cell * forget_scale * forget_gate
            + d_input_gate * input_peephole
            + d_forget_gate * forget_peephole
        )
        gradients = d_input_gate * cells.previous, d_forget_gate * cells.previous, d_output_gate * cell
        sums += xp.stack([by_frame.sum(axis=0) for by_frame in (*gradients, *squashed, *slopes)])
