"""The FST type. It is plain arrays, which suits graphs of millions of states and Numba's kernels."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

EPSILON = 0
MAX_SIZE = 1 << 30  # states, and arcs
# For graphs that are made or read for one utterance, or from text.
MAX_UTTERANCE_STATES = 1 << 24
MAX_UTTERANCE_ARCS = 1 << 26

AcceptorArc = tuple[int, int, int, float]  # source, target, label, cost


class Arcs(NamedTuple):
    """Some arcs, in any order. A single number stands for the same value on all of them."""

    sources: np.ndarray | int
    targets: np.ndarray | int
    inputs: np.ndarray | int
    outputs: np.ndarray | int
    costs: np.ndarray | float

    def select(self, wanted: np.ndarray) -> "Arcs":
        """Return the arcs that a mask or a list of indexes picks."""
        return Arcs(*(column[wanted] for column in np.broadcast_arrays(*self)))


class Fst(NamedTuple):
    """A weighted transducer. Costs are negated log-probabilities, and an acceptor's two labels are equal."""

    start: int
    finals: np.ndarray  # float32: each state's final cost, which is infinite if it is not final
    first_arcs: np.ndarray  # int64: state s has the arcs from first_arcs[s] up to first_arcs[s + 1]
    targets: np.ndarray  # int32, an element for each arc, like the next two
    inputs: np.ndarray
    outputs: np.ndarray
    costs: np.ndarray  # float32

    @classmethod
    def from_arcs(cls, start: int, finals: np.ndarray, parts: Iterable[Arcs]) -> "Fst":
        """Join the parts into an FST in which each state's arcs are sorted by output label."""
        full_parts = [np.broadcast_arrays(*map(np.atleast_1d, part)) for part in parts]

        def joined(field: str, dtype: type) -> np.ndarray:
            column = Arcs._fields.index(field)
            return np.concatenate([part[column] for part in full_parts], dtype=dtype, casting="unsafe")

        sources = joined("sources", np.int32)
        outputs = joined("outputs", np.int32)
        order = np.argsort(sources.astype(np.int64) << 32 | outputs, kind="stable")
        return cls(
            start=int(start),
            finals=finals.astype(np.float32),
            first_arcs=_first_arcs(sources, len(finals)),
            targets=joined("targets", np.int32)[order],
            inputs=joined("inputs", np.int32)[order],
            outputs=outputs[order],
            costs=joined("costs", np.float32)[order],
        )

    @classmethod
    def acceptor(
        cls,
        start: int,
        finals: np.ndarray,
        sources: np.ndarray,
        targets: np.ndarray,
        labels: np.ndarray,
        costs: np.ndarray,
    ) -> "Fst":
        """Make an acceptor from its arcs' columns. Each state's arcs keep the order that they come in."""
        order = np.argsort(sources, kind="stable")
        labels = np.asarray(labels, np.int32)[order]
        return cls(
            start=int(start),
            finals=np.array(finals, np.float32),
            first_arcs=_first_arcs(sources, len(finals)),
            targets=np.asarray(targets, np.int32)[order],
            inputs=labels,
            outputs=labels,
            costs=np.asarray(costs, np.float32)[order],
        )

    @classmethod
    def acceptor_from_list(
        cls, start: int, arcs: Sequence[AcceptorArc], final_costs: Mapping[int, float]
    ) -> "Fst":
        """Make an acceptor that has as many states as its arcs and final states need."""
        sources, targets, labels = np.array([arc[:3] for arc in arcs], np.int32).reshape(-1, 3).T
        costs = np.array([arc[3] for arc in arcs], np.float32)
        last_state = max(start, sources.max(initial=0), targets.max(initial=0), *final_costs)
        finals = np.full(last_state + 1, np.inf, np.float32)
        finals[list(final_costs)] = list(final_costs.values())
        return cls.acceptor(start, finals, sources, targets, labels, costs)

    @property
    def state_count(self) -> int:
        return len(self.finals)

    @property
    def labels(self) -> np.ndarray:
        """The labels of an acceptor's arcs."""
        return self.inputs

    def sources(self) -> np.ndarray:
        """Compute the state that each arc leaves."""
        return np.repeat(np.arange(self.state_count, dtype=np.int32), np.diff(self.first_arcs))

    def arcs(self) -> Arcs:
        return Arcs(self.sources(), self.targets, self.inputs, self.outputs, self.costs)

    def with_labels(self, labels: np.ndarray) -> "Fst":
        """Return the acceptor that has these labels on the same arcs."""
        labels = np.asarray(labels, np.int32)
        return self._replace(inputs=labels, outputs=labels)

    def inverted(self) -> "Fst":
        """Return the FST with its input and output labels swapped."""
        return self._replace(inputs=self.outputs, outputs=self.inputs)


def _first_arcs(sources: np.ndarray, state_count: int) -> np.ndarray:
    first_arcs = np.zeros(state_count + 1, np.int64)
    np.cumsum(np.bincount(sources, minlength=state_count), out=first_arcs[1:])
    return first_arcs


def joined_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return range(start, start + length) for each start and length, end to end."""
    offsets = np.cumsum(lengths) - lengths
    return np.arange(lengths.sum()) + np.repeat(starts - offsets, lengths)
