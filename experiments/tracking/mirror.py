"""What MLflow holds of a run. Every call can be repeated, since the server is asked how far it has got."""

import json
import math
import os
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from experiments.tracking import MAX_TEXT
from experiments.tracking.database import database_path, ensure_database
from runner.runs.checkpoint import saved_rounds
from runner.runs.run_folder import METRICS_FILE, RUN_FILE, Record, read_metrics, read_run
from runner.version import code_version
from storage.errors import InputError
from storage.io.folder import Folder

_BATCH = 1000  # MLflow's limit
_REFUSALS = (400, 401, 403, 404, 409)
_TIMEOUT_VARIABLE, _UPLOAD_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT", 180
_ID_TAG = "descant.id"
_TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on LLM traces
_NOT_METRICS = ("time", "minibatches", "faults")
_ARTIFACTS = (RUN_FILE, METRICS_FILE, "settings.yaml", "report.html")
_MODEL_FILES = (
    "final.mdl",
    "final.raw",
    "cmvn_opts",
    "frame_subsampling_factor",
    "tree",
    "phones.txt",
    "final.ie.id",
    "online_cmvn",
    "global_cmvn.stats",
)


def refusal(error: Exception) -> str | None:
    """Why MLflow said no, as opposed to saying nothing. Waiting will not mend that."""
    if isinstance(error, InputError | PermissionError):
        return str(error)
    if not isinstance(error, MlflowException) or error.get_http_status_code() not in _REFUSALS:
        return None
    return (
        f"the server's --allowed-hosts must name it as it is called here: {error}"
        if "Host header" in str(error)
        else str(error)
    )


def _upload(client: MlflowClient, run_id: str, source: Path, target: str | None = None) -> Iterator[int]:
    """A server may pass a file on to slower storage before it answers, so an upload gets a longer timeout."""
    yield sum(path.stat().st_size for path in source.rglob("*") if path.is_file())
    timeout = max(_UPLOAD_TIMEOUT, int(os.environ.get(_TIMEOUT_VARIABLE, 0)))
    with mock.patch.dict(os.environ, {_TIMEOUT_VARIABLE: str(timeout)}):
        client.log_artifacts(run_id, str(source), target)
    yield 0


def _client(uri: str) -> MlflowClient:
    if database := database_path(uri):
        ensure_database(database)
    return MlflowClient(uri)


def _experiment(client: MlflowClient, uri: str, name: str | None) -> str:
    name = name or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "descant"
    if found := client.get_experiment_by_name(name):
        if found.lifecycle_stage == "deleted":
            raise InputError(
                f"its experiment {name!r} is deleted; `mlflow experiments restore -x"
                f" {found.experiment_id}` brings"
                " it back, or name another with --experiment"
            )
        return found.experiment_id
    # Left to itself, MLflow puts artifacts in the current folder, which a Ray job loses.
    database = database_path(uri)
    artifacts = database.resolve().with_name("mlflow-artifacts") if database else None
    try:
        return client.create_experiment(name, artifacts.as_uri() if artifacts else None, _TRAINING_VIEW)
    except MlflowException:
        if found := client.get_experiment_by_name(name):  # another job made it first
            return found.experiment_id
        raise


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:MAX_TEXT]


def _metrics(record: Record) -> Iterator[Metric]:
    """`round` comes last, so that the server has it only once it has the rest."""
    values = {"faults": len(record["faults"])}
    for name, value in record.items():
        if isinstance(value, dict):
            values.update({f"{name}/{key}": each for key, each in value.items()})
        elif name not in _NOT_METRICS:
            values[name] = value
    values["round"] = values.pop("round")
    for name, value in values.items():
        if value is not None:
            yield Metric(
                re.sub(r"[^\w./-]", "_", name)[:250], value, int(1000 * record["time"]), record["round"]
            )


