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


def serve() -> None:
    note_reached()
    for line in sys.stdin.buffer:
        function, *arguments = json.loads(line)
        reply: dict[str, Any]
        try:
            value = _FUNCTIONS[function](*arguments)
            reply, data = (
                ({"size": len(value)}, value) if isinstance(value, bytes) else ({"value": value}, b"")
            )
        except OSError as error:
            absent = isinstance(error, FileNotFoundError)
            reply, data = {"error": error.strerror or str(error), "absent": absent}, b""
        sys.stdout.buffer.write(json.dumps(reply).encode() + b"\n" + data)
        sys.stdout.buffer.flush()
