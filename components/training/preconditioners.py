"""A trainer's natural-gradient estimates, for all of its layers."""

from collections.abc import Sequence

import numpy as np

from components.backends.arguments import UpdateTable
from components.backends.natural_gradient import Estimation, PreconditionedGradient, Preconditioner
from components.matrix.arrays import Array
from components.planner.execution import Executor
from components.steps.call import Preconditioning


class Preconditioners:
    """The natural-gradient preconditioners of the components in `names`.

    `blocks` names the component of each block of the table.
    """

    def __init__(
        self, executor: Executor, table: UpdateTable, blocks: list[str], names: Sequence[str]
    ) -> None:
        self.ops = ops = executor.ops
        network = executor.network
        pairs = {name: pair for name in names if (pair := network.components[name].matrix_estimations())}
        scratch_sizes = [
            max(network.components[name].parameters.shape) * min(estimation.rank, estimation.dim)
            for name, pair in pairs.items()
            for estimation in pair
        ]
        scratch = ops.empty((max(scratch_sizes, default=1),))
        self.matrices: dict[str, PreconditionedGradient] = {}
        self.sides: dict[str, Sequence[Preconditioner | None]] = {}
        for name, pair in pairs.items():
            inputs = self._preconditioner(pair[0])
            outputs = self._preconditioner(pair[1])
            block = blocks.index(name)
            gradient = network.parameters_of(name, table.gradient)[:, : pair[0].dim]
            gain = table.gains[block : block + 1]
            self.matrices[name] = PreconditionedGradient(gradient, inputs, outputs, gain, scratch)
            self.sides[name] = inputs, outputs
        for name in names:
            if estimations := network.components[name].row_estimations():
                self.sides[name] = [self._preconditioner(estimation) for estimation in estimations]
        # In the order that checkpoints have them.
        self.all = [side for sides in self.sides.values() for side in sides if side]
        self._by_period = {side.estimation.period: side.estimation for side in self.all}

    def periods_due(self, step: int) -> frozenset[int]:
        """Return the update periods whose estimates are refreshed at this step."""
        return frozenset(period for period, estimation in self._by_period.items() if estimation.is_due(step))

    def _preconditioner(self, estimation: Estimation) -> Preconditioner | None:
        """Make one, unless there is only one dimension, where it would change nothing."""
        return Preconditioner(self.ops, estimation) if estimation.dim > 1 else None

    def plan(self, name: str, starting: bool, periods_due: frozenset[int]) -> Preconditioning | None:
        """Return how a component is preconditioned at this step, or None if it has no preconditioner."""
        for side in self.sides.get(name, ()):
            if side:
                return Preconditioning(self.sides[name], starting, side.estimation.period in periods_due)
        return None

    def _arrays(self) -> list[Array]:
        return [array for side in self.all for array in side.state]

    @property
    def byte_count(self) -> int:
        return sum(array.nbytes for array in self._arrays())

    def to_bytes(self) -> np.ndarray:
        """Return the state of all the preconditioners, as one array of bytes."""
        parts = [self.ops.to_host(array).reshape(-1).view(np.uint8) for array in self._arrays()]
        return np.concatenate([np.zeros(0, np.uint8), *parts])

    def restore(self, saved: np.ndarray) -> None:
        """Load a state that `to_bytes` gave."""
        start = 0
        for array in self._arrays():
            self.ops.upload(array, saved[start : start + array.nbytes].view(array.dtype).reshape(array.shape))
            start += array.nbytes

    def reset(self) -> None:
        """Put every preconditioner back in its initial state."""
        for side in self.all:
            for array, initial in zip(side.state, side.initial_state(), strict=True):
                self.ops.upload(array, initial)
