"""`python -m benchmarks.gpu_trial`, which must not waste a borrowed GPU."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from benchmarks.gpu_trial import __main__ as trial
from benchmarks.gpu_trial import chain_training
from benchmarks.gpu_trial.carried_set import CarriedSet, synthetic
from components.backends.devices import gpu_count
from components.checks import startup
from tests.cuda.harness.emulator import HostDevice

ABSENT = "ray zarr mlflow pydantic google_crc32c obstore kaldifst loky av soundfile vosk"
TINY = """
input dim=40 name=input
relu-batchnorm-layer name=tdnn input=Append(-1,0,1) dim=16
output-layer name=output include-log-softmax=false dim=$num_targets
output-layer name=output-xent input=tdnn dim=$num_targets
"""


@pytest.mark.skipif(gpu_count(), reason="the parts that need a GPU are meant to fail")
def test_on_a_bare_machine_it_goes_on_after_failures_and_writes_one_file(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys; sys.modules.update(dict.fromkeys({ABSENT.split()}))"
    )
    synthetic(60).save(tmp_path / "set.npz")
    options = "--speech", tmp_path / "set.npz", "--rounds", "2", "--out", tmp_path / "trial.json"
    skipped = "--skip", "chain-cuda-tf32", "step-tf32", "step-bf16", "compile-tf32", "compile-bf16"
    bare = {
        "PYTHONPATH": str(tmp_path),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "xdist.plugin",
    }
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu_trial", *options, *skipped],
        env={**os.environ, **bare},
        capture_output=True,
        text=True,
    )
    report = json.loads((tmp_path / "trial.json").read_text())
    parts = report["parts"]
    assert done.returncode == 1 and not any(target["met"] for target in report["targets"])
    assert "skipped" in parts["tests"]["output"] and "error" not in parts["tests"]["output"]
    for name in ("doctor", "chain-cuda-bf16"):
        assert parts[name]["status"] == "failed" and "needs an NVIDIA GPU" in parts[name]["output"]
    first, second = parts["chain-cpu-fp32"]["result"]["train_objectives"]
    assert second > first


def test_a_part_that_hangs_costs_only_its_share_of_the_time(tmp_path, monkeypatch):
    """The trial's clock is a fake, which moves only when a part uses up its time."""
    run_part, clock, limits = trial.run_part, SimpleNamespace(now=0.0), []

    def run_on_the_fake_clock(part, seconds):
        limits.append(seconds)
        if part.name == "works":
            return run_part(part, 600)
        clock.now += seconds
        return run_part(part, 0.1)

    monkeypatch.setattr(trial, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(trial, "run_part", run_on_the_fake_clock)
    hangs = trial.Part("hangs", ["timeit", "import threading; threading.Event().wait()"])
    works = trial.Part("works", ["platform"])
    report = trial.run_trial([hangs], [hangs._replace(name="again"), works], tmp_path / "trial.json", 12)
    assert [part["status"] for part in report["parts"].values()] == ["timed out", "timed out", "ok"]
    assert limits == [6, 3, 3]


def test_targets_are_judged_by_what_was_measured():
    parts = {
        "step-bf16": {"result": {"speed_against": {"torch-eager": 2.1, "torch-compile": 0.9}}},
        "chain-cpu-fp32": {"result": {"valid_objective": -0.2}},
        "chain-cuda-bf16": {"result": {"valid_objective": -0.205}},
        "chain-cuda-tf32": {"result": {"valid_objective": -0.22}},
    }
    assert [target["met"] for target in trial.judge(parts)] == [True, False, True, False, False, False]


@pytest.mark.cuda_host
def test_the_emulated_gpu_trains_chain_as_the_cpu_does(tmp_path, monkeypatch):
    monkeypatch.setattr(startup, "open_device", lambda: HostDevice(numpy=True))
    synthetic(40, pdf_count=8).save(tmp_path / "set.npz")
    carried = CarriedSet.load(tmp_path / "set.npz")
    on_cpu, on_gpu = (
        chain_training.train(chain_training.replica_spec(carried, TINY, device, "fp32", 2), rounds=3)
        for device in ("cpu", "cuda")
    )
    assert (on_gpu["backend"], on_gpu["notices"]) == ("cuda-graphs", [])
    assert on_gpu["valid_objective"] == pytest.approx(on_cpu["valid_objective"], rel=0.01)
    assert on_gpu["train_objectives"][-1] > on_gpu["train_objectives"][0]
