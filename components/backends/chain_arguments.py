"""What the chain operation takes: the two kinds of graph, and the coefficients."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from components.backends.algebra import Algebra
from components.matrix.arrays import Array

T = TypeVar("T")

FRAME, SOURCE, TARGET, PDF = range(4)  # the columns of a table of arcs
OUTPUT_LIMIT = 30.0  # the denominator clamps outputs to this, and the excess is penalised


@dataclass(frozen=True)
class Coefficients:
    """The regularisers of the chain objective."""

    leaky_hmm: float = 0.1
    xent_regularize: float = 0.1  # 0 leaves output-xent out, so the network need not have one
    output_l2: float = 0.0
    out_of_range: float = 0.01  # Kaldi applies twice this, on a random half of the minibatches


@dataclass(frozen=True, eq=False)
class Denominator:
    """The denominator graph, as arrays with an entry for each arc.

    A chunk may start in any state, by the `initial` probabilities, and may end in any state.
    """

    pdf_count: int
    initial: np.ndarray  # float64, summing to 1
    sources: np.ndarray  # int32, like the next two
    targets: np.ndarray
    pdfs: np.ndarray
    probabilities: np.ndarray  # float64
    _arrangements: dict[Callable, Any] = field(default_factory=dict, repr=False)

    def arranged(self, arrange: Callable[["Denominator"], T]) -> T:
        """Return `arrange(self)`, computed once: the arcs as one backend's kernels want them."""
        if arrange not in self._arrangements:
            self._arrangements[arrange] = arrange(self)
        return self._arrangements[arrange]


@dataclass(frozen=True)
class Numerators:
    """A minibatch's supervision. A sequence may be short or empty, and the rest of its frames are ignored."""

    arcs: np.ndarray  # of all the sequences in turn, with states numbered through the whole minibatch
    costs: np.ndarray
    first_arcs: np.ndarray  # int32 (batch, frames + 1): where each frame's arcs start
    lengths: np.ndarray  # int32 (batch,)
    weights: np.ndarray  # float32 (batch,)
    derivative_weights: np.ndarray  # float32 (frames, batch); 0 past a sequence's length

    def sequence_of_arc(self) -> np.ndarray:
        """Return the index of the sequence that each arc belongs to."""
        return np.repeat(np.arange(len(self.lengths)), self.first_arcs[:, -1] - self.first_arcs[:, 0])

    @classmethod
    def allocate(cls, ops: Algebra, frames: int, batch: int, capacity: int) -> "Numerators":
        """Return device buffers to hold one minibatch after another, with room for `capacity` arcs."""
        return cls(
            arcs=ops.empty((capacity, 4), np.int32),
            costs=ops.empty((capacity,), np.float32),
            first_arcs=ops.empty((batch, frames + 1), np.int32),
            lengths=ops.empty((batch,), np.int32),
            weights=ops.empty((batch,), np.float32),
            derivative_weights=ops.empty((frames, batch), np.float32),
        )

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.arcs, self.costs, self.first_arcs, self.lengths, self.weights, self.derivative_weights

    @property
    def max_states(self) -> int:
        """A bound on the number of states: one for each arc, and a start for each sequence."""
        return len(self.arcs) + len(self.lengths)

    def upload(self, ops: Algebra, buffers: "Numerators") -> None:
        """Copy these host arrays into the start of device buffers from `allocate`."""
        for host, buffer in zip(self.arrays, buffers.arrays, strict=True):
            if len(host):
                ops.upload(buffer[: len(host)], host)

    def to_host(self, ops: Algebra) -> "Numerators":
        """Return a host copy of what was last uploaded to these buffers."""
        arcs, costs, first_arcs, *rest = map(ops.to_host, self.arrays)
        arc_count = first_arcs[-1, -1]
        return Numerators(arcs[:arc_count], costs[:arc_count], first_arcs, *rest)


@dataclass(frozen=True)
class ChainProblem:
    """The inputs and outputs of the chain objective for one minibatch.

    The network's outputs and their derivatives are (time, batch, pdf). Those not wanted are None.
    """

    graph: Denominator
    coefficients: Coefficients
    numerators: Numerators  # on the device
    output: Array
    output_derivative: Array | None
    xent: Array | None
    xent_derivative: Array | None

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.output, self.output_derivative, self.xent, self.xent_derivative
