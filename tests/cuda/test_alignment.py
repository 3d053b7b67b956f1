"""Aligning transcripts with the network on the emulated GPU."""

from collections import Counter

import pytest

from components.checks import startup
from components.formats.files import network_from_text
from components.hmm.clustering import monophone_tree
from components.language.dictionary import Dictionary
from components.language.inventory import choose_phones
from experiments.demo import DIM
from runner.cluster import placement
from runner.cluster.tasks import Threads
from runner.features.compress import compress
from runner.pipeline import align, network_tasks
from runner.pipeline.workspace import Workspace
from runner.sections import WorkerSettings
from storage.corpus.corpus import Corpus
from storage.corpus.utterance import Utterance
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
    return choose_phones(Dictionary(spells_by_letters=True), Counter(WORDS * 20), [])


@pytest.fixture
def aligner_on(tiny, inventory, tmp_path):
    hmms = inventory.phones.hmms(monophone_tree(inventory.phones, inventory.shared_with))
    network = network_from_text(NETWORK.format(DIM, hmms.tree.pdf_count))
    compress(tiny["valid"], tmp_path / "store")
    model = network_tasks.AlignmentModel(network, hmms, stride=3, cmvn=None)

    def make(device):
        machines = WorkerSettings.parse({"device": device})
        work = Workspace(open_folder(tmp_path / device), None, ignore)
        return align.Aligner(model, inventory.lexicon, Store(tmp_path / "store"), machines, work)

    return make


def test_the_gpu_finds_the_alignments_that_the_cpu_does(aligner_on, tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(startup, "open_device", lambda: opened.append(HostDevice(numpy=True)) or opened[-1])
    monkeypatch.setattr(network_tasks, "_backend", lambda device: startup.open_backend(device, "fp32"))
    # The emulator lives in this process, so the tasks must too.
    monkeypatch.setattr(align.Aligner, "_choose_device", lambda self: (self.machines.device, Threads(1)))
    for device in "cpu", "cuda":
        aligner = aligner_on(device)
        corpus = Corpus(Utterance(key, f"{key}.wav", " ".join(WORDS)) for key in aligner.store)
        misfits = aligner.make_lattices(corpus, 4.0)
        assert len(misfits) == 6 and None not in misfits.values()
    on_cpu, on_gpu = (tmp_path / device / align.LATTICES / "ali.1.gz" for device in ("cpu", "cuda"))
    assert opened and on_gpu.read_bytes() == on_cpu.read_bytes()


@pytest.mark.parametrize(
    ("device", "is_large", "chosen"),
    [("auto", True, "cuda"), ("auto", False, "cpu"), ("cuda", False, "cuda"), ("cpu", True, "cpu")],
)
def test_a_gpu_aligns_when_the_work_repays_its_start(aligner_on, monkeypatch, device, is_large, chosen):
    monkeypatch.setattr(placement, "gpu_count", lambda: 1)
    if is_large:
        monkeypatch.setattr(network_tasks, "_MIN_GPU_PARAMETERS", 1)
        monkeypatch.setattr(network_tasks, "_MIN_GPU_PARAMETER_FRAMES", 1)
    assert aligner_on(device)._choose_device()[0] == chosen  # noqa: SLF001
