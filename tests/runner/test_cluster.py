"""Real Ray processes on loopback: a head with the jobs API, extra nodes, and faults done to them."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import kaldialign
import numpy as np
import psutil
import pytest

from descant import Store
from experiments import demo_speech
from runner.cluster.placement import place_locally, place_on_cluster
from runner.settings import Settings
from storage.corpus.reading import read_corpus
from storage.errors import InputError
from tests.audio import some_of, voice, write_folder
from tests.cluster import Cluster, free_port, workers_of
from tests.training import (
    assert_data_used_once,
    end_tree,
    faults,
    flags,
    merged,
    metrics,
    model_digest,
    running_descant,
    train_in_turn,
    wait_until,
)

ROOT = Path(__file__).parents[2]
LONG = {"epochs": 15, "frames_per_round": 1500}  # some seconds of training, for a fault to land in


@pytest.fixture(scope="module")
def cluster():
    """A head with two CPUs. Its folder is short, because it holds Unix sockets."""
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:
        cluster = Cluster(Path(home))
        options = (
            f"--port={cluster.port}",
            f"--dashboard-port={cluster.api.rpartition(':')[2]}",
            f"--temp-dir={home}",
        )
        with cluster.node(
            "--head", "--num-cpus=2", *options, f"--ray-client-server-port={free_port()}"
        ) as head:
            cluster.head = head
            yield cluster


@pytest.fixture(scope="module")
def unbroken(tiny, tmp_path_factory):
    """The digest of a long run's model, with two workers."""
    train_in_turn(tiny, out := tmp_path_factory.mktemp("unbroken"), workers=2, **LONG)
    return model_digest(out)


def run_script(script, env):
    return subprocess.run(
        [sys.executable, "-c", script],
        env={**os.environ, **env},
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=600,
    )


def wait_for_rounds(out, more=2):
    target = len(metrics(out)) + more
    wait_until(lambda: len(metrics(out)) >= target)


def test_a_killed_or_hung_actor_costs_only_its_job(cluster, tiny, unbroken, tmp_path):
    """The driver's own listener does the harm, between rounds, so the run cannot outpace it."""
    script = f"""
from runner.events import RoundDone
from tests.cluster import workers_of
from tests.training import train
workers = []
def harm(event):
    if isinstance(event, RoundDone) and event.record["round"] == 2:
        workers.extend(workers_of({cluster.head.pid}))
        workers[0].kill()
    if isinstance(event, RoundDone) and event.record["round"] == 4:
        workers[1].suspend()
train({tiny!r}, {str(tmp_path)!r}, harm, address={cluster.address!r}, workers=2, job_timeout=8, **{LONG!r})
"""
    done = run_script(script, cluster.env)
    assert done.returncode == 0, done.stderr
    texts = [fault["text"] for record in metrics(tmp_path) for fault in record["faults"]]
    assert sum("worker died" in text for text in texts) == 1
    assert any("no answer in 8 s" in text for text in texts)
    assert model_digest(tmp_path) == unbroken
    assert_data_used_once(tmp_path)


def test_a_range_of_workers_follows_the_nodes(cluster, tiny, tmp_path):
    """Five workers also make the sum a tree."""
    settings = flags(tiny, out=tmp_path, workers="2-5", epochs=10_000, frames_per_round=1500)
    with cluster.train(*settings):
        wait_for_rounds(tmp_path)
        assert metrics(tmp_path)[-1]["workers"] == 2
        with cluster.extra_node("--num-cpus=3") as node:
            wait_until(lambda: metrics(tmp_path)[-1]["workers"] == 5)
            wait_for_rounds(tmp_path)
            end_tree(node.pid)
        wait_until(lambda: metrics(tmp_path)[-1]["workers"] == 2)
    records = metrics(tmp_path)
    assert "job-lost" in faults(tmp_path) and "diverged" not in faults(tmp_path)
    assert [r["minibatches"][0] for r in records[1:]] == [r["minibatches"][1] for r in records[:-1]]
    assert records[-1]["train_objective"] > -2


