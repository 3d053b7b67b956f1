"""A tiny synthetic corpus, and ways to train on it, for the runner's and the commands' tests."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import psutil
import pytest

from experiments.demo import DIM, PHONES, STATES, write_data_folder
from runner.events import Notice, RoundDone, Started
from runner.runs.checkpoint import checkpoint_gap
from runner.runs.run_folder import read_metrics
from runner.settings import Settings
from runner.training import run
from runner.workers.opening import open_pool
from runner.workers.pool import LocalPool
from runner.workers.replica import Replica
from storage.ingest.utterances import read_utterances
from storage.io.locations import open_folder
from storage.kaldi.cmvn import statistics_of
from storage.kaldi.tables import TableWriter

PDFS = PHONES * STATES
NETWORK = f"""
input dim={DIM} name=input
relu-batchnorm-layer name=tdnn1 input=Append(-1,0,1) dim=32 l2-regularize=0.01
tdnnf-layer name=tdnnf2 dim=32 bottleneck-dim=8 time-stride=1 dropout-proportion=0.1
output-layer name=output dim={PDFS}
"""


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Settings for a run of about twenty rounds, all but `out`."""
    folder = tmp_path_factory.mktemp("tiny")
    write_data_folder(folder / "train", "train", speakers=3, utterances=12, seed=1)
    write_data_folder(folder / "dev", "dev", speakers=2, utterances=3, seed=2)
    (folder / "network.xconfig").write_text(NETWORK)
    paths = {
        "network": "network.xconfig",
        "train": "train",
        "train-targets": "train/pdf.ark",
        "valid": "dev",
        "valid-targets": "dev/pdf.ark",
    }
    sizes = {
        "epochs": 2,
        "chunk-width": 16,
        "minibatch-size": 8,
        "frames-per-round": 400,
        "initial-lr": 0.006,
    }
    machine = {"threads": 1, "device": "cpu", "tracking": False}
    return {**{name: str(folder / path) for name, path in paths.items()}, **sizes, **machine}


def merged(settings, **changes):
    return {
        name: value
        for name, value in {**settings, **{k.replace("_", "-"): v for k, v in changes.items()}}.items()
        if value is not None
    }


def flags(settings, **changes):
    words = []
    for name, value in merged(settings, **changes).items():
        words += (
            [f"--{'' if value else 'no-'}{name}"] if isinstance(value, bool) else [f"--{name}", str(value)]
        )
    return words


def train(settings, out, listener=lambda event: None, pool_opener=open_pool, pace=checkpoint_gap, **changes):
    return run.train(Settings.parse(merged(settings, out=str(out), **changes)), listener, pool_opener, pace)


def every_round(saving_seconds):
    """A pace of checkpoints."""
    return 0


def train_in_turn(settings, out, listener=lambda event: None, replica=Replica, **changes):
    """Any number of workers, run one after another in this process."""

    def local_pool(spec, placement, settings, listener):
        return nullcontext(LocalPool(replica(spec), listener))

    return train(settings, out, listener, local_pool, **changes)


def model_digest(out):
    """To compare in place of the bytes, which pytest would take minutes to diff."""
    return hashlib.sha256(open_folder(out).read("final.raw")).hexdigest()


def metrics(out):
    return read_metrics(open_folder(out))


def faults(out):
    return [fault["kind"] for record in metrics(out) for fault in record["faults"]]


def assert_data_used_once(out):
    records = metrics(out)
    assert [record["round"] for record in records] == list(range(len(records)))
    edges = [record["minibatches"] for record in records]
    assert [start for start, _ in edges] == [0, *(stop for _, stop in edges[:-1])]
    assert edges[-1][1] == json.loads(open_folder(out).read("run.json"))["facts"]["minibatches"]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def end_tree(pid):
    """Kill a process that a test started, with its descendants."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)


@contextmanager
def running(*command, **options):
    process = subprocess.Popen([str(word) for word in command], **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            end_tree(process.pid)
        process.wait()


def running_descant(*arguments, env=None, **options):
    return running(sys.executable, "-m", "descant", *arguments, env={**os.environ, **(env or {})}, **options)


class Interruption(BaseException):
    pass


def interrupt_at(round_number):
    def listen(event):
        if isinstance(event, RoundDone) and event.record["round"] == round_number:
            raise Interruption

    return listen


def interrupt(settings, out, round_number=9, **changes):
    """Leaves an unfinished run, with a checkpoint before that round."""
    with pytest.raises(Interruption):
        train_in_turn(settings, out, interrupt_at(round_number), pace=every_round, **changes)
    return out


def notices(events):
    return "\n".join(event.text for event in events if isinstance(event, Notice))


def first_rounds(events):
    return [event.first_round for event in events if isinstance(event, Started)]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edited_data(source, target, edit, statistics_from=None):
    """A float data folder, each of whose matrices has been through `edit(number, matrix)`."""
    target.mkdir()
    speakers = dict(line.split() for line in Path(source, "utt2spk").read_text().splitlines())
    shutil.copy(Path(source, "utt2spk"), target)
    sums = defaultdict(float)
    with TableWriter(f"ark,scp:{target}/feats.ark,{target}/feats.scp") as features:
        for number, utterance in enumerate(read_utterances(source, None)):
            edit(number, utterance.features)
            features.write(utterance.key, utterance.features)
            sums[speakers[utterance.key]] += statistics_of(utterance.features)
    with TableWriter(f"ark,scp:{target}/cmvn.ark,{target}/cmvn.scp") as cmvn:
        for speaker, statistics in sums.items():
            cmvn.write(speaker, statistics)
    if statistics_from:
        shutil.copy(Path(statistics_from, "cmvn.scp"), target)
    return str(target)