class TrainingMirror:
    def __init__(self, uri: str, folder: Folder) -> None:
        self.uri, self.folder = uri, folder
        self._run_id: str | None = None
        self._logged = -1  # the last round that the server has

    def catch_up(self, status: str | None) -> Iterator[int]:
        """With a `status`, it closes the run. Yields 0 as a sign of life, or the size of an upload."""
        if not (run := read_run(self.folder)):
            return
        client = _client(self.uri)
        run_id, self._run_id = self._run_id or self._open(client, run), None  # after a failure, ask again
        yield 0
        pending: list[Metric] = []
        # A resume runs the rounds after the checkpoint again, perhaps differently, and MLflow cannot forget.
        settled = math.inf if run["result"] else max(saved_rounds(self.folder / "checkpoints"), default=0)
        unread = read_metrics(self.folder, self._logged + 1)
        records = [record for record in unread if self._logged < record["round"] < settled]
        for record in records:
            for number, fault in enumerate(record["faults"]):
                client.set_tag(
                    run_id, f"fault.{record['round']}.{number}", _text(f"{fault['kind']}: {fault['text']}")
                )
            pending += _metrics(record)
            while len(pending) >= _BATCH or (pending and record is records[-1]):
                client.log_batch(run_id, pending[:_BATCH])
                del pending[:_BATCH]
                yield 0
        self._run_id, self._logged = run_id, records[-1]["round"] if records else self._logged
        if status:
            yield from self._close(client, run_id, run, status)

    def _open(self, client: MlflowClient, run: Record) -> str:
        experiment = _experiment(client, self.uri, run["settings"]["experiment"])
        if not re.fullmatch(r"\w+", run["id"]):
            raise ValueError(f"{self.folder.url_of(RUN_FILE)} has a malformed id")
        found = client.search_runs([experiment], f"tags.`{_ID_TAG}` = '{run['id']}'", max_results=1)
        name = self.folder.url.rpartition("/")[2]
        entry = (
            found[0]
            if found
            else client.create_run(experiment, int(1000 * run["started"]), {_ID_TAG: run["id"]}, name)
        )
        settings = {name: _text(value) for name, value in run["settings"].items()}
        tags = {
            "descant.version": run["version"],
            "descant.folder": self.folder.url,
            "descant.backend": run["facts"]["backend"],
            **{f"digest.{name}": digest for name, digest in run["digests"].items()},
            # A parameter cannot be logged again with another value, so what a resume changes is a tag.
            **{
                f"resumed.{n}": value
                for n, value in settings.items()
                if entry.data.params.get(n, value) != value
            },
        }
        parameters = [Param(name, value) for name, value in settings.items() if name not in entry.data.params]
        client.log_batch(entry.info.run_id, params=parameters, tags=[RunTag(*tag) for tag in tags.items()])
        client.update_run(entry.info.run_id, "RUNNING")
        self._logged = int(entry.data.metrics.get("round", -1))
        return entry.info.run_id

    def _close(self, client: MlflowClient, run_id: str, run: Record, status: str) -> Iterator[int]:
        result = run["result"]
        with tempfile.TemporaryDirectory() as scratch:
            files = self._download(Path(scratch, "files"), _ARTIFACTS)
            yield from _upload(client, run_id, files)
            known = client.get_run(run_id).data
            scores = [
                Metric(f"final_{name}", value, int(1000 * time.time()), 0)
                for name, value in (result or {}).items()  # a new graph changes the WER of a finished run
                if name.startswith("valid_") and value not in (None, known.metrics.get(f"final_{name}"))
            ]
            if scores:
                client.log_batch(run_id, scores)
            if result and "descant.model" not in known.tags:
                _save_pyfunc(self._download(Path(scratch, "kaldi"), _MODEL_FILES), Path(scratch, "model"))
                yield from _upload(client, run_id, Path(scratch, "model"), "model")
                client.set_tag(run_id, "descant.model", f"model/artifacts/kaldi/{result['model']}")
        if result or status != "FINISHED":  # `descant track` on a live run leaves it open
            client.set_terminated(
                run_id, "FINISHED" if result else status, result and int(1000 * result["finished"])
            )

    def _download(self, target: Path, names: tuple[str, ...]) -> Path:
        target.mkdir()
        for name in filter(self.folder.exists, names):
            (target / name).write_bytes(self.folder.read(name))
        return target


def _save_pyfunc(kaldi_folder: Path, target: Path) -> None:
    """As source code, so that loading it unpickles nothing."""
    import mlflow.pyfunc

    source = str(Path(__file__).with_name("pyfunc_model.py"))
    mlflow.pyfunc.save_model(
        str(target), python_model=source, artifacts={"kaldi": str(kaldi_folder)}, pip_requirements=["mlflow"]
    )


class CompressionMirror:
    def __init__(self, uri: str, job: Record) -> None:
        self.uri, self.job = uri, job

    def catch_up(self, status: str | None) -> Iterator[int]:
        if not status:
            return
        client, job = _client(self.uri), self.job
        tags = {"descant.version": code_version(), "digest.store": job["digest"]}
        experiment = _experiment(client, self.uri, None)
        run_id = client.create_run(experiment, int(1000 * job["started"]), tags, "compress").info.run_id
        yield 0
        metrics = [Metric(name, value, int(1000 * time.time()), 0) for name, value in job["metrics"].items()]
        client.log_batch(
            run_id, metrics, [Param(name, _text(value)) for name, value in job["settings"].items()]
        )
        client.set_terminated(run_id)
