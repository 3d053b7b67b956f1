"""MLflow, from a process of its own that follows the run folder.

metrics.jsonl is the record and MLflow a copy, so a server that is down or hung costs training nothing,
and the copy can catch up at any later time.
"""

import json
import os
import queue
import re
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from runner.features.compress import Summary
from storage.io.folder import Folder
from storage.io.local_folder import LocalFolder
from storage.io.locations import open_folder

# The lines that the forwarding process prints.
ALIVE, UPLOADING, DOWN, REFUSED, DONE = "alive", "uploading", "down", "refused", "done"
GO = "go"  # the line that it waits for, before it writes anything
MAX_TEXT = 5000  # MLflow's tags and parameters hold little more
_SILENCE_SECONDS = 120.0  # creating a database on a busy machine takes a good part of this
_SERVER_SILENCE_SECONDS = 45.0
_SLOWEST_UPLOAD = 50_000  # bytes a second. An upload that stalls is ended sooner, by its own timeout
_WARNINGS = {
    DOWN: "MLflow cannot be reached, and will catch up when it can",
    REFUSED: "MLflow refuses this run",
}


def tracking_place(folder: Folder | None) -> tuple[str, str]:
    """The URI, and the folder that it must be used from, if any.

    A database in the run folder outlives a Ray job. SQLite cannot live on S3, so then it goes home.
    """
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        return uri, ""
    home = folder.path if isinstance(folder, LocalFolder) else Path.home() / ".descant"
    # No way of writing these in a URI works in every release of SQLAlchemy and MLflow.
    return (
        ("sqlite:///mlflow.db", str(home))
        if re.search("[%?#]", str(home))
        else (f"sqlite:///{home}/mlflow.db", "")
    )


def _ui_hint(uri: str, home: str) -> str:
    go_there = f"cd {shlex.quote(home)} && " if home else ""
    return uri if uri.startswith("http") else f"{go_there}mlflow ui --backend-store-uri {shlex.quote(uri)}"


class Tracker:
    """Leaving the `with` block tells the process that no more is coming, and waits for it within reason."""

    def __init__(
        self,
        folder: Folder,
        say: Callable[[str], None],
        job: str = "training",
        payload: str = "",
        patience: float | None = None,
    ) -> None:
        """`patience` is how many seconds of silence to wait through at the end."""
        self.folder, self._say, self._arguments = folder, say, [job, folder.url, payload]
        self.uri, self._home = tracking_place(folder if job == "training" else None)
        self._patience = patience or (
            _SERVER_SILENCE_SECONDS if self.uri.startswith("http") else _SILENCE_SECONDS
        )
        self.caught_up = False
        self._has_started = False
        self._process: subprocess.Popen[str] | None = None
        self._lines: queue.Queue[tuple[str, str]] = queue.Queue()

    def __enter__(self) -> Self:
        return self

    def warm_up(self) -> None:
        """MLflow takes ten seconds to import and to make a database. Idle cores can do that beforehand."""
        if self._process:
            return
        root = str(Path(__file__).parents[2])  # the code may be shipped with a job, and not installed
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "experiments.tracking.forward",
                self.uri,
                self._home,
                *self._arguments,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={
                **os.environ,
                "PYTHONPATH": os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")])),
            },
        )
        threading.Thread(target=self._listen, daemon=True).start()

    def _send(self, line: str) -> None:
        assert self._process and self._process.stdin
        with suppress(BrokenPipeError):  # its end is noticed on its output
            os.write(self._process.stdin.fileno(), f"{line}\n".encode())

    def start(self) -> None:
        if self._has_started:
            return
        self._has_started = True
        self.warm_up()
        self._send(GO)
        self._say(f"MLflow: {_ui_hint(self.uri, self._home)}")

    def _listen(self) -> None:
        assert self._process and self._process.stdout
        warned = ""
        for line in self._process.stdout:
            word, _, reason = line.strip().partition(" ")
            if word in _WARNINGS and word != warned:
                self._say(f"warning: {_WARNINGS[word]}: {reason}")
            warned = word
            self._lines.put((word, reason))
        self._lines.put(("", ""))

    def _await_end(self, patience: float, allows_uploads: bool) -> bool:
        """Whether MLflow has it all."""
        word, size = ALIVE, 0
        while word not in (DONE, ""):
            word, detail = self._lines.get(timeout=patience + size / _SLOWEST_UPLOAD)
            size = int(detail) if word == UPLOADING and allows_uploads else 0
            if size > 1e7:
                self._say(f"sending {size / 1e6:,.0f} MB to MLflow")
        return word == DONE

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if not (process := self._process):
            return
        interrupted = kind is not None and not issubclass(kind, Exception)
        try:
            if not self._has_started:
                return
            self._send("KILLED" if interrupted else "FAILED" if kind else "FINISHED")
            self.caught_up = self._await_end(2 if interrupted else self._patience, not interrupted)
        except queue.Empty:
            pass
        finally:
            process.kill()
            process.wait()
        if not self.caught_up and not interrupted:
            later = f"; `descant track {shlex.quote(self.folder.url)}` catches it up" * (
                self._arguments[0] == "training"
            )
            self._say(f"warning: MLflow does not have all of this run{later}")


def log_compression(
    summary: Summary, settings: dict[str, Any], started: float, say: Callable[[str], None]
) -> None:
    figures = {name: value for name, value in vars(summary).items() if type(value) in (int, float)}
    figures |= {"ratio": summary.ratio, "skipped": len(summary.skipped), "seconds": time.time() - started}
    texts = {name: str(value)[:MAX_TEXT] for name, value in settings.items()}
    job = {"started": started, "digest": summary.digest, "metrics": figures, "settings": texts}
    with Tracker(open_folder(summary.store), say, "compression", json.dumps(job)) as tracker:
        tracker.start()
