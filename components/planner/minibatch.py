"""The data of one step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Minibatch:
    """`size` chunks, each with outputs at the times 0, stride, ..., (frames - 1) * stride.

    inputs["input"] spans `input_span`, as a (time, batch, dim) host array or as `Backend.stage_chunks`
    left it. Any other input is a host array of that length too, or of length 1 to hold for all times.
    """

    size: int
    frames: int
    stride: int
    inputs: Mapping[str, Any]
    supervision: Any = None
    l2_count: float = 0.0  # what multiplies each component's l2-regularize
    extra_context: tuple[int, int] = (0, 0)  # input frames beyond the context, for optional reads
    derivative_margin: int | None = None  # derivatives end so many frames beyond the context

    @property
    def constant_inputs(self) -> tuple[str, ...]:
        """The names of the inputs, such as i-vectors, whose one row holds for all times."""
        return tuple(name for name, data in self.inputs.items() if name != "input" and len(data) == 1)


def input_span(context: tuple[int, int], frames: int, stride: int, extra: tuple[int, int] = (0, 0)) -> range:
    """Return the input times of a chunk with `frames` outputs, given its left and right context."""
    return range(-context[0] - extra[0], (frames - 1) * stride + context[1] + extra[1] + 1)
