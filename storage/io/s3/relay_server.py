"""The process that reads S3 for a forked one. See `relay`."""

import json
import sys
from collections.abc import Callable
from typing import Any

from storage.io.retries import note_reached
from storage.io.s3 import objects

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "read": objects.read,
    "read_range": objects.read_range,
    "stat": objects.stat,
    "names": objects.names,
}


def _answer(function: str, arguments: list[Any]) -> tuple[dict[str, Any], bytes]:
    """The reply to one request, and the raw bytes that follow it."""
    try:
        value = _FUNCTIONS[function](*arguments)
    except OSError as error:
        return {"error": error.strerror or str(error), "absent": isinstance(error, FileNotFoundError)}, b""
    if isinstance(value, bytes):
        return {"size": len(value)}, value
    return {"value": value}, b""


def serve() -> None:
    """Answer each line of JSON on standard input, until it closes."""
    note_reached()
    for line in sys.stdin.buffer:
        function, *arguments = json.loads(line)
        reply, data = _answer(function, arguments)
        sys.stdout.buffer.write(json.dumps(reply).encode() + b"\n" + data)
        sys.stdout.buffer.flush()
