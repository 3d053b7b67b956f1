"""The process that reads S3 for a forked one. See `s3_relay`."""

import json
import sys
from collections.abc import Callable
from typing import Any

from storage.io import s3

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "read": s3.read,
    "read_range": s3.read_range,
    "stat": s3.stat,
    "names": s3.names,
}


def serve() -> None:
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
