"""The map over tasks, and the jobs on it, with each way of running them. They share one Ray."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import psutil
import pytest

from descant import check
from experiments.demo_speech import write_recordings
from runner.cluster import processes
from runner.cluster.actor_tasks import RayActors
from runner.cluster.connection import connect
from runner.cluster.digests import digest_of, digest_of_list
from runner.cluster.placement import Placement
from runner.cluster.tasks import (
    IsolatedProcesses,
    Processes,
    RayTasks,
    StreamingProcesses,
    Threads,
    map_tasks,
    never_finished,
)
from runner.events import RunError
from runner.features.compress import compress
from runner.targets import chain_shards
from storage.errors import InputError, require
from tests.runner import test_chain, test_compress
from tests.runner.test_lattices import stored  # noqa: F401
from tests.training import end_tree, running, wait_until


@pytest.fixture(scope="module")
def ray_tasks():
    with mock.patch.dict(os.environ), connect(None, cpus=2):
        yield RayTasks("auto")


@pytest.fixture(params=["threads", "processes", "ray"])
def runner(request):
    local = {"threads": Threads(3), "processes": Processes(2)}
    return local.get(request.param) or request.getfixturevalue("ray_tasks")


def test_results_keep_their_order_and_finished_tasks_do_not_run(runner, tmp_path):
    def work(number):
        time.sleep(0.2 * (number == 1))
        (tmp_path / str(number)).touch()
        return number * number

    with map_tasks(runner, work, range(12), {4: "earlier", 7: 0}.get, lambda task, made: -made) as results:
        assert list(results) == [(n, {4: "earlier", 7: 0}.get(n, -n * n)) for n in range(12)]
    assert {int(path.name) for path in tmp_path.iterdir()} == set(range(12)) - {4, 7}


def test_a_process_unpacks_the_work_once_for_all_its_tasks(runner):
    class Work:
        def __init__(self):
            self.made = os.urandom(8)

        def __reduce__(self):
            return type(self), ()

        def __call__(self, number):
            time.sleep(0.1)
            return os.getpid(), self.made

    with map_tasks(runner, Work(), range(30), {}.get) as results:
        copies = {result for _, result in results}
    assert len(copies) == len(dict(copies))


def test_only_a_window_of_tasks_is_taken(runner):
    tasks = iter(range(1000))
    with map_tasks(runner, abs, tasks, {}.get) as results:
        assert next(results) == (0, 0)
    assert next(tasks) < 10


def test_bad_input_keeps_its_message_runs_once_and_leaves_no_task_behind(runner, tmp_path):
    def work(number):
        with (tmp_path / str(number)).open("a") as log:
            log.write("began ")
        require(number != 1, "key u1 is bad")
        time.sleep(0.5 * (number > 1))
        with (tmp_path / str(number)).open("a") as log:
            log.write("ended")

    with (
        pytest.raises(InputError, match=r"^key u1 is bad$"),
        map_tasks(runner, work, range(50), {}.get) as results,
    ):
        list(results)
    left = test_chain.files(tmp_path)
    time.sleep(0.8)  # a chance for a task that was left behind to show itself
    assert test_chain.files(tmp_path) == left and left[Path("1")] == b"began "


def test_a_ray_task_that_keeps_failing_is_explained(ray_tasks):
    with (
        pytest.raises(InputError, match=r"a task failed 6 times: .* by zero"),
        map_tasks(ray_tasks, lambda number: 1 // number, [0], {}.get) as results,
    ):
        list(results)


def test_only_ray_tasks_that_have_not_ended_are_cancelled(ray_tasks):
    import ray

    def work(number):
        for _ in range(6000 * number):  # until it is cancelled
            time.sleep(0.1)
        raise OSError("no disk")

    with (
        mock.patch.object(ray, "cancel", wraps=ray.cancel) as cancel,
        pytest.raises(InputError, match="no disk"),
        map_tasks(ray_tasks, work, [0, 1], {}.get) as results,
    ):
        list(results)
    assert cancel.call_count == 1


def in_a_helper(folder, action):
    """Work that this process cannot finish before a helper has run some."""
    own = os.getpid()

    def work(number):
        if os.getpid() == own:
            wait_until((folder / "helped").exists)
        else:
            (folder / "helped").touch()
            action()
        return os.getpid()

    return work


@pytest.mark.parametrize("runner", [Processes(2), IsolatedProcesses(1)])
def test_a_process_that_dies_is_explained(runner, tmp_path):
    work = in_a_helper(tmp_path, lambda: os.kill(os.getpid(), 9))
    with pytest.raises(RunError, match="process died"), map_tasks(runner, work, range(9), {}.get) as results:
        list(results)


def test_a_lone_task_makes_no_process_pool(monkeypatch):
    monkeypatch.delattr("loky.ProcessPoolExecutor")
    with map_tasks(Processes(2), lambda _: os.getpid(), [0], {}.get) as results:
        assert list(results) == [(0, os.getpid())]


def test_stages_share_their_helper_unless_it_is_left_at_work(tmp_path):
    def helpers(name):
        (folder := tmp_path / name).mkdir()
        with map_tasks(Processes(2), in_a_helper(folder, lambda: None), range(9), {}.get) as results:
            return {pid for _, pid in results} - {os.getpid()}

    with processes.keeping_processes():
        (first,) = helpers("a") | helpers("b")
        processes.dismiss_helpers(but=0)
        (second,) = helpers("c")
        assert not psutil.pid_exists(first)
        with Processes(2).open(in_a_helper(tmp_path, lambda: time.sleep(99))) as launcher:
            launcher.start(0), launcher.start(1)
            wait_until((tmp_path / "helped").exists)
        assert not psutil.pid_exists(second)
        (third,) = helpers("d")
    assert not psutil.pid_exists(third)


def test_a_helper_that_has_grown_is_not_replaced():
    def grow():
        os.ballast = b"x" * 400_000_000
        time.sleep(1.1)

    with processes.borrow_helpers(1) as (helper,):
        before = helper.submit(os.getpid).result()
        helper.submit(grow).result()
        assert helper.submit(os.getpid).result() == before


@pytest.mark.parametrize("kind", ["processes", "ray"])
def test_a_streaming_task_gives_each_item_before_it_makes_the_next(request, tmp_path, kind):
    def work(number):
        yield number, "first"
        wait_until((tmp_path / str(number)).exists)
        yield number, "second"
        require(number != 2, "key u2 is bad")

    if kind == "ray":
        runner = replace(request.getfixturevalue("ray_tasks"), streams=True)
    else:
        runner = StreamingProcesses(2)
    seen = []
    with (
        pytest.raises(InputError, match=r"^key u2 is bad$"),
        map_tasks(runner, work, range(3), {}.get) as results,
    ):
        for number, items in results:
            for item in items:
                seen.append(item)
                (tmp_path / str(number)).touch()
    assert seen[:5] == [(0, "first"), (0, "second"), (1, "first"), (1, "second"), (2, "first")]


@pytest.mark.parametrize("items", [[], ["é"], [("a", (0.0, 1.5), ["b"]), None]])
def test_a_list_has_the_same_digest_item_by_item(items):
    assert digest_of_list(iter(items)) == digest_of(items)


def test_compression_retries_on_ray_and_gives_the_same_store(ray_tasks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("storage.ingest.batches.SHARD_VALUES", 250)
    test_compress.write("ark,scp:in.ark,in.scp", test_compress.FEATURES.items())
    # The first time that it runs, this command kills the worker that started it.
    command = "if mkdir crashed; then kill -9 $PPID; fi; tail -c +5 in.ark |"
    lines = Path("in.scp").read_text().splitlines()
    Path("crash.scp").write_text("\n".join([f"u00 {command}", *lines[1:]]))
    compress("crash.scp", "cluster", address=ray_tasks.address, allow_commands=True)
    test_compress.write("ark:nan.ark", [test_compress.BAD["NaN"][0]])
    with pytest.raises(InputError, match=r"^nan\.ark: key bad: NaN"):
        compress("nan.ark", "failed", address=ray_tasks.address)
    assert Path("crashed").exists()
    compress("crash.scp", "threads", allow_commands=True, local=True)
    assert test_chain.files(Path("cluster")) == test_chain.files(Path("threads"))
    assert test_compress.blobs("cluster") == test_compress.BLOBS


def test_check_finds_the_same_on_ray(ray_tasks, tmp_path):
    write_recordings(tmp_path, 3, seed=0)
    (tmp_path / "broken.wav").write_bytes(b"no audio")
    on_ray = check(tmp_path, address=ray_tasks.address)
    assert on_ray == check(tmp_path) and on_ray.sample_rates == {16000: 3}


def test_every_runner_writes_the_same_chain_store(ray_tasks, tmp_path, monkeypatch):
    monkeypatch.setattr(chain_shards, "CHUNKS_PER_SHARD", 5)
    corpus, written = test_chain.make_corpus(tmp_path), []
    for number, runner in enumerate([Processes(1), Processes(2), ray_tasks]):
        test_chain.prepare(corpus, tmp_path / str(number), runner=runner)
        written.append(test_chain.files(tmp_path / str(number)))
    assert written[0] == written[1] == written[2]


def test_ray_makes_the_same_numerators_from_lattices(ray_tasks, stored):  # noqa: F811
    assert stored("on-ray", ray_tasks) == stored("here", Processes(1))


def test_no_process_outlives_a_parent_that_is_killed():
    script = """