def test_asking_for_more_than_there_is_says_so(cluster, tiny, tmp_path, descant):
    arguments = flags(tiny, out=tmp_path, workers=50, address=cluster.address)
    assert (
        "asks for 50, and the cluster has room for"
        in descant("train", *arguments, env=cluster.env, status=2).stderr
    )


def test_sigterm_is_reported_even_inside_one_of_rays_waits(cluster, tiny, tmp_path):
    arguments = *flags(tiny, out=tmp_path, workers=2, epochs=10_000), "--address", cluster.address
    with running_descant("train", *arguments, env=cluster.env, stderr=subprocess.PIPE, text=True) as driver:
        wait_for_rounds(tmp_path)
        for worker in workers_of(cluster.head.pid):
            worker.suspend()  # so that the driver is sure to be waiting
        wait_until(lambda: psutil.Process(driver.pid).status() == psutil.STATUS_SLEEPING)
        driver.terminate()
        said = driver.communicate(timeout=60)[1]
    assert said.endswith("descant: stopped by SIGTERM\n") and said.count("SIGTERM") == 1
    assert driver.returncode == 128 + signal.SIGTERM


def test_each_actor_gets_its_own_gpu(cluster, tmp_path):
    """The node only declares its GPUs, so the actors report what they are given and start no replica."""
    script = f"""
import os, ray
from runner import settings
from runner.cluster import connection, placement
from runner.workers import actors
class Probe:
    def describe(self): return "probe", []
    def devices(self, weights): return os.environ["CUDA_VISIBLE_DEVICES"]
with connection.connect({cluster.address!r}):
    for share in (None, 0.5):
        values = dict(network="n", train="t", train_targets="a", out="o", gpus_per_worker=share)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        place = placement.place_on_cluster(settings.Settings.parse(values), nodes, ray.cluster_resources())
        pool = actors.ActorPool(Probe, place, print, None, 100)
        print(place.device, "".join(sorted(pool.map(Probe.devices, None, [()] * place.most))))
        pool.close()
"""
    with cluster.extra_node("--num-cpus=1", "--num-gpus=4"):
        done = subprocess.run(
            [sys.executable, "-c", script], env={**os.environ, **cluster.env}, capture_output=True, text=True
        )
    assert re.findall("^cuda .*", done.stdout, re.MULTILINE) == ["cuda 0123", "cuda 00112233"], done.stderr


