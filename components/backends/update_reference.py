"""The reference's update, as stages that each transform the proposed change. Tuned backends fuse them."""

from dataclasses import dataclass

import numpy as np

from components.backends.algebra import Algebra
from components.backends.arguments import Control, UpdateTable
from components.matrix.arrays import Array


@dataclass
class _Block:
    """One row of the table, and the change to its parameters so far."""

    span: slice
    rate_factor: float
    l2: float
    max_change: float
    momentum: float
    change: Array


class _Proposal:
    """The proposed change to every block. It starts as the natural gradient."""

    def __init__(self, ops: Algebra, table: UpdateTable) -> None:
        self.xp = ops.xp
        self.table = table
        self.controls = ops.to_host(table.controls)
        spans = [slice(*bounds) for bounds in ops.to_host(table.bounds).tolist()]
        rows = zip(spans, ops.to_host(table.rules), ops.to_host(table.gains), strict=True)
        self.blocks = [
            _Block(span, factor, l2, limit, momentum, gain * table.gradient[span])
            for span, (factor, l2, limit, momentum), gain in rows
        ]
        self.counts = np.zeros(len(spans) + 2)

    def norms(self) -> list[float]:
        return [float(self.xp.linalg.norm(block.change)) for block in self.blocks]


def _add_l2(proposal: _Proposal) -> None:
    for block in proposal.blocks:
        block.change -= (
            2 * block.l2 * proposal.controls[Control.L2_COUNT] * proposal.table.parameters[block.span]
        )


def _scale_by_rate(proposal: _Proposal) -> None:
    for block in proposal.blocks:
        block.change *= proposal.controls[Control.LEARNING_RATE] * block.rate_factor


def _add_momentum(proposal: _Proposal) -> None:
    if (velocity := proposal.table.velocity) is not None:
        for block in proposal.blocks:
            block.change += block.momentum * velocity[block.span]
            velocity[block.span] = block.change
            block.change *= 1 - block.momentum


def _limit_by_block(proposal: _Proposal) -> None:
    for index, (block, norm) in enumerate(zip(proposal.blocks, proposal.norms(), strict=True)):
        if 0 < block.max_change < norm:
            block.change *= block.max_change / norm
            proposal.counts[index] = 1


def _limit_overall(proposal: _Proposal) -> None:
    norm = float(np.linalg.norm(proposal.norms()))
    limit = proposal.controls[Control.MAX_CHANGE]
    if 0 < limit < norm:
        for block in proposal.blocks:
            block.change *= limit / norm
        proposal.counts[-2] = 1


def _drop_unless_finite(proposal: _Proposal) -> None:
    if not np.isfinite(proposal.norms()).all():
        proposal.blocks.clear()
        proposal.counts[:-1] = 0
        proposal.counts[-1] = 1
        if proposal.table.velocity is not None:
            proposal.table.velocity[...] = 0


_STAGES = (_add_l2, _scale_by_rate, _add_momentum, _limit_by_block, _limit_overall, _drop_unless_finite)


def apply_update(ops: Algebra, table: UpdateTable) -> None:
    """Run the stages, and add the resulting change to the parameters."""
    proposal = _Proposal(ops, table)
    for stage in _STAGES:
        stage(proposal)
    for block in proposal.blocks:
        table.parameters[block.span] += block.change * proposal.controls[Control.STEP_SCALE]
    table.counts[...] += ops.xp.asarray(proposal.counts)