import time
from runner.cluster.tasks import IsolatedProcesses, map_tasks
with map_tasks(IsolatedProcesses(2), time.sleep, [0, 0, 100, 100], lambda task: None) as results:
    for _ in results:
        print(flush=True)
"""
    with running(sys.executable, "-c", script, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        parent.stdout.readline(), parent.stdout.readline()
        family = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    try:
        assert len(family) >= 2
        wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in family))
    finally:
        for each in family:
            end_tree(each.pid)


def test_helpers_leave_ctrl_c_to_their_parent(capfd):
    executor = processes.new_executor(1)
    try:
        started = processes.submit(executor, os.getpid)
        (pid,) = executor._processes  # noqa: SLF001 (nothing public names a process that is starting)
        os.kill(pid, signal.SIGINT)  # while Python starts
        assert started.result() == pid
        assert not processes.submit(executor, signal.raise_signal, signal.SIGINT).exception()
        os.kill(pid, signal.SIGINT)  # while it waits for work
        assert processes.submit(executor, os.getpid).result() == pid
    finally:
        executor.shutdown(kill_workers=True)
    assert not capfd.readouterr().err


def actors(cpus=1, wait_seconds=60):
    return RayActors("auto", Placement("cpu", 2, 2, 2, threads=1, cpus=cpus, gpus=0), wait_seconds)


def test_actors_last_and_a_lost_one_costs_no_task(ray_tasks, tmp_path):
    def work(number):
        if number == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        require(number < 20, "the task is bad")
        return number, os.getpid()

    with map_tasks(actors(), work, range(20), never_finished) as results:
        numbers, pids = zip(*(result for _, result in results), strict=True)
    assert numbers == tuple(range(20)) and (tmp_path / "died").exists() and len(set(pids)) <= 3
    with (
        pytest.raises(InputError, match="the task is bad"),
        map_tasks(actors(), work, [20], never_finished) as results,
    ):
        list(results)


def test_actors_that_find_no_room_are_not_waited_for_for_ever(ray_tasks):
    with (
        pytest.raises(RunError, match="no room for a worker"),
        map_tasks(actors(cpus=64, wait_seconds=1), str, [1], never_finished) as results,
    ):
        list(results)
