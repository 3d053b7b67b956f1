"""The product's CUDA path through the real CuPy. test_idle_driver.py runs this in a process of its own."""

import numpy as np
import pytest

from benchmarks.gpu_trial import chain_training
from benchmarks.gpu_trial.carried_set import synthetic
from components.backends.devices import open_device
from components.checks import tiers
from components.checks.step import mixed_network, random_minibatch, tdnnf
from components.training.rehearsal import Rehearsal, Rehearser
from components.training.trainer import StepSettings
from runner.inference.windows import WindowedInference
from runner.pipeline.presets import PRESETS
from runner.workers.replica import Job, Replica
from storage.ingest.utterances import UtteranceFeatures
from tests.components import support
from tests.components.examples import ARCHITECTURES, EXAMPLES, architecture, network_around
from tests.cuda.harness import idle_driver
from tests.cuda.harness.memory_advice import train_as_advised

DRIVER = idle_driver.install()


@pytest.fixture(autouse=True)
def no_call_is_refused():
    yield
    faults, DRIVER.faults = DRIVER.faults, []
    assert not faults


@pytest.fixture(scope="module")
def tuned():
    from components.backends.cuda import CudaBackend

    device = open_device()

    def make(precision="bf16"):
        ops = CudaBackend(device, precision)
        ops.must_capture = True
        return ops

    return make


def test_the_device_describes_itself():
    assert open_device().describe()["device"].startswith("idle, sm_90")


def test_a_wait_during_a_capture_is_refused(tuned):
    ops = tuned()
    array = ops.zeros((4,))
    with pytest.raises(RuntimeError, match="capturing"):
        ops.device.capture([lambda: ops.to_host(array)])


def test_a_launch_that_cuda_would_refuse_is_a_fault(tuned):
    ops = tuned()
    ops._launch("update.cu", "orthonormal_step", 1, ops.zeros((1, 1)), 1, 1.0, threads=2048)  # noqa: SLF001
    assert "refuses this block" in DRIVER.faults.pop()


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_a_replica_trains_chain_in_graphs_and_waits_only_at_the_end_of_a_job(tuned, monkeypatch, precision):
    monkeypatch.setattr(tiers, "choose_tier", lambda device, chosen, network: tuned(chosen))
    spec = chain_training.replica_spec(synthetic(40), PRESETS["large"].xconfig(), "cuda", precision, 4)
    replica = Replica(spec)

    def job(steps):
        DRIVER.counts.clear()
        replica.train(spec.network.weights, Job(0, 0, range(steps), StepSettings(0.001)), None)
        return DRIVER.counts.copy()

    job(20)
    short, long = job(16), job(32)
    assert long["graphs"] - short["graphs"] >= 16 and long["waits"] == short["waits"]


def test_rehearsal_never_waits(tuned):
    network = tdnnf(24, 8, 1, 19)
    rehearser = Rehearser(Rehearsal(0.5, None), support.train(network, [], tuned()))
    for _ in range(4):
        DRIVER.counts.clear()
        rehearser.step(random_minibatch(network, 4, 9), StepSettings(0.001), np.random.default_rng(0))
    assert DRIVER.counts["graphs"] and not DRIVER.counts["waits"]


@pytest.mark.parametrize("example", [*EXAMPLES, *ARCHITECTURES])
def test_array_code_suits_cupy(tuned, example):
    network = architecture(example) if example in ARCHITECTURES else network_around(example)
    DRIVER.counts.clear()
    support.train(network, [support.random_batch(network, np.random.default_rng(0))] * 3, tuned())
    assert DRIVER.counts["graphs"]


def test_inference(tuned):
    inference = WindowedInference(mixed_network(), tuned("fp32"))
    blocks = inference.blocks([UtteranceFeatures("a", np.ones((200, 12), np.float32), None, None)])
    assert np.concatenate([block.rows for block in blocks]).shape == (200, 20)


def test_running_out_of_memory_names_a_minibatch_that_fits(tuned):
    train_as_advised(tdnnf(512, 64, 2, 512), tuned, 256 << 20)


def test_the_arena_takes_little_more_than_the_widest_minibatch_needs(tuned):
    network = tdnnf(1536, 160, 4, 6024)

    def arena(*widths):
        batches = [random_minibatch(network, 64, frames) for frames in widths]
        return support.train(network, batches, tuned()).executor.arena

    widest = arena(160)
    assert widest.allocated_bytes < 1.15 * widest.used_bytes
    assert arena(100, 140, 160).allocated_bytes < 1.5 * widest.used_bytes
