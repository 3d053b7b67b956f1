"""The steps of a cycle. Only what depends on the cycle itself is done turn by turn.

Each node is a member, whose own two passes do the rest for all times at once: before the turns in the
forward pass, and after them in the backward one. The recurrence follows its members, and runs their turns.
"""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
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
    """The step of one node in a cycle. `Recurrence` calls `advance` and `retreat` for each of its turns."""

    finishes_output = False
    inlet: Inlet

    def forward(self) -> None:
        """Do the work that needs nothing from the cycle, for all times at once. By default there is none."""

    @abstractmethod
    def advance(self, turn: slice) -> None:
        """Run one turn forward: write the output at these positions."""

    def begin_backward(self) -> None:
        """Prepare for the backward turns, while all that the loop read is still in memory."""

    @abstractmethod
    def retreat(self, turn: slice, dy: Array) -> None:
        """Run one turn backward: add to the derivatives of what the inlet reads."""

    def collect(self, gather: Gather) -> None:
        """Gather for all times the input that the turns read piece by piece, since the gradient needs it."""
        gather.output.data = self.calls[0].scratch(gather.output.shape, self.ops.activation_dtype)
        gather.output.needs_derivative = False  # the turns pass the derivative back themselves
        gather.forward()


class FrameWiseMember(Member):
    """Runs a component that works frame by frame inside a cycle, by calling its two passes at each turn.

    Its gradient takes one more backward pass, over all times.
    """

    def __init__(
        self, node: TimedNode, builder: Builder, forward: Callable[..., None], backward: Callable[..., None]
    ) -> None:
        self._call = builder.call(node)
        self._forward = forward
        self._backward = backward
        super().__init__(builder.values[node.name], [], [self._call])
        self._columns = slice(0, node.input_dim)
        self.inlet = Inlet(node, node.terms, builder, self._call)
        self._whole_input = builder.gather(node, self._columns)
        self._turn_calls: dict[int, tuple[LayerCall, Array]] = {}  # with its input, by a turn's start

    def advance(self, turn: slice) -> None:
        call = replace(self._call, times=self._call.times[turn], gradient=None, first_position=turn.start)
        x = self.inlet.read(turn, self._columns, contiguous=True)
        self._forward(call, x, self.output.data[turn])
        self._turn_calls[turn.start] = call, x
        self._call.memo = call.memo

    def begin_backward(self) -> None:
        if self._call.gradient is not None:
            self.collect(self._whole_input)

    def retreat(self, turn: slice, dy: Array) -> None:
        call, x = self._turn_calls[turn.start]
        dx = self.arena.take(x.shape)
        self._backward(call, x, self.output.data[turn], dy, dx)
        self.inlet.pass_back(turn, self._columns, dx)
        self.arena.release(dx)

    def backward(self, dy: Array) -> None:
        if self._call.gradient is not None:
            x = self._whole_input.output.data
            self._backward(self._call, x, self.output.data, dy, self._call.scratch(x.shape, x.dtype))


def _turns_of(member: Member, loop: Loop, builder: Builder) -> Iterator[slice]:
    """Cut a member's positions into turns.

    A turn lies within one window, reads contiguous input, and has derivatives at all its times or at none.
    """
    times = member.output.times
    is_start = member.inlet.turn_starts.copy()
    is_start[0] = True
    is_start[1:] |= np.diff(times // loop.window) != 0
    is_start[1:] |= np.diff(builder.is_live(times))
    edges = [*np.flatnonzero(is_start).tolist(), len(times)]
    for start, stop in itertools.pairwise(edges):
        yield slice(start, stop)


class Recurrence(Step):
    """Runs the turns of a cycle's members in order of time. It writes their outputs, and its own is empty."""

    def __init__(self, members: Sequence[Member], loop: Loop, builder: Builder) -> None:
        values = [value for member in members for value in (member.output, *member.inlet.sources)]
        empty = Value(builder.arena, "a loop", np.zeros(0, int), batch=0, dim=0, needs_derivative=False)
        super().__init__(empty, list(dict.fromkeys(values)))
        self._members = members
        self._is_live = builder.is_live
        self._turns: list[tuple[Member, slice]] = []
        for member in members:
            member.output.needs_derivative = empty.needs_derivative
            self._turns += [(member, turn) for turn in _turns_of(member, loop, builder)]

        def window_order(member_turn: tuple[Member, slice]) -> int:
            member, turn = member_turn
            return loop.direction * int(member.output.times[turn.start] // loop.window)

        self._turns.sort(key=window_order)  # stable, so within a window the members keep their order

    def forward(self) -> None:
        for member, turn in self._turns:
            member.advance(turn)

    def backward(self, dy: Array) -> None:
        for value in self.inputs:
            if value.needs_derivative:  # every turn adds to it
                value.derivative.finish()
                value.derivative.claim()
        for member in self._members:
            member.begin_backward()
        for member, turn in reversed(self._turns):
            if self._is_live(member.output.times[turn]).all():
                member.retreat(turn, member.output.derivative.data[turn])
