"""A network's numbers as two flat arrays, with the algebra that averaging is built on."""

from dataclasses import dataclass

import numpy as np

_BLOCK = 1 << 16  # keeps temporaries in cache, and small beside a model


@dataclass
class Weights:
    """As in Kaldi, `add` and `scale` cover the statistics (batch-norm's, for one) and `dot` does not."""

    parameters: np.ndarray
    statistics: np.ndarray

    def copy(self) -> "Weights":
        return Weights(self.parameters.copy(), self.statistics.copy())

    def assign(self, other: "Weights") -> None:
        self.parameters[:] = other.parameters
        self.statistics[:] = other.statistics

    def scale(self, factor: float) -> "Weights":
        for array in (self.parameters, self.statistics):
            if factor == 0:
                array.fill(0)  # multiplying would keep a NaN
            else:
                array *= factor
        return self

    def add(self, other: "Weights", factor: float = 1.0) -> "Weights":
        for start in range(0, len(self.parameters), _BLOCK):
            self.parameters[start : start + _BLOCK] += factor * other.parameters[start : start + _BLOCK]
        self.statistics += factor * other.statistics
        return self

    def dot(self, other: "Weights") -> float:
        return dot(self.parameters, other.parameters)


def dot(left: np.ndarray, right: np.ndarray) -> float:
    """Summed by blocks, since one float32 sum over millions of terms loses digits."""
    starts = range(0, len(left), _BLOCK)
    return sum((float(np.einsum("i,i", left[s : s + _BLOCK], right[s : s + _BLOCK])) for s in starts), 0.0)
