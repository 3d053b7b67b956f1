"""Gives a name to a descriptor, such as the sum with a TDNN-F layer's bypass."""

from components.layers.base.component import Component
from components.layers.base.fields import DIM, DOUBLE, FLOAT, VECTOR, Field, legacy
from components.matrix.arrays import Array
from components.steps.builder import Builder
from components.steps.call import LayerCall, rows
from components.steps.value import Value
from components.steps.wiring import TimedNode


class NoOp(Component):
    """Passes its input on unchanged, and scales the derivative by backprop-scale."""

    kind = "NoOpComponent"
    fields = (
        Field("<Dim>", "dim", DIM, key="dim"),
        Field("<BackpropScale>", "backprop_scale", FLOAT, 1.0, "backprop-scale"),
        # Older Kaldi models hold it as a nonlinearity.
        *(legacy(f"<{token}>", "unused", VECTOR) for token in ("ValueAvg", "DerivAvg", "OderivRms")),
        *(
            legacy(f"<{token}>", "unused", DOUBLE)
            for token in ("Count", "OderivCount", "NumDimsSelfRepaired", "NumDimsProcessed")
        ),
    )
    backprop_scale: float

    @property
    def is_plain(self) -> bool:
        """Whether it leaves the derivative unchanged too, and so needs no step of its own."""
        return self.backprop_scale == 1

    def lower_to_steps(self, node: TimedNode, builder: Builder) -> Value:
        return builder.input(node, copy=True) if self.is_plain else super().lower_to_steps(node, builder)

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        call.ops.scaled_copy(rows(y), rows(x))

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        call.ops.scaled_copy(rows(dx), rows(dy), self.backprop_scale)
