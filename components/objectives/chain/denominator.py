"""The denominator graph: every pdf sequence that the phone language model allows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from components.formats.fst import Fst
from components.layers.base import require

T = TypeVar("T")
_MIXING_STEPS = 100


@dataclass(frozen=True, eq=False)
class Denominator:
    """A chunk may start in any state, by the `initial` probabilities, and may end in any state."""

    pdf_count: int
    initial: np.ndarray  # float64, summing to 1
    sources: np.ndarray  # int32, like the next two
    targets: np.ndarray
    pdfs: np.ndarray
    probabilities: np.ndarray  # float64
    _arrangements: dict[Callable, Any] = field(default_factory=dict, repr=False)

    def arranged(self, arrange: Callable[["Denominator"], T]) -> T:
        """The arcs as one backend's kernels want them, worked out once."""
        if arrange not in self._arrangements:
            self._arrangements[arrange] = arrange(self)
        return self._arrangements[arrange]

    @classmethod
    def from_fst(cls, fst: Fst, pdf_count: int) -> "Denominator":
        require(
            len(fst.labels) and fst.labels.min() > 0, "a denominator graph must have arcs, and no epsilons"
        )
        require(
            fst.labels.max() <= pdf_count,
            f"the graph uses {fst.labels.max()} pdfs and the network's output has {pdf_count}:"
            " they were built from different trees",
        )
        require(min(fst.costs.min(), fst.finals.min()) > -30, "the graph's weights are not probabilities")
        probabilities = np.exp(-fst.costs.astype(np.float64))
        indexes = (np.ascontiguousarray(a, np.int32) for a in (fst.sources, fst.targets, fst.labels - 1))
        sources, targets, pdfs = indexes
        return cls(pdf_count, _initial(fst, probabilities), sources, targets, pdfs, probabilities)


def _initial(fst: Fst, probabilities: np.ndarray) -> np.ndarray:
    """Where a walk from the start state is, on average over its first steps."""
    states, targets, sources = len(fst.finals), fst.targets.astype(np.intp), fst.sources.astype(np.intp)
    leaving = np.bincount(sources, probabilities, states) + np.exp(-fst.finals.astype(np.float64))
    steps = probabilities / np.maximum(leaving[sources], 1e-300)
    here: np.ndarray = np.zeros(states)
    total = np.zeros(states)
    here[fst.start] = 1
    for _ in range(_MIXING_STEPS):
        total += here
        here = np.bincount(targets, here[sources] * steps, states)
        require(here.sum() > 0, "a denominator graph must have paths of every length")
        here = here / here.sum()
    return total / _MIXING_STEPS
