"""Gives a name to a descriptor, such as the sum with a TDNN-F layer's bypass."""

from components.backends.reference import Array
from components.fields import DIM, DOUBLE, FLOAT, VECTOR, Field, legacy
from components.graph.site import Site, rows
from components.layers.base import Component


class NoOp(Component):
    kind = "NoOpComponent"
    fields = (
        Field("<Dim>", "dim", DIM, key="dim"),
        Field("<BackpropScale>", "backprop_scale", FLOAT, 1.0, "backprop-scale"),
        # It was once written as a nonlinearity.
        *(legacy(f"<{token}>", "unused", VECTOR) for token in ("ValueAvg", "DerivAvg", "OderivRms")),
        *(
            legacy(f"<{token}>", "unused", DOUBLE)
            for token in ("Count", "OderivCount", "NumDimsSelfRepaired", "NumDimsProcessed")
        ),
    )
    backprop_scale: float

    def forward(self, site: Site, x: Array, y: Array) -> None:
        site.ops.scaled_copy(rows(y), rows(x))

    def backward(self, site: Site, x: Array, y: Array, dy: Array, dx: Array) -> None:
        site.ops.scaled_copy(rows(dx), rows(dy), self.backprop_scale)
