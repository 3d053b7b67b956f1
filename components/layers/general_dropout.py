"""Dropout with a mask that a sequence keeps over time."""

from components.backends.reference import Array
from components.fields import DIM, FLAG, FLOAT, INT, Field, Values, optional
from components.graph.site import Site, rows
from components.layers.base import Component, require


class GeneralDropout(Component):
    kind = "GeneralDropoutComponent"
    fields = (
        Field("<Dim>", "dim", DIM, key="dim"),
        Field("<BlockDim>", "block_dim", DIM, 0, "block-dim"),
        Field("<TimePeriod>", "time_period", INT, 0, "time-period"),
        Field("<DropoutProportion>", "dropout_proportion", FLOAT, 0.5, "dropout-proportion"),
        optional("<TestMode>", "test_mode", FLAG, False, "test-mode"),
        optional("<Continuous>", "continuous", FLAG, False, "continuous"),
    )
    block_dim: int
    time_period: int
    dropout_proportion: float
    test_mode: bool
    continuous: bool

    def assemble(self, values: Values) -> None:
        self.block_dim = self.block_dim or self.dim
        require(0 <= self.dropout_proportion < 1, "dropout-proportion must be at least 0 and below 1")
        require(self.fusable, "block-dim and time-period are not supported")

    @property
    def fusable(self) -> bool:
        """Whether `mask` says all that this component does."""
        return self.block_dim == self.dim and self.time_period == 0

    def mask(self, site: Site, batch: int) -> Array | None:
        """Record the drawing of a (batch, dim) mask, unless dropout is off."""
        if self.test_mode or not site.training:
            return None
        mask = site.scratch((batch, self.dim))
        site.ops.dropout_mask(mask, site.controls, site.salt, self.dropout_proportion, self.continuous)
        return mask

    def forward(self, site: Site, x: Array, y: Array) -> None:
        site.memo = self.mask(site, x.shape[1])
        self._apply(site, x, y)

    def backward(self, site: Site, x: Array, y: Array, dy: Array, dx: Array) -> None:
        self._apply(site, dy, dx)

    def _apply(self, site: Site, source: Array, target: Array) -> None:
        if site.memo is None:
            site.ops.scaled_copy(rows(target), rows(source))
        else:
            site.ops.apply_mask(target, source, site.memo)
