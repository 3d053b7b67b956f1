"""Reading and setting environment variables."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

from storage.errors import InputError

_LARGEST = 1e9


def number_from_environment(name: str, default: float, least: float = 0.0) -> float:
    """The number in the environment variable `name`, or `default` if it is unset or empty."""
    if not (text := os.environ.get(name, "").strip()):
        return default
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not least <= value <= _LARGEST:
        raise InputError(f"{name} must be a number from {least:g} to {_LARGEST:,.0f}, not {text[:40]!r}")
    return value


@contextmanager
def environment_set(variables: dict[str, str]) -> Iterator[None]:
    """Set environment variables for the block alone."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
