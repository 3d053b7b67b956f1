"""The files that describe a run: run.json, and metrics.jsonl with one line a round."""

import json
import math
from typing import Any

from runner.events import Checkpointing, Event, RoundDone, Started
from storage.errors import InputError
from storage.io.folder import Folder, Log

FORMAT_VERSION = 1
RUN_FILE = "run.json"
METRICS_FILE = "metrics.jsonl"

Record = dict[str, Any]


def to_json(value: Any, **options: Any) -> str:
    """JSON has no NaN or infinity, so they become null."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(each) for key, each in item.items()}
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), **options)


def read_run(folder: Folder) -> Record | None:
    try:
        run = json.loads(folder.read(RUN_FILE))
        version = int(run["format"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder.url_of(RUN_FILE)} is damaged, or is not Descant's: {error}") from error
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a newer Descant (format {version})")
    return run


def write_run(folder: Folder, run: Record) -> None:
    folder.write(RUN_FILE, (to_json({**run, "format": FORMAT_VERSION}, indent=2) + "\n").encode())


def read_metrics(folder: Folder, skip: int = 0) -> list[Record]:
    """The rounds after the first `skip` lines. A line that a crash cut short is not among them."""
    try:
        lines = folder.read(METRICS_FILE).split(b"\n")[skip:-1]
    except FileNotFoundError:
        return []
    records = []
    for line in lines:
        try:
            records.append(json.loads(line))
        except ValueError:
            continue
    return records


class MetricsWriter:
    """On a resume it forgets the rounds after the checkpoint, which are about to be run again."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._log: Log | None = None  # until the run has started

    def __call__(self, event: Event) -> None:
        if isinstance(event, Started):
            kept = [record for record in read_metrics(self.folder) if record["round"] < event.first_round]
            self._log = self.folder.start_log(METRICS_FILE, [_line(record) for record in kept])
        elif isinstance(event, RoundDone) and self._log:
            self._log.append(_line(event.record))
        elif isinstance(event, Checkpointing) and self._log:
            self._log.sync()


def _line(record: Record) -> bytes:
    return f"{to_json(record)}\n".encode()
