"""The process that copies a run to MLflow: `python -m experiments.tracking.forward URI HOME JOB URL PAYLOAD`.

On its standard input, its parent writes a line to start it, and the run's status to end it. It ends at once
if the parent dies.
"""

import json
import logging
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

from experiments.tracking import ALIVE, DONE, DOWN, GO, REFUSED, UPLOADING
from storage.io.local_folder import LocalFolder
from storage.io.locations import open_folder

_POLL_SECONDS = 5.0
_REMOTE_POLL_SECONDS = 30.0
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the loop below does the retrying
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


def main(uri: str, home: str, job: str, url: str, payload: str) -> None:
    os.nice(10)
    starting = threading.Event()
    ending = threading.Event()
    status: list[str] = []

    def await_parent() -> None:
        if sys.stdin.readline().strip() != GO:
            os._exit(0)
        starting.set()
        status.append(sys.stdin.readline().strip())
        ending.set()
        sys.stdin.read()
        os._exit(0)

    threading.Thread(target=await_parent, daemon=True).start()
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    logging.disable(logging.WARNING)
    logging.captureWarnings(True)
    from experiments.tracking.database import database_path, empty_database
    from experiments.tracking.mirror import CompressionMirror, TrainingMirror, refusal

    with suppress(Exception):  # the loop below meets the same fault, and reports it
        if (database := database_path(uri)) and not Path(home, database).exists():
            empty_database()
    starting.wait()
    folder = open_folder(url)
    mirror = TrainingMirror(uri, folder) if job == "training" else CompressionMirror(uri, json.loads(payload))
    while True:
        is_last = ending.is_set()
        try:
            if home:
                Path(home).mkdir(parents=True, exist_ok=True)
                os.chdir(home)
            for size in mirror.catch_up(status[0] if is_last else None):
                print(f"{UPLOADING} {size}" if size else ALIVE, flush=True)
            print(DONE if is_last else ALIVE, flush=True)
        except Exception as error:  # MLflow passes on whatever its database or HTTP library raises
            reason = refusal(error)
            print(REFUSED if reason else DOWN, " ".join((reason or str(error)).split())[:400], flush=True)
        if is_last:
            os._exit(0)  # the other thread holds standard input, which would abort a normal exit
        ending.wait(_POLL_SECONDS if isinstance(folder, LocalFolder) else _REMOTE_POLL_SECONDS)


if __name__ == "__main__":
    main(*sys.argv[1:])
