"""The steps of a cycle. Only what depends on the cycle itself is done turn by turn.

Each node is a member, whose own two passes do the rest for all times at once: before the turns in the
forward pass, and after them in the backward one. The recurrence follows its members, and runs their turns.
"""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from components.matrix.arrays import Array
from components.steps.builder import Builder
from components.steps.call import LayerCall
from components.steps.inlet import Inlet
from components.steps.step import Gather, Step
from components.steps.value import Value
from components.steps.wiring import Loop, TimedNode


class Member(Step):
    finishes_output = False
    inlet: Inlet

    def forward(self) -> None:
        """Most members have nothing to do ahead of their turns."""

    @abstractmethod
    def advance(self, turn: slice) -> None:
        """Write the output at these positions."""

    def turn_around(self) -> None:
        """The backward turns come next, and all that the loop read is still there."""

    @abstractmethod
    def retreat(self, turn: slice, dy: Array) -> None:
        """Add to the derivatives of what the inlet reads."""

    def collect(self, gather: Gather) -> None:
        """Copy what the turns read piece by piece, for the gradient."""
        gather.output.data = self.calls[0].scratch(gather.output.shape, self.ops.activation_dtype)
        gather.output.needs_derivative = False  # the turns have seen to that
        gather.forward()


class InTurns(Member):
    """Any component that works frame by frame. Its gradient takes one more pass, over all times."""

    def __init__(
        self, node: TimedNode, builder: Builder, forward: Callable[..., None], backward: Callable[..., None]
    ) -> None:
        self._call, self._forward, self._backward = builder.call(node), forward, backward
        super().__init__(builder.values[node.name], [], [self._call])
        self._columns = slice(0, node.input_dim)
        self.inlet, self._whole = (
            Inlet(node, node.terms, builder, self._call),
            builder.gather(node, self._columns),
        )
        self._taken: dict[int, tuple[LayerCall, Array]] = {}

    def advance(self, turn: slice) -> None:
        call = replace(self._call, times=self._call.times[turn], gradient=None, first_position=turn.start)
        x = self.inlet.read(turn, self._columns, contiguous=True)
        self._forward(call, x, self.output.data[turn])
        self._taken[turn.start], self._call.memo = (call, x), call.memo

    def turn_around(self) -> None:
        if self._call.gradient is not None:
            self.collect(self._whole)

    def retreat(self, turn: slice, dy: Array) -> None:
        call, x = self._taken[turn.start]
        dx = self.arena.take(x.shape)
        self._backward(call, x, self.output.data[turn], dy, dx)
        self.inlet.pass_back(turn, self._columns, dx)
        self.arena.release(dx)

    def backward(self, dy: Array) -> None:
        if self._call.gradient is not None:
            x = self._whole.output.data
            self._backward(self._call, x, self.output.data, dy, self._call.scratch(x.shape, x.dtype))


class Recurrence(Step):
    """Its own output is empty."""

    def __init__(self, members: Sequence[Member], loop: Loop, builder: Builder) -> None:
        values = [value for member in members for value in (member.output, *member.inlet.sources)]
        nothing = Value(builder.arena, "a loop", np.zeros(0, int), 0, 0, False)
        super().__init__(nothing, list(dict.fromkeys(values)))
        self._members, self._is_live, turns = members, builder.is_live, []
        for index, member in enumerate(members):
            member.output.needs_derivative = nothing.needs_derivative
            windows, starts = member.output.times // loop.window, member.inlet.turn_starts.copy()
            starts[0] = True
            starts[1:] |= (np.diff(windows) != 0) | np.diff(builder.is_live(member.output.times))
            for start, stop in itertools.pairwise([*np.flatnonzero(starts).tolist(), len(starts)]):
                turns.append((loop.direction * int(windows[start]), index, start, stop))
        self._turns = [(members[index], slice(start, stop)) for _, index, start, stop in sorted(turns)]

    def forward(self) -> None:
        for member, turn in self._turns:
            member.advance(turn)

    def backward(self, dy: Array) -> None:
        for value in self.inputs:
            if value.needs_derivative:  # every turn adds to it
                value.derivative.finish()
                value.derivative.claim()
        for member in self._members:
            member.turn_around()
        for member, turn in reversed(self._turns):
            if self._is_live(member.output.times[turn]).all():
                member.retreat(turn, member.output.derivative.data[turn])
