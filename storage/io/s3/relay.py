"""Reading S3 from a forked process, such as a data-loader worker.

obstore's threads do not survive a fork, and a child that uses it after its parent did waits for ever.
Such a child sends its reads to a fresh process, which ends when the child does.
"""

import errno
import json
import os
import subprocess
import sys
import threading
from functools import cache
from pathlib import Path
from typing import Any


class _Relay:
    def __init__(self) -> None:
        start = f"import sys; sys.path.insert(0, sys.argv[1]); import {__name__}_server as s; s.serve()"
        command = [sys.executable, "-c", start, str(Path(__file__).parents[3])]
        # In its own session, a Ctrl-C meant for the worker does not reach it.
        self.process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        self.lock = threading.Lock()


@cache
def _relay(_process: int) -> _Relay:
    """The relay of the process with this id. A child that is forked from it gets a new one."""
    return _Relay()


def call(function: str, url: str, *arguments: int) -> Any:
    """Run one of the reading functions of `objects` in the relay, and return its result."""
    relay = _relay(os.getpid())
    with relay.lock:
        relay.process.stdin.write(json.dumps([function, url, *arguments]).encode() + b"\n")
        relay.process.stdin.flush()
        if not (line := relay.process.stdout.readline()):
            raise OSError(f"{url}: the process that reads S3 for this one has ended")
        reply = json.loads(line)
        if "size" in reply:
            return relay.process.stdout.read(reply["size"])
    if "error" in reply:
        if reply["absent"]:
            raise FileNotFoundError(errno.ENOENT, reply["error"], url)
        raise OSError(reply["error"])
    return reply["value"]
