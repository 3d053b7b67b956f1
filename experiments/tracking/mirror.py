"""Copying a job to MLflow. A training run's copy can be repeated: MLflow is asked how far it has got."""

import json
import math
import os
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from experiments.pages import REPORT_FILE, may_replace
from experiments.tracking import MAX_TEXT
from experiments.tracking.database import database_path, ensure_database
from runner.runs.checkpoint import saved_rounds
from runner.runs.run_folder import (
    METRICS_FILE,
    RUN_FILE,
    Record,
    last_judgement,
    read_metrics,
    read_run,
    without_users_words,
    write_run,
)
from runner.version import code_version
from storage.corpus.lists.column_names import MODEL_LABELLED
from storage.errors import InputError
from storage.io.environment import environment_set
from storage.io.folder import Folder
from storage.io.locations import open_folder

_MAX_BATCH = 1000  # MLflow's limit on the metrics in a request
_MAX_METRIC_NAME = 250
_REFUSAL_STATUSES = (400, 401, 403, 404, 409)
_TIMEOUT_VARIABLE = "MLFLOW_HTTP_REQUEST_TIMEOUT"
_UPLOAD_TIMEOUT_SECONDS = 180
_ID_TAG = "descant.id"
_MODEL_TAG = "descant.model"
_LABELS_TAG = "descant.labels"
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # else the UI shows LLM traces
_NOT_METRICS = ("time", "minibatches", "faults")
_ARTIFACTS = (METRICS_FILE, "settings.yaml")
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


def refusal_reason(error: Exception) -> str | None:
    """Return why MLflow refused a request, or None if it only failed to answer, which waiting may mend."""
    if isinstance(error, InputError | PermissionError):
        return str(error)
    if not isinstance(error, MlflowException) or error.get_http_status_code() not in _REFUSAL_STATUSES:
        return None
    if "Host header" in str(error):
        return f"the server's --allowed-hosts must name it as it is called here: {error}"
    return str(error)


def upload_folder(
    client: MlflowClient, run_id: str, source: Path, target: str | None = None
) -> Iterator[int]:
    """Upload a folder as artifacts. Yields its size in bytes beforehand, and 0 afterwards.

    A server may pass a file on to slower storage before it answers, so an upload gets a longer timeout.
    """
    yield sum(path.stat().st_size for path in source.rglob("*") if path.is_file())
    timeout = max(_UPLOAD_TIMEOUT_SECONDS, int(os.environ.get(_TIMEOUT_VARIABLE, 0)))
    with environment_set({_TIMEOUT_VARIABLE: str(timeout)}):
        client.log_artifacts(run_id, str(source), target)
    yield 0


def _open_client(uri: str) -> MlflowClient:
    if database := database_path(uri):
        ensure_database(database)
    return MlflowClient(uri)


def _experiment_id(client: MlflowClient, uri: str, name: str | None) -> str:
    """Return the id of the named experiment, or of the default one. It is created if need be."""
    name = name or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "descant"
    if experiment := client.get_experiment_by_name(name):
        if experiment.lifecycle_stage == "deleted":
            restore = f"mlflow experiments restore -x {experiment.experiment_id}"
            raise InputError(
                f"its experiment {name!r} is deleted; `{restore}` brings it back,"
                " or name another with --experiment"
            )
        return experiment.experiment_id
    # Left to itself, MLflow puts artifacts in the current folder, which a Ray job loses.
    database = database_path(uri)
    artifacts_uri = database.resolve().with_name("mlflow-artifacts").as_uri() if database else None
    try:
        return client.create_experiment(name, artifacts_uri, _EXPERIMENT_TAGS)
    except MlflowException:
        if experiment := client.get_experiment_by_name(name):  # another job made it first
            return experiment.experiment_id
        raise


def _as_text(value: Any) -> str:
    """Return a value as text that fits in a tag or a parameter."""
    text = value if isinstance(value, str) else json.dumps(value)
    return text.encode(errors="backslashreplace").decode()[:MAX_TEXT]  # a path may not be UTF-8


def _milliseconds(seconds: float) -> int:
    return int(1000 * seconds)


def _round_metrics(record: Record) -> Iterator[Metric]:
    """Yield a round's metrics. `round` comes last, so that MLflow has it only once it has the rest."""
    values = {"faults": len(record["faults"])}
    for name, value in record.items():
        if isinstance(value, dict):
            values.update({f"{name}/{key}": item for key, item in value.items()})
        elif name not in _NOT_METRICS:
            values[name] = value
    values["round"] = values.pop("round")
    for name, value in values.items():
        if value is not None:
            legal_name = re.sub(r"[^\w./-]", "_", name)[:_MAX_METRIC_NAME]
            yield Metric(legal_name, value, _milliseconds(record["time"]), step=record["round"])


