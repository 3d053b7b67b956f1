"""Real MLflow: its SQLite store, and `mlflow server` on loopback."""

import json
import os
import signal
import socket
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from functools import partial
from unittest import mock

import numpy as np
import pytest

from descant import AcousticModel
from experiments import tracking
from experiments.session import run_experiment
from runner.settings import Settings
from storage.io.locations import open_folder
from tests.faulty_proxy import faulty_proxy
from tests.training import end_tree, flags, merged, metrics, running, running_descant, wait_until

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


def only_run(client, experiment="descant"):
    (run,) = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return run


def assert_mirrors(client, run, out):
    history = sorted(
        client.get_metric_history(run.info.run_id, "train_objective"), key=lambda point: point.step
    )
    assert [(point.step, point.value) for point in history] == [
        (r["round"], r["train_objective"]) for r in metrics(out)
    ]
    assert run.info.status == "FINISHED"


def test_one_run_goes_on_through_a_resume(tiny, tmp_path, descant, descant_inline):
    import mlflow

    uri, long = f"sqlite:///{tmp_path}/mlflow.db", {"frames_per_round": 6000, "epochs": 20}
    with running_descant("train", *flags(tiny, out=tmp_path, tracking=True, **long)) as driver:
        wait_until(lambda: len(metrics(tmp_path)) > 2)
        driver.send_signal(signal.SIGSTOP)  # the run stays unfinished while MLflow starts
        database = tmp_path / "mlflow.db"
        wait_until(lambda: database.exists() and b"layer_change" in database.read_bytes())
        end_tree(driver.pid)
    assert json.loads(descant_inline("info", tmp_path, "--json").stdout)["status"] == "unfinished"
    # Few and large rounds make the rest quick to log.
    done = descant("train", *flags(tiny, out=tmp_path, tracking=True, **{**long, "frames_per_round": 10**6}))
    assert f"mlflow ui --backend-store-uri {uri}" in done.stderr and "arning" not in done.stderr

    client = mlflow.MlflowClient(uri)
    run, record = only_run(client), json.loads((tmp_path / "run.json").read_text())
    assert_mirrors(client, run, tmp_path)
    assert (run.data.params["frames-per-round"], run.data.tags["resumed.frames-per-round"]) == (
        "6000",
        "1000000",
    )
    assert run.data.tags["digest.train"] == record["digests"]["train"] and run.data.tags["descant.version"]
    wanted = {"valid_accuracy", "learning_rate", "frames_per_second", "seconds/sync", "drift", "faults"}
    assert wanted | {"layer_change/tdnn1.affine", "max_change/output.affine"} <= set(run.data.metrics)

    model = mlflow.pyfunc.load_model(f"{run.info.artifact_uri}/model")
    features = np.random.default_rng(0).standard_normal((30, 24), np.float32)
    assert (model.predict(features) == AcousticModel(tmp_path / "final.raw").compute(features)).all()
    assert not list((tmp_path / "mlflow-artifacts").rglob("*.pkl"))


def test_a_kill_while_the_database_is_made_loses_nothing(tiny, tmp_path, descant_inline):
    import mlflow

    out = tmp_path / "run 5%41?a=b#c"  # each of these means something in a URI
    descant_inline("train", *flags(tiny, out=out))

    def is_half_migrated():
        """Wherever the database is being built, this table tells that its first migration has begun."""
        return any(b"alembic_version" in file.read_bytes() for file in tmp_path.rglob("*mlflow.db"))

    with running_descant("track", out, env={"TMPDIR": str(tmp_path)}):
        wait_until(is_half_migrated)
    assert not (out / "mlflow.db").exists()
    assert f"cd '{out}' && mlflow ui" in descant_inline("track", out).stderr
    assert [path for path in tmp_path.iterdir() if path.name.startswith("run")] == [out]
    assert list(out.glob("mlflow-artifacts/*/artifacts/model/MLmodel"))
    (tmp_path / "link").symlink_to(out)
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/link/mlflow.db")
    assert_mirrors(client, run := only_run(client), out)

    client.delete_experiment(run.info.experiment_id)
    complaint = descant_inline("track", out, status=1).stderr
    assert "'descant' is deleted" in complaint and "cannot be reached" not in complaint


