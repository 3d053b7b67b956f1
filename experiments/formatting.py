"""Formatting settings and results for the commands that print them."""

from typing import Any


def format_value(value: Any) -> str:
    """Return a value from JSON as one short line: `a=1 b=2`, `1,2`, `true`, or a number to six digits."""
    if isinstance(value, dict):
        return " ".join(f"{key}={format_value(item)}" for key, item in value.items() if item is not None)
    if isinstance(value, list | tuple):
        return ",".join(map(format_value, value))
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)