def _log_rounds(client: MlflowClient, run_id: str, records: list[Record]) -> Iterator[int]:
    """Log the rounds' faults as tags, and their metrics in batches. Yields 0 after each batch."""
    pending: list[Metric] = []
    for record in records:
        for number, fault in enumerate(record["faults"]):
            description = _as_text(f"{fault['kind']}: {fault['text']}")
            client.set_tag(run_id, f"fault.{record['round']}.{number}", description)
        pending += _round_metrics(record)
        while len(pending) >= _MAX_BATCH:
            client.log_batch(run_id, pending[:_MAX_BATCH])
            del pending[:_MAX_BATCH]
            yield 0
    if pending:
        client.log_batch(run_id, pending)
        yield 0


def _log_final_scores(client: MlflowClient, mlflow_run: Run, result: Record) -> None:
    """Log the final scores that MLflow lacks, or that have changed, as the WER does with a new graph."""
    scores = []
    for name, value in result.items():
        logged_value = mlflow_run.data.metrics.get(f"final_{name}")
        if name.startswith("valid_") and value not in (None, logged_value):
            scores.append(Metric(f"final_{name}", value, _milliseconds(time.time()), step=0))
    if scores:
        client.log_batch(mlflow_run.info.run_id, scores)


def _mark_labels(client: MlflowClient, mlflow_run: Run, verdict: Record) -> None:
    run_id = mlflow_run.info.run_id
    if verdict.get("is_first_model"):
        text = f"{MODEL_LABELLED}self. That did not help, so the final scores are those of the run in first/"
        client.set_tag(run_id, _LABELS_TAG, text)
    elif teacher := verdict.get("teacher"):
        client.set_tag(run_id, _LABELS_TAG, _as_text(MODEL_LABELLED + teacher))


def save_pyfunc(kaldi_folder: Path, target: Path) -> None:
    """Save a Kaldi model folder as an MLflow model. Its code is source, so loading it unpickles nothing."""
    import mlflow.pyfunc

    source = str(Path(__file__).with_name("pyfunc_model.py"))
    mlflow.pyfunc.save_model(
        str(target), python_model=source, artifacts={"kaldi": str(kaldi_folder)}, pip_requirements=["mlflow"]
    )


