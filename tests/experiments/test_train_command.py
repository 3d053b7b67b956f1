"""`descant train` as a user meets it: settings, mistakes, the run folder, and being killed."""

import gzip
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest

import descant as api
from experiments.cli import main
from experiments.config import load_settings
from runner.settings import Settings
from storage.errors import InputError
from storage.io.locations import open_folder
from tests.s3 import s3  # noqa: F401
from tests.training import (
    NETWORK,
    PDFS,
    assert_data_used_once,
    end_tree,
    flags,
    merged,
    metrics,
    model_digest,
    running_descant,
    train,
    wait_until,
)

REQUIRED = {"network": "n", "train": "t", "train_targets": "a", "out": "o"}


def relabelled(tiny, path, change):
    rows = [line.split() for line in Path(tiny["train-targets"]).read_text().splitlines()]
    path.write_text(
        "".join(f"{key} {' '.join(change(index, ids))}\n" for index, (key, *ids) in enumerate(rows))
    )
    return path


def written(path, text):
    path.write_text(text)
    return path


MISTAKES = {
    "missing features": (lambda tiny, tmp: {"train": tmp / "absent"}, "absent"),
    "missing targets": (lambda tiny, tmp: {"valid_targets": tmp / "absent.ark"}, "absent.ark"),
    "missing network": (lambda tiny, tmp: {"network": tmp / "absent.xconfig"}, "absent.xconfig"),
    "missing transition model": (lambda tiny, tmp: {"transition_model": tmp / "absent.mdl"}, "absent.mdl"),
    "feature dimension": (
        lambda tiny, tmp: {"network": written(tmp / "n", NETWORK.replace("input dim=24", "input dim=13"))},
        "dimension 24, but the network's input has 13",
    ),
    "label out of range": (
        lambda tiny, tmp: {
            "train_targets": relabelled(tiny, tmp / "a", lambda n, ids: [*ids[1:], str(PDFS * (n == 3))])
        },
        rf"key synthetic-train00-0003: label {PDFS} is out of range.*ali-to-pdf",
    ),
    "a third of the frame rate": (
        lambda tiny, tmp: {"train_targets": relabelled(tiny, tmp / "a", lambda n, ids: ids[::3])},
        "pass --frame-subsampling-factor 3",
    ),
    "other keys": (lambda tiny, tmp: {"train_targets": tiny["valid-targets"]}, "none of its keys"),
    "no targets at all": (lambda tiny, tmp: {"train_targets": written(tmp / "a", "")}, "it is empty"),
    "a repeated key": (
        lambda tiny, tmp: {"train_targets": written(tmp / "a", Path(tiny["train-targets"]).read_text() * 2)},
        "synthetic-train00-0000 appears twice",
    ),
    "features as labels": (
        lambda tiny, tmp: {"train_targets": f"{tiny['train']}/feats.ark"},
        "found a matrix",
    ),
    "unsupported layer": (
        lambda tiny, tmp: {"network": written(tmp / "n", NETWORK.replace("tdnnf-layer", "res2-block"))},
        "unsupported layers: res2-block",
    ),
    "no softmax": (
        lambda tiny, tmp: {"network": written(tmp / "n", f"{NETWORK.strip()} include-log-softmax=false")},
        "--objective chain",
    ),
    "no i-vectors": (
        lambda tiny, tmp: {"network": written(tmp / "n", f"input dim=5 name=ivector{NETWORK}")},
        "has no i-vectors",
    ),
    "no statistics": (
        lambda tiny, tmp: {"train": f"{tiny['train']}/feats.scp", "cmvn": "mean"},
        "no cmvn.scp",
    ),
    "unknown flag": (lambda tiny, tmp: {"epochz": 3}, "epochz"),
    "bad value": (lambda tiny, tmp: {"epochs": "many"}, "--epochs many"),
    "bad pattern": (lambda tiny, tmp: {"freeze": "lstm*"}, r"--freeze lstm\* matches no component"),
    "half a validation set": (lambda tiny, tmp: {"valid": None}, "go together"),
    "someone else's model": (
        lambda tiny, tmp: {"out": written(tmp / "final.mdl", "").parent},
        "already holds",
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_stops_before_training(tiny, tmp_path, capsys, mistake):
    changes, message = MISTAKES[mistake]
    with pytest.raises(SystemExit) as stop:
        main(["train", *flags(tiny, **{"out": tmp_path / "run", **changes(tiny, tmp_path)})])
    assert stop.value.code == 2 and re.search(message, capsys.readouterr().err)
    assert not list(tmp_path.rglob("metrics.jsonl"))


def test_a_corrected_mistake_can_use_the_same_folder(tiny, tmp_path):
    with pytest.raises(InputError, match="none of its keys"):
        train(tiny, tmp_path, train=tiny["valid"])
    assert train(tiny, tmp_path, epochs=0.2)["facts"]["utterances"] == 36


def test_labels_a_little_off_are_accepted_and_others_counted(tiny, tmp_path):
    def change(number, ids):
        return {0: ids[:-2], 1: ids + ids[:2], 2: ids[:-3]}.get(number, ids)

    run = train(
        tiny, tmp_path / "run", train_targets=str(relabelled(tiny, tmp_path / "a", change)), epochs=0.2
    )
    (note,) = run["notes"]
    assert "skipped 1 utterances whose lengths do not match: key synthetic-train00-0002" in note


@pytest.mark.parametrize(
    "text",
    [
        "workers: 2:8\nchunk-width: 140,100\nnatural-gradient: no\nrate-scale: tdnn*=0.5\ninitial-lr: 1e-3\n",
        "\ufeff# é\r\n\r\nworkers:\t2-8\r\nchunk_width: [140, 100]\r\nnatural_gradient: false\r\n"
        "rate-scale:\r\n\t'tdnn*': 0.5\r\ninitial_lr: 0.001  # a comment\r\nvalid:\r\n",
    ],
)
def test_experiment_files_as_people_type_them(tmp_path, text):
    (tmp_path / "e.yaml").write_bytes(f"{text}epochs: 9\n".encode())
    settings = load_settings(tmp_path / "e.yaml", {**REQUIRED, "epochs": "2", "seed": None})
    assert (settings.worker_range, settings.chunk_width, settings.initial_lr) == ((2, 8), (140, 100), 0.001)
    assert (settings.natural_gradient, settings.rate_scale, settings.epochs) == (False, {"tdnn*": 0.5}, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epocs: 3", r"unknown setting 'epocs' \(did you mean 'epochs'"),
        ("seed: 1\nseed: 2", "line 2: seed is set twice"),
        ("- a\n- b", "setting: value"),
        ("epochs: [", "not valid YAML"),
        ("epochs: .nan", "--epochs"),
        ("a: &a [1]\nb: [*a, *a]", "do not nest"),
        ("a: " + "[" * 5000, "not valid YAML"),
    ],
    ids=range(7),
)
def test_bad_experiment_files(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_settings(written(tmp_path / "e.yaml", text), REQUIRED)


def test_the_run_folder_and_what_is_printed(tiny, tmp_path, descant, descant_inline):
    out = tmp_path / "<b>run & 1"
    done = descant("train", *flags(tiny, out=out, chunk_width=None, minibatch_size=None, epochs=1))
    assert "cmvn mean (the data has cmvn.scp)" in done.stderr and "\x1b" not in done.stderr
    assert re.search(r"round \d+  train -\d\.\d+ .*valid -\d.* frames/s .* left", done.stderr)
    assert f"model: {out}/final.raw" in done.stdout
    assert (out / "cmvn_opts").read_text().split() == ["--norm-means=true", "--norm-vars=false"]

    chosen = load_settings(out / "settings.yaml", {})
    assert f"chunk-width {chosen.chunk_width[0]}, minibatch-size {chosen.minibatch_size}" in done.stderr
    api.train(out / "settings.yaml", out=tmp_path / "again")
    assert model_digest(tmp_path / "again") == model_digest(out)

    report = (out / "report.html").read_text()
    assert report.count("<svg") >= 6 and "&lt;b&gt;run &amp; 1" in report and "<b>" not in report
    assert not re.search(r"<script|<link|(src|href)=\"(?!#|data:)", report)
    info = json.loads(descant_inline("info", out, "--json").stdout)
    assert (info["status"], info["rounds"]) == ("finished", len(metrics(out)))
    assert json.loads(descant_inline("info", out / "final.raw", "--json").stdout)["left_context"] == 2
    assert "utterances: 36" in descant_inline("info", out / "data/train").stdout


def test_the_report_is_drawn_once_and_again_only_if_it_is_lost(tiny, tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(
        "experiments.pages.report.write_report", lambda out: drawn.append(out.write("report.html", b""))
    )
    settings = merged(tiny, out=tmp_path, epochs=0.2)
    for _ in range(2):
        api.train(**settings)
        assert len(drawn) == 1
    (tmp_path / "report.html").unlink()
    api.train(**settings)
    assert len(drawn) == 2


def test_a_terminal_gets_a_live_line(tiny, tmp_path):
    ours, theirs = pty.openpty()
    with running_descant(
        "train", *flags(tiny, out=tmp_path), stderr=theirs, env={"TERM": "xterm", "COLUMNS": "150"}
    ):
        os.close(theirs)
        shown = b""
        while not re.search(rb"\x1b\[2K.*\d+%.*round \d+.*frames/s", shown):
            shown += os.read(ours, 4096)  # raises if the command ends first
    os.close(ours)


def test_one_worker_starts_no_ray_and_the_replica_needs_few_libraries(tiny, tmp_path):
    script = f"""
import sys
import benchmarks.step, components.training.trainer, runner.workers.replica
assert not {{"ray", "zarr", "mlflow", "pydantic", "obstore", "google_crc32c", "kaldifst"}} & set(sys.modules)
import descant as api
api.train(**{merged(tiny, out=str(tmp_path), epochs=0.2)!r})
assert "ray" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


KILL_IN_CHECKPOINT = """
import json, os, signal, sys, zipfile
from tests.training import every_round, train
close, calls = zipfile.ZipFile.close, []
def die(self):
    if self.fp and self.mode == "w" and not calls.append(1) and len(calls) == 4:
        self.fp.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    close(self)
zipfile.ZipFile.close = die
train(json.loads(sys.argv[1]), sys.argv[2], pace=every_round)
"""


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_killed_driver_resumes_to_the_same_bytes(tiny, tmp_path, descant_inline, request, place):
    out, settings = tmp_path / "run", merged(tiny, epochs=15, frames_per_round=1500)
    train(settings, tmp_path / "unbroken")
    if place == "s3":
        bucket = open_folder(request.getfixturevalue("s3"))
        descant_inline("compress", tiny["train"], bucket / "features")
        bucket.write("pdf.ark.gz", gzip.compress(Path(tiny["train-targets"]).read_bytes()))
        out, settings = (
            bucket / "run",
            merged(settings, train=bucket / "features", train_targets=bucket / "pdf.ark.gz"),
        )
    arguments = ["train", *flags(settings, out=out)]
    killed = [sys.executable, "-c", KILL_IN_CHECKPOINT, json.dumps(settings, default=str), str(out)]
    assert subprocess.run(killed, cwd=Path(__file__).parents[2]).returncode == -9
    reached = len(metrics(out))
    with running_descant(*arguments) as driver:
        wait_until(lambda: len(metrics(out)) > reached or driver.poll() is not None)
        end_tree(driver.pid)
    descant_inline(*arguments)
    assert model_digest(out) == model_digest(tmp_path / "unbroken")
    assert_data_used_once(out)
    assert len((open_folder(out) / "checkpoints").names()) == 1


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs/reference/settings.md").read_text()
    assert set(re.findall(r"^\| `--([a-z0-9-]+)", page, re.MULTILINE)) == {
        f.alias for f in Settings.model_fields.values()
    }