def test_a_stopped_job_resumes_and_its_tracking_outlives_it(cluster, tiny, unbroken, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/run.yaml").write_text(json.dumps(merged(tiny, workers=2, tracking=True, **LONG)))
    out = tmp_path / "out"
    job = "--working-dir", tmp_path / "work", "--", "descant", "train", "run.yaml", "--out"
    cluster.ray("submit", "--no-wait", "--submission-id=first", *job, out)
    wait_for_rounds(out, 4)
    held = workers_of(cluster.head.pid)
    for worker in held:  # or the run would end while Ray's command starts
        worker.suspend()
    cluster.ray("stop", "first")
    for worker in held:
        with suppress(psutil.NoSuchProcess):
            worker.resume()
    assert not (out / "final.raw").exists()
    assert "resuming at round" in cluster.ray("submit", *job, out).stdout
    assert model_digest(out) == unbroken
    assert_data_used_once(out)
    assert list((out / "mlflow-artifacts").glob("*/artifacts/model/MLmodel"))

    refused = cluster.ray("submit", *job, "relative/out", check=False)
    assert refused.returncode and "temporary folder" in refused.stdout
    assert cluster.ray("list", check=False, env={"RAY_AUTH_TOKEN": "wrong"}).returncode


def test_a_job_adapts_a_vosk_model_with_two_workers_and_transcribes(cluster, corpora, tmp_path):
    digits, out = (
        some_of(corpora / "fsdd/audio/adapt", tmp_path / "digits", slice(0, 160, 5)),
        tmp_path / "out",
    )
    flags = "--out", out, "--workers", 2, "--epochs", 1, "--no-tracking"
    assert (
        "held-out WER"
        in cluster.ray("submit", "--", "descant", "adapt", corpora / "an4/vosk", digits, *flags).stdout
    )
    assert metrics(out)[-1]["workers"] == 2
    printed = cluster.ray("submit", "--", "descant", "transcribe", out / "vosk", digits).stdout
    assert float(re.search(r"WER ([0-9.]+)%", printed)[1]) < 30


def test_a_job_labels_on_actors(cluster, corpora, tmp_path):
    flags = "--teacher", corpora / "an4/vosk", "--out", tmp_path
    printed = cluster.ray("submit", "--", "descant", "label", corpora / "an4/audio/dev", *flags).stdout
    assert "model-labelled: " in printed
    heard = [word for part in read_corpus(tmp_path / "manifest.tsv") for word in part.words]
    said = [word for whole in read_corpus(corpora / "an4/audio/dev").by_recording() for word in whole.words]
    assert kaldialign.edit_distance(said, heard)["total"] < 0.2 * len(said)


def test_a_job_builds_from_segments_of_a_long_recording_with_noise(cluster, tmp_path):
    rng, text, segments, parts = np.random.default_rng(3), "", "", []
    for number in range(70):
        words, began = rng.choice(demo_speech.WORDS, 3).tolist(), sum(map(len, parts)) / demo_speech.RATE
        parts.append(demo_speech.say(words, rng))
        text += f"u{number} {' '.join(words)}\n"
        segments += f"u{number} long {began:.3f} {began + len(parts[-1]) / demo_speech.RATE:.3f}\n"
    write_folder(tmp_path / "data", {"long": np.concatenate(parts)}, text=text, segments=segments)
    write_folder(tmp_path / "noise", {"buzz": voice(0.7, 22050)}, 22050)
    flags = "--noise", tmp_path / "noise", "--out", tmp_path / "out", "--workers", 2, "--epochs", 1
    printed = cluster.ray(
        "submit", "--", "descant", "build", tmp_path / "data", *flags, "--no-tracking"
    ).stdout
    assert float(re.search(r"held-out WER: ([0-9.]+)%", printed)[1]) < 15
    assert metrics(tmp_path / "out")[-1]["workers"] == 2


def test_descant_can_be_shipped_with_the_job(cluster, tiny, tmp_path):
    for package in ("components", "descant", "experiments", "runner", "storage"):
        shutil.copytree(
            ROOT / package, tmp_path / "work" / package, ignore=shutil.ignore_patterns("__pycache__")
        )
    with (tmp_path / "work/runner/features/compress.py").open(
        "a"
    ) as source:  # shows which copy the tasks run
        source.write(f"\nimport os\nopen({str(tmp_path / 'pids')!r}, 'a').write(f'{{os.getpid()}} ')\n")
    command = "python", "-m", "descant", "compress", tiny["train"], tmp_path / "store"
    cluster.ray("submit", "--working-dir", tmp_path / "work", "--", *command)
    assert len(Store(tmp_path / "store")) == 36
    assert len(set((tmp_path / "pids").read_text().split())) > 1


def test_a_worker_that_cannot_see_the_data_is_named(cluster, tiny, tmp_path):
    script = f"""
import shutil
from runner.events import StageStarted
from tests.training import model_digest, train
def hide(event):
    if isinstance(event, StageStarted) and event.text.startswith("starting"):
        shutil.rmtree({str(tmp_path / "data/train/features")!r})
train({tiny!r}, {str(tmp_path)!r}, hide, address={cluster.address!r})
"""
    done = run_script(script, cluster.env)
    assert f"the worker on {socket.gethostname()} cannot start" in done.stderr and "is missing" in done.stderr


def test_embedded_ray_stays_on_loopback_and_takes_more_workers_than_cores(tiny, tmp_path):
    """Every HTTP request, to whatever host, would arrive at the proxy that this test holds."""
    with ExitStack() as stack:
        proxy = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = {
            "http_proxy": address,
            "https_proxy": address,
            "no_proxy": "127.0.0.1,localhost",
            "NO_PROXY": "",
        }
        # Ray can put neither its sockets in so long a folder, nor its token in this home.
        (scratch := tmp_path / ("long" * 20)).mkdir()
        env |= {"TMPDIR": str(scratch), "HOME": "/proc/absent"}
        arguments = flags(tiny, out=tmp_path, workers=5, **LONG)
        driver = stack.enter_context(running_descant("train", *arguments, env=env))
        wait_for_rounds(tmp_path)
        family = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
        sockets = [each for process in family if process.is_running() for each in process.net_connections()]
        assert {end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end} == {
            "127.0.0.1"
        }
        assert not any("dashboard.py" in " ".join(process.cmdline()) for process in family)
        assert driver.wait(200) == 0
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    wait_until(lambda: not any(process.is_running() and process.status() != "zombie" for process in family))
    assert metrics(tmp_path)[-1]["workers"] == 5 and metrics(tmp_path)[-1]["train_objective"] > -2
    assert_data_used_once(tmp_path)


def test_embedded_ray_runs_twice_in_a_notebook_and_leaves_its_settings_as_they_were(tmp_path):
    """Ray is already imported, an event loop runs, and standard output is not a file."""
    script = f"""
import asyncio, contextlib, io, os, ray
from concurrent.futures import ThreadPoolExecutor
from runner.cluster.connection import connect
def visit(folder):
    os.makedirs(folder)
    os.chdir(folder)
    with connect(None):
        assert ray.util.get_node_ip_address() == "127.0.0.1"
        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER
        assert ray.get(ray.remote(lambda: os.getcwd()).remote()) == folder
    assert ray._private.ray_constants.ENABLE_RAY_CLUSTER
    assert "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER" not in os.environ
async def cell():
    visit({str(tmp_path / "first")!r})
    ThreadPoolExecutor(1).submit(visit, {str(tmp_path / "second")!r}).result()
with contextlib.redirect_stdout(io.StringIO()):
    asyncio.run(cell())
"""
    done = run_script(script, {"HOME": str(tmp_path), "PYTHONPATH": str(ROOT)})
    assert done.returncode == 0, done.stderr


def settings_with(**values):
    return Settings.parse({"network": "n", "train": "t", "train-targets": "a", "out": "o", **values})


def test_placement():
    nodes = [{"CPU": 8}, {"CPU": 4, "GPU": 2}, {"CPU": 4, "GPU": 1}]
    free = {"CPU": 16, "GPU": 2}
    assert place_on_cluster(settings_with(), nodes, free).most == 2  # another job holds the third
    assert place_on_cluster(settings_with(), nodes, {"CPU": 16, "GPU": 3}).most == 3
    ranged = place_on_cluster(settings_with(workers="1-8"), nodes, free)
    assert (ranged.device, ranged.least, ranged.expected, ranged.most) == ("cuda", 1, 2, 8)
    assert place_on_cluster(settings_with(device="cpu", workers=4, threads=4), nodes, free).cpus == 4
    assert place_locally(settings_with(workers=3), gpus=1).gpus == 0.3333
    with pytest.raises(InputError, match="the cluster has none"):
        place_on_cluster(settings_with(device="cuda"), nodes[:1], free)
    cold = place_on_cluster(settings_with(device="cuda", workers="4-16"), [{}], {}, can_grow=lambda: True)
    assert (cold.device, cold.expected, cold.most, cold.gpus) == ("cuda", 4, 16, 1)
    with pytest.raises(InputError, match="needs a GPU"):
        place_locally(settings_with(device="cuda"), gpus=0)
