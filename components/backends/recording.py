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
    """A list of calls with their arguments bound, which `run` makes in order."""

    def __init__(self) -> None:
        self.calls: list[Callable[[], object]] = []

    def run(self) -> None:
        for call in self.calls:
            call()


class Recorder:
    """The base of every backend: it makes calls at once, or adds them to a program."""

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
        """Yield a new program, which collects what is emitted inside the block."""
        outer = self._recording
        self._recording = self.new_program()
        try:
            yield self._recording
        finally:
            self._recording = outer


def recorded(method: Callable[Concatenate[R, P], None]) -> Callable[Concatenate[R, P], None]:
    """Make an operation out of plain array code, whose whole body then runs when the program does."""

    @functools.wraps(method)
    def emit(self: R, /, *args: P.args, **kwargs: P.kwargs) -> None:
        self.emit(functools.partial(method, self, *args, **kwargs))

    return emit
