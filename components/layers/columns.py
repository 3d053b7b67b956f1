"""Components without parameters that reorder columns or combine groups of them."""

from typing import Any, ClassVar

import numpy as np

from components import matrix
from components.layers.base.component import Component
from components.layers.base.fields import DIM, FLOAT, INTS, Codec, Field, Values, finite
from components.layers.base.options import MAX_DIM, Options, parse_dim, parse_ints
from components.matrix.arrays import Array
from components.steps.call import LayerCall
from storage.errors import require
from storage.kaldi.wire import Reader


class Reduction(Component):
    """A component whose output-dim divides its input-dim."""

    fields: ClassVar[tuple[Field, ...]] = (
        Field("<InputDim>", "inputs", DIM, key="input-dim"),
        Field("<OutputDim>", "outputs", DIM, key="output-dim"),
    )
    inputs: int
    outputs: int

    def assemble(self, values: Values) -> None:
        require(self.inputs % self.outputs == 0, "output-dim must divide input-dim")

    @property
    def input_dim(self) -> int:
        return self.inputs

    @property
    def output_dim(self) -> int:
        return self.outputs


class Pnorm(Reduction):
    """The Euclidean norm of each run of neighbouring columns."""

    kind = "PnormComponent"

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        call.assign(y, matrix.group_pnorm, x, self.outputs)

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        call.assign(dx, matrix.group_pnorm_backward, x, y, dy)


class ElementwiseProduct(Reduction):
    """The product of blocks of output-dim columns."""

    kind = "ElementwiseProductComponent"

    def assemble(self, values: Values) -> None:
        super().assemble(values)
        require(self.inputs > self.outputs, "input-dim must exceed output-dim")

    def _factors(self, x: Array) -> Array:
        return x.reshape(-1, self.inputs // self.outputs, self.outputs)

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        call.assign(y, lambda x: self._factors(x).prod(axis=1), x)

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        def derivative(x: Array, dy: Array) -> Array:
            """Multiply dy by the other factors. Dividing the whole product would fail at zero."""
            factors = self._factors(x)
            if factors.shape[1] == 2:  # as in every gate
                return factors[:, ::-1] * dy.reshape(-1, 1, self.outputs)
            others = call.ops.xp.ones_like(factors)
            others[:, 1:] = factors[:, :-1].cumprod(axis=1)
            others[:, :-1] *= factors[:, :0:-1].cumprod(axis=1)[:, ::-1]
            return others * dy.reshape(-1, 1, self.outputs)

        call.assign(dx, derivative, x, dy)


class SumBlock(Reduction):
    """The scaled sum of blocks of output-dim columns."""

    kind = "SumBlockComponent"
    fields = (*Reduction.fields, Field("<Scale>", "scale", FLOAT, 1.0, "scale"))
    scale: float

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        call.assign(y, lambda x: self.scale * x.reshape(*y.shape[:2], -1, self.outputs).sum(axis=2), x)

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        call.assign(dx, lambda dy: call.ops.xp.tile(self.scale * dy, self.inputs // self.outputs), dy)


class SumGroup(Component):
    """The sum of each run of neighbouring columns."""

    kind = "SumGroupComponent"
    fields = (Field("<Sizes>", "sizes", INTS),)
    sizes: tuple[int, ...]

    @classmethod
    def initialize(cls, values: Values, options: Options, rng: np.random.Generator) -> None:
        if "sizes" in options:
            values["sizes"] = options.take("sizes", parse_ints)
            return
        inputs = options.take("input-dim", parse_dim)
        outputs = options.take("output-dim", parse_dim)
        require(inputs % outputs == 0, "output-dim must divide input-dim")
        values["sizes"] = (inputs // outputs,) * outputs

    def assemble(self, values: Values) -> None:
        require(min(self.sizes, default=0) > 0, "the sizes must be positive")
        require(self.input_dim <= MAX_DIM, f"the sizes add up to more than {MAX_DIM}")

    def structure(self) -> tuple[Any, ...]:
        return *super().structure(), self.sizes

    @property
    def input_dim(self) -> int:
        return sum(self.sizes)

    @property
    def output_dim(self) -> int:
        return len(self.sizes)

    @property
    def groups(self) -> np.ndarray:
        """For each input column, the output column that it is added to."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        ends = np.cumsum(self.sizes)
        ranges = call.arena.constant(np.stack([ends - self.sizes, ends], axis=1).ravel()).reshape(-1, 2)
        call.assign(y, matrix.sum_col_ranges, x, ranges)

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        call.assign(dx, matrix.take_cols, dy, call.arena.constant(self.groups))


def _read_column_map(reader: Reader) -> tuple[int, ...]:
    if not (reader.binary and reader.peek(1) == b"F"):
        return INTS.read(reader)
    # Early models hold floats, and Kaldi reads the last of them as the last column.
    floats = finite(reader.vector())
    return (*map(round, floats[:-1].tolist()), len(floats) - 1)


class Permute(Component):
    """Reorders the columns: output column i is input column `column_map[i]`."""

    kind = "PermuteComponent"
    fields = (
        Field("<ColumnMap>", "column_map", Codec(_read_column_map, INTS.write, parse_ints), key="column-map"),
    )
    column_map: tuple[int, ...]

    def assemble(self, values: Values) -> None:
        self.dim = len(self.column_map)
        is_permutation = self.dim and sorted(self.column_map) == list(range(self.dim))
        require(is_permutation, "column-map must hold each column once, counting from 0")

    def structure(self) -> tuple[Any, ...]:
        return *super().structure(), self.column_map

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        sources = call.arena.constant(np.array(self.column_map)).reshape(-1, 1)
        call.ops.sum_blocks(y, x, sources, accumulate=False)

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        sources = call.arena.constant(np.argsort(self.column_map)).reshape(-1, 1)
        call.ops.sum_blocks(dx, dy, sources, accumulate=False)
