"""The driver's logic, with the workers run in turn in this process."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from components.formats.files import load_model
from components.network.weights import Weights
from runner.events import Checkpointing, Notice, RunError, Started
from runner.training import driver
from runner.workers import averaging
from runner.workers.replica import Replica
from storage.errors import InputError
from storage.ingest.utterances import read_utterances
from storage.io.locations import open_folder
from tests.training import (
    NETWORK,
    Interruption,
    assert_data_used_once,
    every_round,
    faults,
    interrupt_at,
    metrics,
    model_digest,
    train,
    train_in_turn,
)


@pytest.fixture(scope="module")
def unbroken(tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    train_in_turn(tiny, out, workers=2)
    return out


@pytest.fixture
def interrupted(tiny, tmp_path):
    with pytest.raises(Interruption):
        train_in_turn(tiny, tmp_path / "run", interrupt_at(9), pace=every_round, workers=2)
    return tmp_path / "run"


def test_it_learns_and_follows_the_schedule(unbroken):
    records, run = metrics(unbroken), json.loads((unbroken / "run.json").read_text())
    assert_data_used_once(unbroken)
    assert run["result"]["valid_objective"] > records[0]["train_objective"] + 1.5
    rates = [record["learning_rate"] for record in records]
    assert rates[0] == 0.006 and rates[-1] == pytest.approx(0.0006) and rates == sorted(rates, reverse=True)
    assert records[0]["drift"] == 0 < records[1]["drift"]  # the first round keeps only its best job


def test_batch_norm_statistics_are_those_of_the_final_model(tiny, unbroken):
    network = load_model(unbroken / "final.raw").network
    spliced = [
        np.hstack([np.pad(u.features, ((1, 1), (0, 0)), "edge")[k : k + len(u.features)] for k in range(3)])
        for u in read_utterances(tiny["train"], "mean")
    ]
    affine, norm = network.components["tdnn1.affine"], network.components["tdnn1.batchnorm"]
    hidden = np.maximum(np.vstack(spliced) @ affine.linear.T + affine.bias, 0)
    assert norm.count == int(norm.count)  # gathered afresh, with no decay
    assert np.abs((norm.mean - hidden.mean(axis=0)) / hidden.std(axis=0)).max() < 0.3


def test_block_momentum_is_nesterovs_method():
    def weights(value):
        return Weights(np.array([value], np.float32), np.array([value]))

    model, velocity, x, v = weights(4.0), weights(0.0), 4.0, 0.0
    for _ in range(5):
        start = averaging.look_ahead(model, velocity, 0.5)
        averaging.advance(model, velocity, start.copy().scale(-0.25), 0.5)
        v = 0.5 * v - 0.25 * (x + 0.5 * v)
        x += v
    assert model.parameters[0] == pytest.approx(x)
    assert model.statistics[0] == pytest.approx(4 * 0.75**5)


@pytest.mark.parametrize(("method", "factor"), [("plain", 3), ("block-momentum", 1)])
def test_only_plain_averaging_multiplies_the_rate(tiny, tmp_path, method, factor):
    steps = []

    class Watched(Replica):
        def train(self, start, job, trainer_state):
            steps.append(job)
            return super().train(start, job, trainer_state)

    train_in_turn(tiny, tmp_path, replica=Watched, workers=3, initial_workers=3, averaging=method, epochs=0.5)
    assert steps[0].step.learning_rate == pytest.approx(0.006 * factor)
    assert steps[0].step.l2_scale == pytest.approx(1 / factor)
    assert (steps[0].halved, steps[0].step.max_change) == (True, pytest.approx(2**0.5))
    assert (steps[3].halved, steps[3].step.max_change) == (False, 2)


def test_workers_ramp_up(tiny, tmp_path):
    train_in_turn(tiny, tmp_path, workers=4, initial_workers=1, frames_per_round=200)
    counts = [record["workers"] for record in metrics(tmp_path)]
    assert counts == sorted(counts) and set(counts) == {1, 2, 3, 4}
    assert_data_used_once(tmp_path)


@pytest.mark.parametrize("late", [False, True])
def test_a_resumed_run_is_byte_identical(tiny, unbroken, tmp_path, late):
    stop = len(metrics(unbroken)) - 2 if late else 3  # the late one is among the models to combine
    with pytest.raises(Interruption):
        train_in_turn(tiny, tmp_path, interrupt_at(stop), pace=every_round, workers=2)
    events = []
    train_in_turn(tiny, tmp_path, events.append, workers=2)
    assert [event.first_round for event in events if isinstance(event, Started)] == [stop]
    assert model_digest(tmp_path) == model_digest(unbroken)
    assert_data_used_once(tmp_path)


def test_checkpoints_are_pruned(interrupted):
    assert open_folder(interrupted / "checkpoints").names() == ["round-000008.zip", "round-000009.zip"]


@pytest.mark.parametrize("damage", ["flipped", "cut", "empty"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tiny, unbroken, interrupted, damage):
    path = interrupted / "checkpoints/round-000009.zip"
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes({"flipped": data, "cut": data[:-100], "empty": b""}[damage])
    events = []
    train_in_turn(tiny, interrupted, events.append, workers=2)
    assert [event.first_round for event in events if isinstance(event, Started)] == [8]
    assert faults(interrupted) == ["checkpoint"]
    assert model_digest(interrupted) == model_digest(unbroken)


def test_another_worker_count_may_resume(tiny, interrupted):
    train_in_turn(tiny, interrupted, workers=3)
    assert {record["workers"] for record in metrics(interrupted)} == {2, 3}
    assert_data_used_once(interrupted)


def test_other_data_or_another_network_may_not_resume(tiny, unbroken, interrupted, tmp_path):
    (tmp_path / "wider").write_text(NETWORK.replace("bottleneck-dim=8", "bottleneck-dim=9"))
    lines = Path(tiny["train-targets"]).read_text().splitlines()
    (tmp_path / "fewer").write_text("\n".join(lines[1:]))
    for change, complaint in [
        ({"network": str(tmp_path / "wider")}, "something else as the network"),
        ({"train_targets": str(tmp_path / "fewer")}, "something else as the training targets"),
        ({"train": tiny["valid"]}, "has changed since"),
        ({"seed": 1}, "--seed 0, not 1"),
        ({"minibatch_size": 4}, "--minibatch-size 8, not 4"),
        ({"cmvn": "none"}, "--cmvn mean, not none"),
    ]:
        with pytest.raises(InputError, match=complaint):
            train_in_turn(tiny, interrupted, workers=2, **change)
    (tmp_path / "commented").write_text(f"# the same network\n{NETWORK}")
    train_in_turn(tiny, interrupted, workers=2, network=str(tmp_path / "commented"))
    assert model_digest(interrupted) == model_digest(unbroken)


def test_a_finished_run_is_left_alone(tiny, unbroken):
    before, events = (unbroken / "final.raw").stat().st_mtime_ns, []
    assert train_in_turn(tiny, unbroken, events.append, workers=2)["result"]["model"] == "final.raw"
    assert any(isinstance(event, Notice) and "already finished" in event.text for event in events)
    assert (unbroken / "final.raw").stat().st_mtime_ns == before


def test_a_second_run_on_a_live_folder_is_refused(tiny, tmp_path):
    def intrude(event):
        if isinstance(event, Checkpointing):
            train(tiny, tmp_path)

    with pytest.raises(InputError, match="locked"):
        train(tiny, tmp_path, intrude)


def sabotaged(is_victim, spoil):
    class Sabotaged(Replica):
        def train(self, start, job, trainer_state):
            return super().train(*(spoil(start, job) if is_victim(job) else (start, job)), trainer_state)

    return Sabotaged


def with_nan(start, job):
    return start.copy().scale(np.nan), job


def with_huge_steps(start, job):
    start = start.copy()
    start.parameters *= 40
    return start, dataclasses.replace(job, step=dataclasses.replace(job.step, max_change=0))


@pytest.mark.parametrize("spoil", [with_nan, with_huge_steps])
def test_a_diverged_replica_is_left_out(tiny, tmp_path, spoil):
    replica = sabotaged(lambda job: (job.round, job.slot) == (5, 1), spoil)
    result = train_in_turn(tiny, tmp_path, replica=replica, workers=2)["result"]
    assert (
        faults(tmp_path) == ["diverged"] and "job 1 of round 5" in metrics(tmp_path)[5]["faults"][0]["text"]
    )
    assert result["valid_objective"] > -3
    assert_data_used_once(tmp_path)


def test_when_all_diverge_the_round_runs_again_at_a_lower_rate(tiny, unbroken, tmp_path):
    usual = metrics(unbroken)[5]["learning_rate"]
    replica = sabotaged(lambda job: job.round == 5 and job.step.learning_rate > 0.9 * usual, with_nan)
    train_in_turn(tiny, tmp_path, replica=replica, workers=2)
    assert faults(tmp_path) == ["diverged", "diverged", "retreat"]
    assert metrics(tmp_path)[5]["learning_rate"] == usual / 2
    assert_data_used_once(tmp_path)


def test_retreats_are_bounded_and_keep_the_last_good_model(tiny, tmp_path):
    tries = []
    replica = sabotaged(lambda job: job.round == 5 and not tries.append(job), with_nan)
    with pytest.raises(RunError, match="every replica diverged in round 5"):
        train_in_turn(tiny, tmp_path, replica=replica)
    assert len(tries) == driver.MAX_RETREATS + 1
    good = load_model(tmp_path / "last-good.raw").network
    assert np.isfinite(good.weights.parameters).all() and good.components["output.affine"].linear.any()


def test_a_newer_format_is_refused(tiny, unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path / "run")
    (tmp_path / "run/run.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="newer Descant"):
        train(tiny, tmp_path / "run")
