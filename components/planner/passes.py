"""Recording the forward and backward passes, with each buffer held only as long as it is needed."""

from collections.abc import Mapping, Sequence

import numpy as np

from components.backends.arena import Arena
from components.matrix.arrays import Array
from components.objectives.base import Head
from components.planner.lowering import Output
from components.steps.step import Step


class StaleBufferError(AssertionError):
    """In debug mode: an operation read a buffer that was unwritten, or already released."""


def record_forward(steps: Sequence[Step], outputs: Mapping[str, Output], keep: bool) -> None:
    """With `keep`, every value stays for the backward pass."""
    last_reader = {value: step for step in steps for value in step.inputs}
    makers = {step.output: step for step in steps}
    results = [output.value for output in outputs.values()]
    if copies := [copy for step in steps for copy in step.copies()]:
        steps[0].ops.copy_all(copies)
    for step in steps:
        step.output.allocate()
        step.forward()
        _check_written(step.arena, step.output.data, step.output.name)
        for value in dict.fromkeys(() if keep else step.inputs):
            if last_reader[value] is step and value in makers and value not in results:
                makers[value].release()


def make_heads(steps: Sequence[Step], outputs: Mapping[str, Output], in_place: bool) -> dict[str, Head]:
    """An output is often the largest buffer, so with `in_place` its derivative overwrites it where it can."""
    expendable = [step.output for step in steps if in_place and not step.backward_reads_output]
    heads = {}
    for name, output in outputs.items():
        value, derivative = output.value, None
        if value.needs_derivative:
            if value in expendable:
                value.derive_in_place()
            value.derivative.claim()
            derivative = value.derivative.data
        heads[name] = Head(value.data, derivative, output.absorbed)
    return heads


def record_backward(steps: Sequence[Step]) -> None:
    for step in reversed(steps):
        if step.output.needs_derivative:
            dy = step.output.derivative.finish()
            _check_written(step.arena, dy, f"the derivative of {step.output.name}")
            step.backward(dy)
        step.release()


def _check_written(arena: Arena, buffer: Array, name: str) -> None:
    def check() -> None:
        if np.isnan(arena.ops.to_host(buffer)).any():
            raise StaleBufferError(f"{name} holds NaN: it was made from an unwritten or stale buffer")

    if arena.debug:
        arena.ops.emit(check)
