"""Values as the commands print them."""

from typing import Any


def brief(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key}={brief(each)}" for key, each in value.items() if each is not None)
    if isinstance(value, list | tuple):
        return ",".join(map(brief, value))
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value).lower() if isinstance(value, bool) else str(value)
