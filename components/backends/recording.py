"""Operations are recorded once, with their arrays bound, and replayed at every step.

That takes planning and argument checking out of the step, and is the shape that CUDA graphs need.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R", bound="Recorder")


class Program:
    def __init__(self) -> None:
        self.calls: list[Callable[[], object]] = []

    def run(self) -> None:
        for call in self.calls:
            call()


class Recorder:
    _recording: Program | None = None

    def emit(self, function: Callable[..., object], *arguments: Any) -> None:
        """Add a call to the program being recorded. With none, make the call now."""
        if self._recording is None:
            function(*arguments)
        else:
            self._recording.calls.append(functools.partial(function, *arguments))

    def new_program(self) -> Program:
        return Program()

    @contextmanager
    def record(self) -> Iterator[Program]:
        outer, self._recording = self._recording, self.new_program()
        try:
            yield self._recording
        finally:
            self._recording = outer


def recorded(method: Callable[Concatenate[R, P], None]) -> Callable[Concatenate[R, P], None]:
    """Makes an operation out of plain array code: the whole body runs when the program does."""

    @functools.wraps(method)
    def emit(self: R, /, *args: P.args, **kwargs: P.kwargs) -> None:
        self.emit(functools.partial(method, self, *args, **kwargs))

    return emit
