"""An affine map whose matrix is block-diagonal."""

from collections.abc import Iterator

import numpy as np

from components import matrix
from components.layers.affine import BIAS, LINEAR
from components.layers.base.component import RATE_FIELDS, Updatable, random_normal
from components.layers.base.fields import DIM, Field, Values
from components.layers.base.options import Options, parse_dim, parse_float
from components.matrix.arrays import Array
from components.rounding import padded
from components.steps.call import LayerCall, rows
from storage.errors import require


class BlockAffine(Updatable):
    """Maps each block of its input to one block of its output, and adds a bias.

    `parameters` has the blocks one above another, then the bias, then zeros to align the rows.
    """

    kind = "BlockAffineComponent"
    fields = (*RATE_FIELDS, Field("<NumBlocks>", "blocks", DIM, key="num-blocks"), LINEAR, BIAS)
    blocks: int
    columns: int  # of one block

    @classmethod
    def initialize(cls, values: Values, options: Options, rng: np.random.Generator) -> None:
        columns, rest = divmod(options.take("input-dim", parse_dim), values["blocks"])
        require(not rest, "num-blocks must divide input-dim")
        outputs = options.take("output-dim", parse_dim)
        deviation = options.take("param-stddev", parse_float, columns**-0.5)
        values["linear"] = random_normal(rng, (outputs, columns), deviation)
        bias = random_normal(rng, (outputs,), options.take("bias-stddev", parse_float, 1.0))
        values["bias"] = bias + options.take("bias-mean", parse_float, 0.0)

    def assemble(self, values: Values) -> None:
        linear = values["linear"]
        bias = values["bias"]
        require(linear.size, "the weight matrix is empty")
        require(len(bias) == len(linear), f"{len(bias)} biases for {len(linear)} outputs")
        require(len(linear) % self.blocks == 0, "num-blocks must divide output-dim")
        self.columns = linear.shape[1]
        self.parameters = np.zeros((len(linear), padded(self.columns + 1)), np.float32)
        self.linear[:] = linear
        self.bias[:] = bias

    @property
    def linear(self) -> np.ndarray:
        return self.parameters[:, : self.columns]

    @property
    def bias(self) -> np.ndarray:
        return self.parameters[:, self.columns]

    @property
    def input_dim(self) -> int:
        return self.columns * self.blocks

    @property
    def output_dim(self) -> int:
        return len(self.parameters)

    @property
    def parameter_count(self) -> int:
        return self.linear.size + self.bias.size

    def _by_block(
        self, inputs: Array, weights: Array, outputs: Array
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Yield each block's columns of the inputs, its weights, and its columns of the outputs."""
        height = self.output_dim // self.blocks
        for block in range(self.blocks):
            yield (
                matrix.col_range(rows(inputs), block * self.columns, self.columns),
                matrix.submatrix(weights, block * height, height, 0, self.columns),
                matrix.col_range(rows(outputs), block * height, height),
            )

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        call.memo = call.operand(call.parameters)
        call.ops.set_rows(rows(y), matrix.col_range(call.memo, self.columns, 1))
        for inputs, weights, outputs in self._by_block(x, call.memo, y):
            call.ops.gemm(outputs, inputs, weights.T, beta=1.0)

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        for inputs, weights, outputs in self._by_block(dx, call.memo, dy):
            call.ops.gemm(inputs, outputs, weights)
        if call.gradient is not None:
            call.ops.column_sums(matrix.col_range(call.gradient, self.columns, 1), rows(dy))
            for inputs, gradient, outputs in self._by_block(x, call.gradient, dy):
                call.ops.gemm(gradient, outputs.T, inputs)
