"""The exception that means "fix your input", as opposed to a bug in Descant."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """A bad file, setting or request. The command line prints the message and exits 2."""


class DamageError(InputError):
    """A file that Descant stored is missing or fails its check.

    A disk or a server that fails to answer is not damage.
    """


def require(condition: object, complaint: str) -> None:
    """Raise an InputError with `complaint` unless `condition` is true."""
    if not condition:
        raise InputError(complaint)


@contextmanager
def error_context(place: object) -> Iterator[None]:
    """Put `place` (a file, a line, a key) in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        error.args = (f"{place}: {error}",)
        raise


@contextmanager
def name_full_disk(place: object) -> Iterator[None]:
    """Turn a full disk into an InputError that names the scratch folder `place`.

    Scratch files need this because they may be on another disk than the output that they are for.
    """
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(f"cannot write in {place}: {error.strerror}; TMPDIR moves it") from error