def test_two_jobs_that_make_one_database_are_both_logged(tiny, tmp_path):
    import mlflow

    uri = f"sqlite:///{tmp_path}/new/mlflow.db?timeout=30"
    job, env = ("compress", "--tracking", tiny["train"]), {"MLFLOW_TRACKING_URI": uri}
    with (
        running_descant(*job, tmp_path / "first", env=env) as first,
        running_descant(*job, tmp_path / "second", env=env) as second,
    ):
        assert (first.wait(200), second.wait(200)) == (0, 0)
    client = mlflow.MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("descant").experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 2
    assert not list((tmp_path / "new").glob("*timeout*"))


@contextmanager
def mlflow_server(folder, port):
    def is_up():
        with suppress(OSError):
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://127.0.0.1:{port}/health"
            )

    stores = (
        f"--backend-store-uri=sqlite:///{folder}/server.db",
        f"--artifacts-destination={folder}/artifacts",
    )
    env = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with running(
        sys.executable,
        "-m",
        "mlflow",
        "server",
        f"--port={port}",
        "--workers=1",
        *stores,
        cwd=folder,
        env=env,
    ):
        wait_until(is_up)
        yield


def test_a_hung_server_costs_nothing_and_catches_up_later(tiny, tmp_path, descant_inline, monkeypatch, capfd):
    import mlflow

    from experiments.tracking.mirror import refusal

    out = tmp_path / "run"
    with socket.create_server(("127.0.0.1", 0)) as hung:  # it accepts, and never answers
        port = hung.getsockname()[1]
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"http://127.0.0.1:{port}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "10000")
        began = time.time()
        run = run_experiment(
            Settings.parse(merged(tiny, out=str(out), tracking=True, experiment="it's ours")),
            partial(tracking.Tracker, patience=1.0),
        )
    assert run["result"]["finished"] > began and "descant track" in capfd.readouterr().err
    assert "cannot be reached" in descant_inline("track", out, status=1).stderr  # now nothing listens

    with mlflow_server(tmp_path, port):
        with faulty_proxy(uri) as slow, monkeypatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", slow.url)
            patch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "4")
            slow.fault = lambda method, path: time.sleep(4.5 * path.endswith("final.raw"))
            descant_inline("track", out)  # an upload may outlast the timeout of other requests
            slow.headers = {"Host": "mlflow:5000"}
            with pytest.raises(mlflow.MlflowException) as refused:
                mlflow.MlflowClient(slow.url).search_experiments()
            assert "--allowed-hosts" in refusal(refused.value)
        descant_inline("track", out)
        client = mlflow.MlflowClient(uri)
        assert_mirrors(client, logged := only_run(client, "it's ours"), out)
        assert {"model", "report.html", "metrics.jsonl"} <= {
            a.path for a in client.list_artifacts(logged.info.run_id)
        }

        descant_inline("compress", tiny["train"], tmp_path / "store", "--tracking")
        assert only_run(client).data.metrics["utterances"] == 36


def test_the_wait_at_the_end_grows_with_an_upload(tmp_path):
    tracker, said = (
        tracking.Tracker(open_folder(tmp_path), print),
        [("uploading", "146000000"), ("alive", ""), ("done", "")],
    )
    with mock.patch("queue.Queue.get", side_effect=said) as get:
        assert tracker._await_end(45, allows_uploads=True)  # noqa: SLF001
    before, during, after = (call.kwargs["timeout"] for call in get.call_args_list)
    assert before == after == 45 and during > 146e6 * 8 / 1e6  # a megabit a second will do
