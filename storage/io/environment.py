"""Numbers that are set in the environment."""

import math
import os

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
