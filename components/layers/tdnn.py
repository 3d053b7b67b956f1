"""An affine map of the input at several time offsets: the building block of TDNN-F."""

import dataclasses

import numpy as np

from components.layers import affine
from components.layers.base.component import RATE_FIELDS
from components.layers.base.fields import FLOAT, INTS, Field, Values, legacy
from components.layers.base.options import Options, parse_bool
from components.layers.base.product import random_weights
from storage.errors import require

MAX_OFFSETS = 256


class Tdnn(affine.PreconditionedProduct):
    """An affine map of the input, spliced at `time_offsets`."""

    kind = "TdnnComponent"
    fields = (
        *RATE_FIELDS,
        Field("<TimeOffsets>", "time_offsets", INTS, key="time-offsets"),
        affine.LINEAR,
        affine.BIAS,
        dataclasses.replace(affine.ORTHONORMAL, written="always"),
        affine.USE_NATURAL_GRADIENT,
        affine.HISTORY,
        *affine.ALPHAS,
        legacy("<Alpha>", "alpha", FLOAT),
        *affine.RANKS,
    )
    alpha_in: float
    alpha_out: float

    @classmethod
    def initialize(cls, values: Values, options: Options, rng: np.random.Generator) -> None:
        biased = options.take("use-bias", parse_bool, True)
        # A bias is drawn even if it is not used, so use-bias does not change the numbers of later layers.
        drawn = random_weights(options, rng, len(values["time_offsets"]), biased=True)
        values.update(drawn if biased else {**drawn, "bias": ()})

    def assemble(self, values: Values) -> None:
        if self.alpha is not None:  # older models have one alpha for both sides
            self.alpha_in = self.alpha_out = self.alpha
        super().assemble(values)
        count = len(self.time_offsets)
        require(0 < count <= MAX_OFFSETS, f"there must be 1 to {MAX_OFFSETS} time-offsets")
        require(len(set(self.time_offsets)) == count, "time-offsets has a repeat")
        require(self.columns % count == 0, f"{self.columns} columns do not split into {count} time-offsets")

    def alphas(self) -> tuple[float, float]:
        return self.alpha_in, self.alpha_out
