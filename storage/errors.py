"""The one exception that means "fix your input", as opposed to a bug in Descant."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """A bad file, setting or request. The command line prints the message and exits 2."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise InputError(complaint)


@contextmanager
def blame(place: object) -> Iterator[None]:
    """Put `place` (a file, a line, a key) in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        error.args = (f"{place}: {error}",)
        raise
