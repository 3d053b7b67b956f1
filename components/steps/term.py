"""The terms whose sum is a node's input."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Term:
    """One term of a descriptor: a scaled range of one node's columns, at some times.

    It stands for input[positions, :, column : column + dim] += scale * node[times, :, source_column:].
    """

    positions: np.ndarray
    times: np.ndarray
    node: str | None = None  # None stands for ones
    dim: int = 0
    scale: float = 1.0
    column: int = 0
    source_column: int = 0

    def where(self, mask: np.ndarray) -> "Term":
        """Return the term at only the positions that `mask` selects."""
        return replace(self, positions=self.positions[mask], times=self.times[mask])
