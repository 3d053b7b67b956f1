"""The parts of the sum that a node's input is."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Term:
    """value[positions, :, column : column + dim] += scale * node[times, :, source_column:]."""

    positions: np.ndarray
    times: np.ndarray
    node: str | None = None  # None stands for ones
    dim: int = 0
    scale: float = 1.0
    column: int = 0
    source_column: int = 0

    def where(self, mask: np.ndarray) -> "Term":
        return replace(self, positions=self.positions[mask], times=self.times[mask])