class TrainingMirror:
    """Keeps one MLflow run in step with a run folder."""

    def __init__(self, uri: str, folder: Folder) -> None:
        self.uri = uri
        self.folder = folder
        self._run_id: str | None = None  # None while it is unknown how far MLflow has got
        self._last_logged_round = -1

    def catch_up(self, final_status: str | None) -> Iterator[int]:
        """Log what MLflow lacks. With a `final_status`, also upload the files and close the run.

        Yields 0 as a sign of progress, or the size of an upload that is about to begin.
        """
        run = read_run(self.folder)
        if not run:
            return
        client = _open_client(self.uri)
        run_id = self._run_id or self._open_run(client, run)
        self._run_id = None  # in case logging fails part of the way through
        yield 0
        records = self._rounds_to_log(run)
        yield from _log_rounds(client, run_id, records)
        self._run_id = run_id
        if records:
            self._last_logged_round = records[-1]["round"]
        if final_status:
            yield from self._close_run(client, run_id, run, final_status)

    def _rounds_to_log(self, run: Record) -> list[Record]:
        """Return the rounds that MLflow lacks, up to the last checkpoint.

        A resume runs the later rounds again, perhaps differently, and MLflow cannot forget a value.
        """
        end = math.inf if run["result"] else max(saved_rounds(self.folder / "checkpoints"), default=0)
        records = read_metrics(self.folder, self._last_logged_round + 1)
        return [record for record in records if self._last_logged_round < record["round"] < end]

    def _open_run(self, client: MlflowClient, run: Record) -> str:
        """Mark the MLflow run as running, and learn which rounds it has. Returns its id."""
        mlflow_run = self._find_or_create_run(client, run)
        self._log_settings(client, mlflow_run, run)
        client.update_run(mlflow_run.info.run_id, "RUNNING")
        self._last_logged_round = int(mlflow_run.data.metrics.get("round", -1))
        return mlflow_run.info.run_id

    def _find_or_create_run(self, client: MlflowClient, run: Record) -> Run:
        experiment_id = _experiment_id(client, self.uri, run["settings"]["experiment"])
        if not re.fullmatch(r"\w+", run["id"]):  # it goes into a query
            raise ValueError(f"{self.folder.url_of(RUN_FILE)} has a malformed id")
        matches = client.search_runs([experiment_id], f"tags.`{_ID_TAG}` = '{run['id']}'", max_results=1)
        if matches:
            return matches[0]
        name = _as_text(self.folder.url.rpartition("/")[2])
        return client.create_run(experiment_id, _milliseconds(run["started"]), {_ID_TAG: run["id"]}, name)

    def _log_settings(self, client: MlflowClient, mlflow_run: Run, run: Record) -> None:
        """Log the settings as parameters, and the version and the digests as tags."""
        tags = {
            "descant.version": run["version"],
            "descant.folder": _as_text(self.folder.url),
            "descant.backend": run["facts"]["backend"],
            **{f"digest.{name}": digest for name, digest in run["digests"].items()},
        }
        logged = mlflow_run.data.params
        parameters = []
        for name, value in run["settings"].items():
            text = _as_text(value)
            if name not in logged:
                parameters.append(Param(name, text))
            elif logged[name] != text:  # MLflow never lets a parameter change
                tags[f"resumed.{name}"] = text
        run_tags = [RunTag(name, text) for name, text in tags.items()]
        client.log_batch(mlflow_run.info.run_id, params=parameters, tags=run_tags)

    def _close_run(self, client: MlflowClient, run_id: str, run: Record, status: str) -> Iterator[int]:
        """Upload the run's files, and give the MLflow run its final status."""
        with tempfile.TemporaryDirectory() as scratch:
            files = self._download(Path(scratch, "files"), _ARTIFACTS)
            self._add_record_and_report(run, files)
            yield from upload_folder(client, run_id, files)
        if result := run["result"]:
            mlflow_run = client.get_run(run_id)
            _log_final_scores(client, mlflow_run, result)
            _mark_labels(client, mlflow_run, last_judgement(run).get("verdict", {}))
            if _MODEL_TAG not in mlflow_run.data.tags:
                yield from self._upload_model(client, run_id, result["model"])
            outcome = "FAILED" if run.get("failure") else "FINISHED"
            client.set_terminated(run_id, outcome, _milliseconds(result["finished"]))
        elif status != "FINISHED":  # `descant track` on a live run leaves it open
            client.set_terminated(run_id, status)

    def _add_record_and_report(self, run: Record, target: Path) -> None:
        """Write run.json and the report without the user's words, since others may read what MLflow has."""
        shared_run = without_users_words(run)
        write_run(open_folder(target), shared_run)
        if not (self.folder.exists(REPORT_FILE) and may_replace(self.folder, REPORT_FILE)):
            return
        if shared_run == run:
            (target / REPORT_FILE).write_bytes(self.folder.read(REPORT_FILE))
        elif records := read_metrics(self.folder):
            from experiments.pages.report import report_page  # Matplotlib is slow to import

            (target / REPORT_FILE).write_bytes(
                report_page(self.folder.url.rpartition("/")[2], shared_run, records)
            )

    def _upload_model(self, client: MlflowClient, run_id: str, model_name: str) -> Iterator[int]:
        with tempfile.TemporaryDirectory() as scratch:
            kaldi_folder = self._download(Path(scratch, "kaldi"), _MODEL_FILES)
            save_pyfunc(kaldi_folder, Path(scratch, "model"))
            yield from upload_folder(client, run_id, Path(scratch, "model"), "model")
        client.set_tag(run_id, _MODEL_TAG, f"model/artifacts/kaldi/{model_name}")

    def _download(self, target: Path, names: tuple[str, ...]) -> Path:
        """Copy those of the named files that the run has into the new folder `target`, and return it."""
        target.mkdir()
        for name in filter(self.folder.exists, names):
            (target / name).write_bytes(self.folder.read(name))
        return target


class CompressionMirror:
    """Logs a compression job as one MLflow run, from the facts that `log_compression` gathers."""

    def __init__(self, uri: str, job: Record) -> None:
        self.uri = uri
        self.job = job

    def catch_up(self, final_status: str | None) -> Iterator[int]:
        """Log the whole job, once there is a `final_status`. Yields 0 as a sign of progress."""
        if not final_status:
            return
        client = _open_client(self.uri)
        tags = {"descant.version": code_version(), "digest.store": self.job["digest"]}
        experiment_id = _experiment_id(client, self.uri, name=None)
        mlflow_run = client.create_run(experiment_id, _milliseconds(self.job["started"]), tags, "compress")
        yield 0
        now = _milliseconds(time.time())
        metrics = [Metric(name, value, now, step=0) for name, value in self.job["metrics"].items()]
        parameters = [Param(name, _as_text(value)) for name, value in self.job["settings"].items()]
        client.log_batch(mlflow_run.info.run_id, metrics, parameters)
        client.set_terminated(mlflow_run.info.run_id)
