"""The files that describe a run: run.json, and metrics.jsonl with one line a round."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from runner.events import Checkpointing, Event, RoundDone, Started
from storage.errors import InputError
from storage.io.folder import Folder, Log

FORMAT_VERSION = 2
RUN_FILE = "run.json"
METRICS_FILE = "metrics.jsonl"

# The sections of run.json that hold a verdict: on the published model, or on one that was too poor.
BUILD = "build"
ADAPTATION = "adaptation"
VOCABULARY = "vocabulary"  # in vocabulary.json
REJECTED = "rejected"
_SHARED_NOTES = ("verdict", "words", "share")  # of such a section; "words" is their count

_VOSK_MODEL_FILES = ("am/final.mdl", "conf/model.conf", "HCLr.fst", "final.ext.raw", "am-onnx")

Record = dict[str, Any]

# What the readers of each record rely on.
_NUMBER = int | float
_RUN = {
    "id": str,
    "started": _NUMBER,
    "version": str,
    "settings": {"averaging": str, "experiment": str | None},
    "chosen": {
        **dict.fromkeys(("minibatch-size", "frames-per-round", "threads"), int),
        **dict.fromkeys(("initial-lr", "final-lr"), _NUMBER),
        **dict.fromkeys(("cmvn", "workers"), str),
        "chunk-width": list,
    },
    "identity": dict,
    "digests": dict,
    "facts": {
        **dict.fromkeys(("frames", "utterances", "parameters", "minibatches"), int),
        **dict.fromkeys(("backend", "cmvn-reason"), str),
        "context": list,
    },
    "notes": list,
    "result": dict | None,
}
_RESULT = {"model": str, "finished": _NUMBER, "rounds": int, "combined": int}
_ROUND = {
    **dict.fromkeys(("round", "workers", "frames"), int),
    **dict.fromkeys(("progress", "epoch", "time"), _NUMBER),
    **dict.fromkeys(("seconds", "layer_change", "max_change"), dict),
    "faults": list,
}


def to_json(value: Any, **options: Any) -> str:
    """Write JSON, in which NaN and infinity become null."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(inner) for key, inner in item.items()}
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), **options)


def _fits(value: Any, shape: Any) -> bool:
    """Tell whether a value has a type, or has the keys of a dict of such shapes."""
    if not isinstance(shape, dict):
        return isinstance(value, shape)
    return isinstance(value, dict) and all(
        name in value and _fits(value[name], inner) for name, inner in shape.items()
    )


def is_run(value: Any) -> bool:
    return _fits(value, _RUN) and (value["result"] is None or _fits(value["result"], _RESULT))


def read_run(folder: Folder) -> Record | None:
    """Read and check run.json. Returns None if the folder has none."""
    try:
        run = json.loads(folder.read(RUN_FILE))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, RecursionError):
        run = None
    if _fits(run, {"format": int}) and run["format"] > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a newer Descant (format {run['format']})")
    if not (is_run(run) and _fits(run, {"format": int})):
        raise InputError(
            f"{folder.url_of(RUN_FILE)} is damaged, or is not Descant's. Restore it or move it away:"
            " an unfinished run can go on from its checkpoints without it"
        )
    return run


def write_run(folder: Folder, run: Record) -> None:
    folder.write(RUN_FILE, (to_json({**run, "format": FORMAT_VERSION}, indent=2) + "\n").encode())


def read_metrics(folder: Folder, skip: int = 0) -> list[Record]:
    """Read the rounds after the first `skip` lines. A line that a crash cut short is not among them."""
    try:
        lines = folder.read(METRICS_FILE).split(b"\n")[skip:-1]
    except FileNotFoundError:
        return []
    records = []
    for line in lines:
        with suppress(ValueError, RecursionError):
            record = json.loads(line)
            if _fits(record, _ROUND):
                records.append(record)
    return records


def check_no_foreign_files(folder: Folder, has_metrics: bool) -> None:
    """Refuse a folder with no run to resume that holds a model. It `has_metrics` if a run began there."""
    if vosk_file := next(filter(folder.exists, _VOSK_MODEL_FILES), None):
        raise InputError(
            f"{folder} holds a Vosk model, with {vosk_file}. Choose another --out: a run needs its own folder"
        )
    names = [name for name in ("final.mdl", "final.raw") if folder.exists(name)]
    if not has_metrics and folder.size(METRICS_FILE) and not read_metrics(folder):
        names.append(METRICS_FILE)
    if names:
        raise InputError(
            f"{folder} already holds {names[0]}, which this run did not write; choose another --out"
        )


class MetricsWriter:
    """Writes metrics.jsonl. On a resume it forgets the rounds after the checkpoint, which run again."""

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


def training_seconds(records: Sequence[Record]) -> float:
    return sum(sum(record["seconds"].values()) for record in records)


def status_of(run: Record) -> str:
    if run.get("failure"):
        return "failed"
    return "finished" if run["result"] else "unfinished"


def last_judgement(run: Record) -> Record:
    """Return the section on the model that was judged last, or nothing if none was."""
    return run.get(REJECTED) or run.get(BUILD) or run.get(ADAPTATION) or {}


def without_users_words(run: Record) -> Record:
    """Return a run's record with no transcripts, recognised text or speakers' names, to be sent elsewhere."""
    shared = dict(run)
    for section in run.keys() & {BUILD, ADAPTATION, REJECTED}:
        shared[section] = {name: value for name, value in run[section].items() if name in _SHARED_NOTES}
    return shared


def is_trained(folder: Folder) -> bool:
    """Tell whether a folder holds a finished run, with all its files."""
    run = read_run(folder)
    return bool(run and run["result"] and all(map(folder.exists, run["outputs"])))


def latest_scores(records: Sequence[Record]) -> Record:
    """Collect the last value of each score of the training and validation sets."""
    return {
        name: value
        for record in records
        for name, value in record.items()
        if name.startswith(("train_", "valid_"))
    }
