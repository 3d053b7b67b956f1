"""How many workers and threads a run takes when it is not told, and the pool that runs them."""

import json
import os
from concurrent.futures import wait

import psutil
import pytest

from runner.cluster import cores, placement, processes
from runner.cluster.placement import Demand, place_locally, place_on_cluster
from runner.events import RoundDone
from runner.objectives.base import FRAMES_PER_HOUR
from runner.settings import Settings
from runner.training import defaults
from storage.errors import InputError
from tests.training import faults, interrupt, metrics, model_digest, notices, train, train_in_turn, wait_until

GB = 1 << 30
SMALL_PARAMETERS = 1_700_000


def settings_with(**values):
    return Settings.parse({"network": "n", "train": "t", "train-targets": "a", "out": "o", **values})


def demand_of(hours, device):
    settings, frames = settings_with(epochs=4), round(hours * FRAMES_PER_HOUR)
    served = defaults.most_useful_workers(settings, frames, 40, device)
    return Demand(served, defaults.most_worthwhile_workers(settings, frames, SMALL_PARAMETERS, device), GB)


@pytest.fixture
def machine(monkeypatch):
    def pretend(count, gigabytes=1000):
        monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
        for module in cores, placement:
            monkeypatch.setattr(module, "local_cores", lambda: count)
        monkeypatch.setattr(placement, "host_memory", lambda: gigabytes * GB)

    return pretend


@pytest.mark.parametrize("hours", [0.02, 1, 15, 600])
def test_one_rule_from_1_to_64_cores(machine, hours):
    demand, counts = demand_of(hours, "cpu"), []
    for count in range(1, 65):
        machine(count)
        local = place_locally(settings_with(), 0, demand)
        assert local.most == local.least == local.expected <= demand.served
        assert count / 2 < local.most * local.threads <= count
        shared = place_on_cluster(settings_with(), [{"CPU": count}], {"CPU": count}, demand=demand)
        assert shared.most == local.most and shared.most * shared.cpus <= count
        counts.append(local.most)
    assert counts == sorted(counts)
    assert {0.02: 1, 600: 64}.get(hours, counts[-1]) == counts[-1]
    assert counts[1] == (1 if hours < 1 else 2)


def test_memory_limits_the_workers_and_their_threads_take_the_cores(machine):
    machine(64, gigabytes=12)
    chosen = place_locally(settings_with(), 0, demand_of(600, "cpu"))
    assert (chosen.most, chosen.threads) == (8, 8)
    nodes = [{"CPU": 32, "memory": 6 * GB}] * 2
    assert place_on_cluster(settings_with(), nodes, {"CPU": 64}, demand=demand_of(600, "cpu")).most == 8


def test_a_little_audio_takes_one_of_many_gpus(machine):
    machine(64)
    for hours, workers in (0.5, 1), (5000, 8):
        demand = demand_of(hours, "cuda")
        assert place_locally(settings_with(), 8, demand).most == workers
        resources = {"CPU": 64, "GPU": 8}
        assert place_on_cluster(settings_with(), [resources], resources, demand=demand).most == workers


def test_a_share_of_a_gpu_that_does_not_divide_it(machine):
    machine(64)
    settings, resources = settings_with(**{"gpus-per-worker": 0.4}), {"CPU": 64, "GPU": 2}
    for chosen in place_locally(settings, 2), place_on_cluster(settings, [resources], resources):
        assert (chosen.most, chosen.gpus) == (4, 0.4)
    with pytest.raises(InputError, match=r"5 workers with 0\.4 of a GPU each do not fit on 2"):
        place_locally(settings_with(**{"gpus-per-worker": 0.4, "workers": 5}), 2)


def test_more_workers_than_the_data_can_use_are_not_taken(tiny, tmp_path):
    events = []
    record = train_in_turn(tiny, tmp_path, events.append, workers=40, frames_per_round=None)
    taken = max(each["workers"] for each in metrics(tmp_path))
    assert taken < 10 and f"too little for 40 workers with these settings, so it takes {taken}" in notices(
        events
    )
    assert int(record["chosen"]["workers"]) == taken


@pytest.fixture
def worthwhile(monkeypatch):
    """The tiny corpus counts as work for several."""
    monkeypatch.setattr(defaults, "_LEAST_WORKER_SECONDS", {"cpu": 1e-6})


@pytest.mark.parametrize(("before", "after"), [(2, 1), (1, 8)])
def test_a_run_that_resumes_on_another_machine_keeps_its_choice(
    tiny, tmp_path, machine, worthwhile, before, after
):
    machine(before)
    whole = train_in_turn(tiny, tmp_path / "whole", threads=None)
    out = interrupt(tiny, tmp_path / "resumed", 5, threads=None)
    machine(after)
    resumed = train_in_turn(tiny, out, threads=None)
    assert resumed["chosen"] == whole["chosen"] and int(whole["chosen"]["workers"]) == before
    assert model_digest(out) == model_digest(tmp_path / "whole")


def test_precision_is_auto_unless_the_run_began_with_another(tiny, tmp_path):
    assert settings_with().precision == "auto"
    out = interrupt(tiny, tmp_path, 5, precision="fp32")
    train_in_turn(tiny, out)
    assert json.loads((out / "run.json").read_text())["settings"]["precision"] == "fp32"


@pytest.fixture
def waiting_for_helpers(monkeypatch):
    """The tiny run would be over before a helper had started. Gives the helpers' pids."""
    pids = []

    class Waiting(processes.Helper):
        def submit(self, function, *arguments):
            if not pids:
                pids.append(super().submit(os.getpid).result())
            wait([future := super().submit(function, *arguments)])
            return future

    monkeypatch.setattr(processes, "Helper", Waiting)
    return pids


@pytest.mark.parametrize("dies", [False, True])
def test_a_helper_process_changes_nothing_even_if_it_dies(
    tiny, tmp_path, machine, worthwhile, waiting_for_helpers, dies
):
    def listen(event):
        if dies and isinstance(event, RoundDone) and event.record["round"] == 3:
            psutil.Process(waiting_for_helpers[0]).kill()

    machine(2)
    train_in_turn(tiny, tmp_path / "alone", workers=2)
    train(tiny, tmp_path / "helped", listen)
    assert model_digest(tmp_path / "helped") == model_digest(tmp_path / "alone")
    assert faults(tmp_path / "helped") == ["job-lost"] * dies
    (helper,) = waiting_for_helpers
    wait_until(lambda: not psutil.pid_exists(helper))
