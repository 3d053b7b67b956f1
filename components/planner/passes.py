"""Recording the forward and backward passes, with each buffer held only as long as it is needed."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from components.backends.arena import Arena
from components.matrix.arrays import Array
from components.objectives.base import Head
from components.planner.lowering import Output
from components.steps.step import Step
from components.steps.value import Value

_MIN_REPEATED_BYTES = 4 << 20


class StaleBufferError(AssertionError):
    """In debug mode: an operation read a buffer that was unwritten, or already released."""


def record_forward(steps: Sequence[Step], outputs: Mapping[str, Output], keep: bool) -> None:
    """Record the forward pass, releasing each value after its last reader.

    With `keep`, values stay for the backward pass, except some that it can cheaply compute again.
    """
    last_reader = {value: step for step in steps for value in step.inputs}
    producers = {step.output: step for step in steps}
    recomputed_from: set[Value] = set()
    results = [output.value for output in outputs.values()]
    if copies := [copy for step in steps for copy in step.copies()]:
        steps[0].ops.copy_all(copies)
    for step in steps:
        step.output.allocate()
        step.forward()
        if step.finishes_output:
            _check_written(step.arena, step.output.data, step.output.name)
        for value in dict.fromkeys(step.inputs):
            is_spent = last_reader[value] is step and value in producers and value not in results
            if not is_spent:
                continue
            producer = producers[value]
            if not keep:
                producer.release()
            elif _is_worth_repeating(producer, recomputed_from):
                recomputed_from.update(producer.inputs)
                value.forget()


def _is_worth_repeating(step: Step, recomputed_from: set[Value]) -> bool:
    """Return whether to release a step's output now, and compute it again in the backward pass.

    `recomputed_from` holds the values that must stay because others are computed again from them. A backend
    that splices is limited by the speed of memory, so there nothing is repeated.
    """
    is_large = step.output.data.nbytes >= _MIN_REPEATED_BYTES and not step.ops.splices
    has_inputs = all(value.data is not None for value in step.inputs)
    return bool(step.repeat) and is_large and has_inputs and step.output not in recomputed_from


def make_heads(steps: Sequence[Step], outputs: Mapping[str, Output], in_place: bool) -> dict[str, Head]:
    """Pair each output with a buffer for its derivative, for the objective.

    An output is often the largest buffer, so with `in_place` its derivative overwrites it where it can.
    """
    expendable = [step.output for step in steps if in_place and not step.backward_reads_output]
    heads = {}
    for name, output in outputs.items():
        value = output.value
        derivative = None
        if value.needs_derivative:
            if value in expendable:
                value.derive_in_place()
            value.derivative.claim()
            derivative = value.derivative.data
        heads[name] = Head(value.data, derivative, output.absorbed)
    return heads


def record_backward(steps: Sequence[Step], is_live: Callable[[np.ndarray], np.ndarray]) -> None:
    """Record the backward pass, releasing each step after it. Derivatives are zero where not `is_live`."""
    producers = {step.output: step for step in steps}
    for step in reversed(steps):
        for value in step.inputs:
            repeat = producers[value].repeat if value.data is None else None
            if repeat:  # the forward pass released it
                value.allocate()
                repeat()
        if step.output.needs_derivative:
            step.output.derivative.drop(~is_live(step.output.times))
            dy = step.output.derivative.finish()
            _check_written(step.arena, dy, f"the derivative of {step.output.name}")
            step.backward(dy)
        step.release()


def _check_written(arena: Arena, buffer: Array, name: str) -> None:
    """In debug mode, record a check that the buffer holds no NaN."""

    def check() -> None:
        if np.isnan(arena.ops.to_host(buffer)).any():
            raise StaleBufferError(f"{name} holds NaN: it was made from an unwritten or stale buffer")

    if arena.debug:
        arena.ops.emit(check)
