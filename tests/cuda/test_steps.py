"""Whole training steps on the emulated GPU, against the reference."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.launches import count
from benchmarks.step import Work
from components.backends.arguments import Chunks
from components.backends.cuda import CudaBackend, aligned_product
from components.backends.cuda.launcher import Launch
from components.backends.natural_gradient import EAGER_STEPS
from components.backends.reference import Backend
from components.checks.step import steady_weights
from components.formats.files import network_from_text
from components.training.trainer import StepSettings
from storage.codec.compressed import CompressedMatrix
from storage.errors import InputError
from tests.components import support
from tests.components.examples import ARCHITECTURES, EXAMPLES, architecture, network_around
from tests.cuda.harness.emulator import HostDevice, guard_scratch

pytestmark = pytest.mark.cuda_host

SMALL = """
input dim=5 name=ivector
input dim=13 name=input
relu-batchnorm-layer name=tdnn1 input=Append(-1,0,1,ReplaceIndex(ivector,t,0)) dim=24 l2-regularize=0.01
tdnnf-layer name=tdnnf2 dim=24 bottleneck-dim=6 time-stride=1 dropout-proportion=0.2 l2-regularize=0.01
tdnnf-layer name=tdnnf3 dim=24 bottleneck-dim=8 time-stride=3 dropout-proportion=0.2
output-layer name=output dim=19 param-stddev=0.1
"""


def batches_for(network, steps, stride=1, size=9):
    rng = np.random.default_rng(0)
    return [support.random_batch(network, rng, size, stride=stride) for _ in range(steps)]


def errors(trainer, expected):
    """Of the change to the parameters, of the statistics, and of the objective's sums."""
    weights = (each.executor.weights() for each in (trainer, expected))
    totals = (list(each.executor.take_totals(each.objective).values())[:2] for each in (trainer, expected))
    return (
        support.relative_error(support.change(trainer), support.change(expected)),
        support.relative_error(*(each.statistics for each in weights)),
        support.relative_error(*totals),
    )


def test_a_tdnnf_trains_as_the_reference_does():
    network = support.tdnnf(dropout=0.2)
    batches = batches_for(network, 3, stride=3, size=12)
    tuned = support.train(network, batches, CudaBackend(HostDevice(), "fp32"))
    assert max(errors(tuned, support.train(network, batches, Backend()))) < 1e-4


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        (StepSettings(0.002), {}),
        (StepSettings(0.5, max_change=0.3, dropout=0.4), {"momentum": 0.5, "natural_gradient": False}),
        (StepSettings(0.002, backstitch=0.3), {}),
    ],
)
def test_past_the_eager_refreshes(settings, options):
    network = network_from_text(SMALL)
    batches = batches_for(network, EAGER_STEPS + 5)
    tuned, plain = (
        support.train(network, batches, ops, settings, **options)
        for ops in (CudaBackend(HostDevice(reverse=True), "fp32"), Backend())
    )
    assert max(errors(tuned, plain)) < 1e-4
    assert tuned.take_counts() == plain.take_counts()


@pytest.mark.parametrize(("precision", "least", "most"), [("tf32", 1e-4, 3e-3), ("bf16", 2e-3, 0.05)])
@pytest.mark.parametrize("stride", [1, 3])
def test_reduced_precision_is_used_and_stays_close(precision, least, most, stride):
    network = network_from_text(SMALL)
    network.weights.assign(steady_weights(network))
    batches = batches_for(network, 3, stride, size=24)
    tuned = support.train(network, batches, CudaBackend(HostDevice(), precision), debug=True)
    change, *others = errors(tuned, support.train(network, batches, Backend()))
    assert least < change < most and max(others) < most / 5
    assert tuned.executor.parameters.dtype == np.float32


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.1)])
@pytest.mark.parametrize("example", EXAMPLES)
def test_every_component_trains_between_the_kernels(example, precision, tolerance):
    network = network_around(example)
    batches = batches_for(network, 3, size=5)
    tuned = support.train(network, batches, CudaBackend(HostDevice(numpy=True), precision))
    plain = support.train(network, batches, Backend())
    assert support.relative_error(support.change(tuned), support.change(plain)) < tolerance


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.3)])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_architecture_trains_between_the_kernels(name, precision, tolerance):
    network = architecture(name)
    batches = batches_for(network, 2, stride=3, size=5)
    tuned = support.train(network, batches, CudaBackend(HostDevice(numpy=True), precision))
    assert max(errors(tuned, support.train(network, batches, Backend()))) < tolerance


