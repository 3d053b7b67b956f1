"""The defaults that follow from the number of workers, and what a run keeps of them."""

import json
import os
import subprocess
import sys

import pytest

from runner import schedule
from runner.cluster import cores
from runner.objectives.base import FRAMES_PER_HOUR
from runner.settings import Settings
from runner.training import defaults
from runner.workers.replica import Replica
from tests.training import faults, interrupt, metrics, model_digest, notices, train_in_turn

CHAIN = Settings.parse(
    {
        "network": "n",
        "train": "t",
        "train-targets": "t",
        "out": "o",
        "objective": "chain",
        "chain-dir": "c",
        "epochs": 2,
    }
)
FOUR_HOURS = 4 * FRAMES_PER_HOUR


def rounds_of(frames, device, workers):
    """The jobs of each round, and the share of the frames that is trained in sequence."""
    choices = defaults.choose(CHAIN, frames, 40, device, workers)
    step = 140 * choices.minibatch_size
    total, per_job = 6 * frames // step, schedule.minibatches_per_job(choices.frames_per_round, step)
    pace, rounds, position = defaults.joining_pace(total / per_job, workers), [], 0
    while position < total:
        count = int(min(workers, schedule.joined(len(rounds), pace)))
        rounds.append(schedule.share_out(position, total, count, per_job))
        position = rounds[-1][-1].stop
    return [len(jobs) for jobs in rounds], sum(max(map(len, jobs)) for jobs in rounds) / total


@pytest.mark.parametrize(("workers", "most"), [(2, 0.51), (4, 1 / 3), (16, 1 / 8)])
def test_more_workers_keep_their_rounds_and_save_time(workers, most):
    jobs, share = rounds_of(FOUR_HOURS, "cpu", workers)
    assert share <= most and len(jobs) >= 100
    assert jobs[0] == 2 and max(jobs) == workers and jobs[:-1] == sorted(jobs[:-1])


@pytest.mark.parametrize("workers", [8, 64, 1000])
def test_a_large_corpus_keeps_its_minibatch_and_reaches_all_its_workers(workers):
    frames = 10_000 * FRAMES_PER_HOUR
    jobs, share = rounds_of(frames, "cuda", workers)
    assert defaults.choose(CHAIN, frames, 40, "cuda", workers).minibatch_size == 64
    assert max(jobs) == workers and share < 1.5 / workers


def test_a_gpu_keeps_a_minibatch_that_fills_it_and_so_serves_fewer():
    sizes = [defaults.choose(CHAIN, FOUR_HOURS, 40, device, 16).minibatch_size for device in ("cpu", "cuda")]
    assert sizes == [8, 32]
    assert [defaults.most_useful_workers(CHAIN, FOUR_HOURS, 40, device) for device in ("cpu", "cuda")] == [
        17,
        8,
    ]


def test_the_rate_makes_up_for_workers_beyond_the_momentum():
    assert [schedule.block_momentum(count) for count in (1, 4, 16, 64)] == [0, 0.75, 15 / 16, 15 / 16]


def test_too_many_workers_are_told_how_many_would_serve(tiny, tmp_path):
    def told(workers):
        events = []
        train_in_turn(tiny, tmp_path / str(workers), events.append, workers=workers, frames_per_round=100)
        return notices(events)

    text = told(9)
    assert "too little for 9 workers" in text
    served = int(text.partition("At most ")[2].split()[0])
    assert served > 2 and "too little" not in told(served) and "too little" in told(served + 1)


def test_workers_join_in_turn_unless_all_are_asked_for_at_once(tiny, tmp_path):
    for name, first in (("default", None), ("all", 4)):
        train_in_turn(tiny, tmp_path / name, workers=4, initial_workers=first, frames_per_round=100)
    joining, all_at_once = (
        [each["workers"] for each in metrics(tmp_path / name)] for name in ("default", "all")
    )
    assert (joining[0], max(joining), all_at_once[0]) == (2, 4, 4)


def test_a_resume_keeps_the_schedule_that_it_began_with(tiny, tmp_path, monkeypatch):
    derived = {"workers": 4, "epochs": 4, "frames_per_round": None, "minibatch_size": None}
    train_in_turn(tiny, tmp_path / "whole", **derived)
    out = interrupt(tiny, tmp_path / "resumed", 5, **derived)
    monkeypatch.setattr(defaults, "_MIN_JOB_STEPS", 9)  # as a later release might
    monkeypatch.setattr(defaults, "_LONGEST_RAMP", 0.1)
    train_in_turn(tiny, out, **derived)
    assert model_digest(out) == model_digest(tmp_path / "whole")


def test_a_run_of_an_earlier_release_goes_on_with_all_its_workers(tiny, tmp_path):
    out = interrupt(tiny, tmp_path, 2, workers=4, frames_per_round=100)
    record = json.loads((out / "run.json").read_text())
    del record["facts"]["joining-pace"]
    (out / "run.json").write_text(json.dumps(record))
    train_in_turn(tiny, out, workers=4, frames_per_round=100)
    assert metrics(out)[3]["workers"] == 4


def test_a_backend_that_falls_back_during_the_run_is_reported_once(tiny, tmp_path):
    class Failing(Replica):
        def train(self, start, job, trainer_state):
            if job.round == 3:
                self.ops.warn("a CUDA graph could not be captured")
            return super().train(start, job, trainer_state)

    train_in_turn(tiny, tmp_path, replica=Failing)
    assert faults(tmp_path) == ["backend"] and "captured" in metrics(tmp_path)[3]["faults"][0]["text"]


@pytest.mark.parametrize(
    ("variable", "workers", "threads"),
    [
        ("", 1, 8),
        ("", 3, 2),
        ("", 20, 1),
        ("3", 1, 3),
        ("4,2", 1, 4),
        ("64", 2, 4),
        ("0", 1, 8),
        ("many", 1, 8),
    ],
)
def test_threads_obey_the_environment(monkeypatch, variable, workers, threads):
    monkeypatch.setattr(cores, "local_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert cores.local_threads(workers) == threads


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize(
    "limit",
    [
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])",
        "real, exists = open, os.path.exists; QUOTA = '/sys/fs/cgroup/cpu.max';"
        "builtins.open = lambda path, *a, **k: io.StringIO('100000 100000') if path"
        " == QUOTA else real(path, *a, **k);"
        "os.path.exists = lambda path: path == QUOTA or exists(path)",
    ],
    ids=["affinity", "quota"],
)
def test_cores_obey_the_system(limit):
    script = f"import builtins, io, os; from runner.cluster import cores; {limit}; print(cores.local_cores())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"
