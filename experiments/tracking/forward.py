"""The process that copies a job to MLflow. `Tracker` starts it, with the arguments of `main`.

On its standard input, its parent writes a line to start it, and the job's status to end it. It ends at once
if the parent dies. On its standard output it reports its state, a line at a time.
"""

import json
import logging
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from experiments.tracking import ALIVE, DONE, DOWN, GO, REFUSED, UPLOADING
from storage.io.local_folder import LocalFolder
from storage.io.locations import open_folder

if TYPE_CHECKING:
    from experiments.tracking.mirror import CompressionMirror, TrainingMirror

_LOCAL_POLL_SECONDS = 5.0
_REMOTE_POLL_SECONDS = 30.0
_MAX_REASON_LENGTH = 400
_MLFLOW_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the loop in `main` does the retrying
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


class _ParentListener(threading.Thread):
    """Reads the parent's lines, and ends the process when the parent closes its end of the pipe."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.job_started = threading.Event()
        self.job_ended = threading.Event()
        self.final_status: str | None = None

    def run(self) -> None:
        if sys.stdin.readline().strip() != GO:
            os._exit(0)
        self.job_started.set()
        self.final_status = sys.stdin.readline().strip()
        self.job_ended.set()
        sys.stdin.read()
        os._exit(0)


def _configure_mlflow() -> None:
    """Make MLflow quiet, and quick to give up. This must come before it is imported."""
    for name, value in _MLFLOW_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    logging.disable(logging.WARNING)
    logging.captureWarnings(True)


def _prebuild_database(uri: str, working_dir: str) -> None:
    """If the database will have to be made, build its content now, while the job has yet to start."""
    from experiments.tracking.database import database_path, empty_database

    with suppress(Exception):  # `_catch_up` meets the same fault, and reports it
        database = database_path(uri)
        if database and not Path(working_dir, database).exists():
            empty_database()


def _catch_up(
    mirror: "TrainingMirror | CompressionMirror", working_dir: str, final_status: str | None
) -> None:
    """Try once to bring MLflow up to date, and report how that goes."""
    from experiments.tracking.mirror import refusal_reason

    try:
        if working_dir:
            Path(working_dir).mkdir(parents=True, exist_ok=True)
            os.chdir(working_dir)
        for upload_bytes in mirror.catch_up(final_status):
            print(f"{UPLOADING} {upload_bytes}" if upload_bytes else ALIVE, flush=True)
        print(ALIVE if final_status is None else DONE, flush=True)
    except Exception as error:  # MLflow passes on whatever its database or HTTP library raises
        refusal = refusal_reason(error)
        reason = " ".join((refusal or str(error)).split())
        print(REFUSED if refusal else DOWN, reason[:_MAX_REASON_LENGTH], flush=True)


def main(uri: str, working_dir: str, job: str, folder_url: str, payload: str) -> None:
    """Copy the job to MLflow every few seconds, and a last time once it has ended."""
    os.nice(10)
    parent = _ParentListener()
    parent.start()
    _configure_mlflow()
    from experiments.tracking.mirror import CompressionMirror, TrainingMirror

    _prebuild_database(uri, working_dir)
    parent.job_started.wait()
    folder = open_folder(folder_url)
    mirror = TrainingMirror(uri, folder) if job == "training" else CompressionMirror(uri, json.loads(payload))
    poll_seconds = _LOCAL_POLL_SECONDS if isinstance(folder, LocalFolder) else _REMOTE_POLL_SECONDS
    while not parent.job_ended.is_set():
        _catch_up(mirror, working_dir, final_status=None)
        parent.job_ended.wait(poll_seconds)
    _catch_up(mirror, working_dir, parent.final_status)
    os._exit(0)  # the listener holds standard input, which would abort a normal exit


if __name__ == "__main__":
    main(*sys.argv[1:])
