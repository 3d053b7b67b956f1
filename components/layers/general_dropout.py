"""Dropout with a mask that a sequence keeps over time, and SpecAugment's masking of frequencies."""

import numpy as np

from components import matrix
from components.layers.base.component import Component
from components.layers.base.fields import DIM, FLAG, FLOAT, INT, Field, Values, optional
from components.matrix.arrays import Array
from components.steps.call import LayerCall, rows
from storage.errors import require

MAX_REGIONS = 100


class GeneralDropout(Component):
    """Dropout whose mask is shared across columns and time, and scaled to keep the mean.

    One mask of block-dim values serves every block of columns, for time-period frames (0 for all).
    """

    kind = "GeneralDropoutComponent"
    fields = (
        Field("<Dim>", "dim", DIM, key="dim"),
        Field("<BlockDim>", "block_dim", DIM, 0, "block-dim"),
        Field("<TimePeriod>", "time_period", INT, 0, "time-period"),
        Field("<DropoutProportion>", "dropout_proportion", FLOAT, 0.5, "dropout-proportion"),
        optional("<SpecAugmentMaxProportion>", "max_masked", FLOAT, 0.0, "specaugment-max-proportion"),
        optional("<SpecAugmentMaxRegions>", "max_regions", INT, 1, "specaugment-max-regions"),
        optional("<TestMode>", "test_mode", FLAG, False, "test-mode"),
        optional("<Continuous>", "continuous", FLAG, False, "continuous"),
    )
    block_dim: int
    time_period: int
    dropout_proportion: float
    max_masked: float
    max_regions: int
    test_mode: bool
    continuous: bool

    def assemble(self, values: Values) -> None:
        self.block_dim = self.block_dim or self.dim
        require(self.dim % self.block_dim == 0, "block-dim must divide dim")
        require(self.time_period >= 0, "time-period cannot be negative")
        require(0 <= self.dropout_proportion < 1, "dropout-proportion must be at least 0 and below 1")
        require(0 <= self.max_masked <= 1, "specaugment-max-proportion must be between 0 and 1")
        if not self.max_masked:
            self.max_regions = 1  # Kaldi cannot read the one token without the other
        require(0 < self.max_regions <= MAX_REGIONS, f"specaugment-max-regions must be 1 to {MAX_REGIONS}")
        require(not (self.max_masked and self.continuous), "SpecAugment cannot be continuous")

    def set_dropout(self, proportion: float) -> None:
        self.dropout_proportion = proportion

    @property
    def fusable(self) -> bool:
        """Whether it has one mask of all the columns for each sequence, so that batch-norm can apply it."""
        return self.block_dim == self.dim and self.time_period == 0

    @property
    def can_recur(self) -> bool:
        return not self.time_period

    def mask(self, call: LayerCall, count: int) -> Array | None:
        """Record the drawing of a (count, block-dim) mask and return it, or return None outside training."""
        if self.test_mode or not call.training:
            return None
        mask = call.scratch((count, self.block_dim))
        if self.max_masked:
            call.assign(mask, self._frequency_masks, call, count)
        else:
            call.ops.dropout_mask(mask, call.controls, call.salt, self.dropout_proportion, self.continuous)
        return mask

    def _frequency_masks(self, call: LayerCall, count: int) -> Array:
        """Draw SpecAugment's masks, each a band of zeros on a circle of bins.

        Each further region mirrors half the circle, which may split the band.
        """
        xp = call.ops.xp
        size = self.block_dim
        draws = call.ops.uniform((self.max_regions + 1, count, 1), call.controls, call.salt)
        widths = (draws[0] * (int(size * self.max_masked + 0.5) + 1)).astype(np.int32)
        band_start, *mirror_starts = (draws[1:] * size).astype(np.int32)
        bins = xp.arange(size)
        half = size // 2
        for start in mirror_starts:
            along = (bins - start) % size
            bins = xp.where(along <= half, start + half - along, bins)
        return (bins - band_start) % size >= widths

    def forward(self, call: LayerCall, x: Array, y: Array) -> None:
        periods = call.times // self.time_period if self.time_period else np.zeros_like(call.times)
        distinct, mask_of_time = np.unique(periods, return_inverse=True)
        call.memo = self.mask(call, len(distinct) * x.shape[1]), call.arena.constant(mask_of_time)
        self._apply(call, x, y)

    def backward(self, call: LayerCall, x: Array, y: Array, dy: Array, dx: Array) -> None:
        self._apply(call, dy, dx)

    def _apply(self, call: LayerCall, source: Array, target: Array) -> None:
        mask, mask_of_time = call.memo
        if mask is None:
            call.ops.scaled_copy(rows(target), rows(source))
        elif self.fusable:
            call.ops.apply_mask(target, source, mask)
        else:
            call.assign(target, self._masked, source, mask, mask_of_time)

    def _masked(self, source: Array, mask: Array, mask_of_time: Array) -> Array:
        length, batch, _ = source.shape
        masks = matrix.take_rows(mask.reshape(-1, batch, 1, self.block_dim), mask_of_time)
        return source.reshape(length, batch, -1, self.block_dim) * masks
