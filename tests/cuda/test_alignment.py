"""Aligning transcripts with the network on the emulated GPU."""

from collections import Counter
from dataclasses import replace

import pytest

from components.checks import startup
from components.formats.files import network_from_text
from components.hmm.clustering import monophone_tree
from components.language.dictionary import Dictionary
from experiments.demo import DIM
from runner.building.inventory import take_inventory
from runner.cluster import placement
from runner.cluster.tasks import Threads
from runner.features.compress import compress
from runner.inference import alignments
from runner.sections import WorkerSettings
from storage.io.locations import open_folder
from storage.store.reader import Store
from tests.cuda.harness.emulator import HostDevice

pytestmark = pytest.mark.cuda_host

WORDS = ["ab", "ba", "abba"]
NETWORK = """
input dim={} name=input
relu-batchnorm-layer name=tdnn input=Append(-1,0,1) dim=16
output-layer name=output include-log-softmax=false param-stddev=0.3 dim={}
"""


def ignore(event):
    pass


@pytest.fixture
def inventory():
    return take_inventory(Dictionary.read(None, spells=True), Counter(WORDS * 20), [], ignore)


@pytest.fixture
def aligner(tiny, inventory, tmp_path):
    hmms = inventory.phones.hmms(monophone_tree(inventory.phones, inventory.stand_ins))
    network = network_from_text(NETWORK.format(DIM, hmms.tree.pdf_count))
    compress(tiny["valid"], tmp_path / "store")
    return alignments.Aligner(
        network, hmms, 3, None, Store(tmp_path / "store"), inventory.lexicon.silence, 4.0
    )


def test_the_gpu_finds_the_alignments_that_the_cpu_does(aligner, inventory, tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(startup, "open_device", lambda: opened.append(HostDevice(numpy=True)) or opened[-1])
    monkeypatch.setattr(alignments, "_backend", lambda device: startup.open_backend(device, "fp32"))
    transcripts = dict.fromkeys(aligner.store, WORDS)
    for device in "cpu", "cuda":
        own, folder = replace(aligner, device=device), open_folder(tmp_path / device)
        misfits = alignments.make_lattices(own, transcripts, inventory.lexicon, folder, Threads(1), ignore)
        assert len(misfits) == 6 and None not in misfits.values()
    assert opened and (tmp_path / "cuda/ali.1.gz").read_bytes() == (tmp_path / "cpu/ali.1.gz").read_bytes()


@pytest.mark.parametrize(
    ("device", "is_large", "chosen"),
    [("auto", True, "cuda"), ("auto", False, "cpu"), ("cuda", False, "cuda"), ("cpu", True, "cpu")],
)
def test_a_gpu_aligns_when_the_work_repays_its_start(aligner, monkeypatch, device, is_large, chosen):
    monkeypatch.setattr(placement, "gpu_count", lambda: 1)
    if is_large:
        monkeypatch.setattr(alignments, "_GPU_PARAMETERS", 1)
        monkeypatch.setattr(alignments, "_GPU_PARAMETER_FRAMES", 1)
    placed, _ = alignments.place_aligner(aligner, WorkerSettings.parse({"device": device}), ignore)
    assert placed.device == chosen
