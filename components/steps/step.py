"""The steps that a network is lowered to. Each makes one value, and records its own two passes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from components.matrix.arrays import Array
from components.steps.call import LayerCall, rows
from components.steps.term import Term
from components.steps.value import Accumulator, Value, time_map


class Step(ABC):
    """Computes one value from others. Its two passes record operations, which a program then replays."""

    backward_reads_output = True  # if not, the output's derivative may overwrite the output
    finishes_output = True  # if not, a later step fills it in
    repeat: Callable[[], None] | None = None  # makes the output again, if that is cheap and changes nothing

    def __init__(self, output: Value, inputs: Sequence[Value], calls: Sequence[LayerCall] = ()) -> None:
        self.output = output
        self.inputs = inputs
        self.calls = calls
        self.arena = output.arena
        self.ops = output.arena.ops
        is_trained = any(call.gradient is not None for call in calls)
        output.needs_derivative = is_trained or any(value.needs_derivative for value in inputs)

    def copies(self) -> Sequence[tuple[Array, Array]]:
        """Return the (target, source) pairs to copy before the forward pass, along with the other steps'."""
        return ()

    @abstractmethod
    def forward(self) -> None:
        """Record the operations that write the output, which is already allocated."""

    @abstractmethod
    def backward(self, dy: Array) -> None:
        """Record the operations that pass back `dy`, the output's derivative. Called only if it has one."""

    def release(self) -> None:
        """Give the output, its derivative and the calls' scratch back to the arena."""
        self.output.release()
        for call in self.calls:
            call.release()


class Gather(Step):
    """Computes a descriptor that is more than a view: a sum of scaled and shifted column ranges."""

    def __init__(self, output: Value, terms: Sequence[tuple[Term, Value | None]]) -> None:
        super().__init__(output, [source for _, source in terms if source])
        self.terms = terms

    def forward(self) -> None:
        total = Accumulator(self.arena, self.output.data)
        for term, source in self.terms:
            if source:
                data = source.data[:, :, term.source_column : term.source_column + term.dim]
                positions = source.positions(term.times)
            else:
                data = self._ones(term.dim)
                positions = np.zeros_like(term.positions)
            columns = slice(term.column, term.column + term.dim)
            accumulate = total.claim(term.positions, columns)
            times = time_map(self.arena, term.positions, positions)
            self.ops.copy_times(total.data[:, :, columns], data, times, term.scale, accumulate)
        total.finish()

    def _ones(self, dim: int) -> Array:
        batch = self.output.shape[1]
        return self.arena.constant(np.ones(batch * dim), self.ops.activation_dtype).reshape(1, batch, dim)

    def backward(self, dy: Array) -> None:
        for term, source in self.terms:
            if source and source.needs_derivative:
                positions = source.positions(term.times)
                columns = slice(term.source_column, term.source_column + term.dim)
                accumulate = source.derivative.claim(positions, columns)
                self.ops.copy_times(
                    source.derivative.data[:, :, columns],
                    dy[:, :, term.column : term.column + term.dim],
                    time_map(self.arena, positions, term.positions),
                    term.scale,
                    accumulate,
                )


class FrameWise(Step):
    """A step that maps one value to another at the same times. Subclasses define `differentiate`."""

    def backward(self, dy: Array) -> None:
        source = self.inputs[0]
        if source.needs_derivative and not source.derivative.claim():
            self.differentiate(dy, source.derivative.data)
            return
        dx = self.arena.take(source.shape)
        self.differentiate(dy, dx)
        if source.needs_derivative:
            self.ops.scaled_copy(rows(source.derivative.data), rows(dx), accumulate=True)
        self.arena.release(dx)

    @abstractmethod
    def differentiate(self, dy: Array, dx: Array) -> None:
        """Record the operations that overwrite `dx` with the derivative of the input."""