def test_bf16_products_are_aligned_whatever_the_widths(monkeypatch):
    network = network_from_text(SMALL)
    network.weights.assign(steady_weights(network))
    batches = batches_for(network, 3, size=5)
    direct = support.train(network, batches, CudaBackend(HostDevice(), "bf16"))
    monkeypatch.setattr(aligned_product, "_LEAST_WORK", 0)
    aligned = support.train(network, batches, guard_scratch(CudaBackend(HostDevice(), "bf16")), debug=True)
    assert direct.ops.device.library.slow_products and not aligned.ops.device.library.slow_products
    assert max(errors(aligned, direct)) < 5e-3


def test_graphs_change_no_bit_and_a_step_is_one_graph_that_never_waits():
    network = network_from_text(SMALL)
    batches, graphed, plain = batches_for(network, 4), HostDevice(), HostDevice()
    trainers = [
        support.train(network, batches[:3], CudaBackend(device, "bf16", graphs=device is graphed))
        for device in (graphed, plain)
    ]
    waits, graphs_run, allocations = graphed.waits, graphed.graphs_run, graphed.allocations
    for trainer in trainers:
        trainer.constraints.clear()  # they are programs of their own
        trainer.step(batches[3], StepSettings(0.01), np.random.default_rng(1))
    assert (graphed.waits, graphed.graphs_run, graphed.allocations) == (waits, graphs_run + 1, allocations)
    assert plain.graphs_run == 0
    assert np.array_equal(*map(support.change, trainers))


def test_natural_gradient_takes_as_many_launches_for_all_layers_as_for_one():
    ops = CudaBackend(HostDevice(), "fp32")
    layers = list(support.train(network_from_text(SMALL), [], ops).preconditioners.matrices.values())
    for chosen in (layers[:1], layers):
        with ops.record() as program:
            ops.precondition(chosen)
            ops.refresh([(side, 100) for each in chosen for side in each.sides])
        assert [isinstance(call, Launch) for call in program.calls] == [True] * 12


def test_a_minibatch_that_is_not_finite_changes_nothing():
    network = network_from_text(SMALL)
    good, bad = batches_for(network, 2)
    bad.inputs["input"][3, 2, 1] = np.inf
    trainer = support.train(network, [good], CudaBackend(HostDevice(), "tf32"))
    change, memory = support.change(trainer), trainer.state().preconditioners
    trainer.constraints.clear()
    trainer.step(bad, StepSettings(0.002), np.random.default_rng(0))
    assert np.array_equal(support.change(trainer), change) and trainer.take_counts()[2] == 1
    assert np.array_equal(trainer.state().preconditioners, memory)
    assert np.isfinite(trainer.executor.weights().statistics).all()


def chunks_of(matrices, length):
    dim = matrices[0].shape[1]
    scale, offset = np.full((2, len(matrices), dim), 0.5, np.float32)
    blobs = [memoryview(CompressedMatrix.encode(matrix).blob) for matrix in matrices]
    return Chunks(blobs, np.array([-3, 2])[: len(matrices)], length, scale, offset)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.02)])
def test_inference_from_compressed_chunks(precision, tolerance):
    network, rng = support.randomize(network_from_text(SMALL)), np.random.default_rng(0)
    batch = support.random_batch(network, rng, size=2)
    chunks = chunks_of([rng.standard_normal((rows, 13)) for rows in (5, 60)], len(batch.inputs["input"]))
    outputs = (
        support.forward(
            network, replace(batch, inputs={**batch.inputs, "input": ops.stage_chunks(chunks)}), ops
        )
        for ops in (CudaBackend(HostDevice(), precision), Backend())
    )
    assert support.relative_error(*outputs) < tolerance


def test_staging_copies_only_the_rows_needed_and_refuses_a_wrong_blob(emulated):
    chunks = chunks_of([np.arange(200_000.0).reshape(-1, 4)], 10)
    assert emulated.stage_chunks(chunks).pinned.nbytes < 200
    with pytest.raises(InputError, match="rows of 4 values"):
        emulated.stage_chunks(replace(chunks, blobs=[CompressedMatrix.encode(np.ones((9, 3))).blob]))
    with pytest.raises(InputError, match="cannot hold"):
        emulated.stage_chunks(replace(chunks, blobs=[chunks.blobs[0][:-1]]))


def test_the_benchmark_network_stays_within_its_launches_and_traffic():
    launches, traffic = count(Work("tdnnf-1536"), "tf32")["plain"]
    assert launches.total() <= 500 and traffic.total() <= 30e9
