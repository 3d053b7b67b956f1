"""A network's numbers as two flat arrays, with the algebra that averaging is built on."""

from dataclasses import dataclass

import numpy as np

_BLOCK = 1 << 16  # keeps temporaries in cache, and small beside a model


@dataclass
class Weights:
    """All the parameters of a network, and all its statistics (batch-norm's, for one).

    As in Kaldi, `add` and `scale` cover the statistics, and `dot` does not.
    """

    parameters: np.ndarray
    statistics: np.ndarray

    def copy(self) -> "Weights":
        return Weights(self.parameters.copy(), self.statistics.copy())

    def assign(self, other: "Weights") -> None:
        """Overwrite both arrays with those of `other`, in place, so that views of them stay valid."""
        self.parameters[:] = other.parameters
        self.statistics[:] = other.statistics

    def scale(self, factor: float) -> "Weights":
        """Multiply by `factor` in place, and return self."""
        for array in (self.parameters, self.statistics):
            if factor == 0:
                array.fill(0)  # multiplying would keep a NaN
            else:
                array *= factor
        return self

    def add(self, other: "Weights", factor: float = 1.0) -> "Weights":
        """Add `factor` times `other` in place, and return self."""
        for start in range(0, len(self.parameters), _BLOCK):
            block = slice(start, start + _BLOCK)
            self.parameters[block] += factor * other.parameters[block]
        self.statistics += factor * other.statistics
        return self

    def dot(self, other: "Weights") -> float:
        """Return the dot product of the two sets of parameters."""
        return dot(self.parameters, other.parameters)


def dot(left: np.ndarray, right: np.ndarray) -> float:
    """Return the dot product of two vectors.

    It is summed by blocks, since one float32 sum over millions of terms loses digits.
    """
    blocks = (slice(start, start + _BLOCK) for start in range(0, len(left), _BLOCK))
    return sum((float(np.einsum("i,i", left[block], right[block])) for block in blocks), 0.0)
