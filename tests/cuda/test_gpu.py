"""What only a real GPU can show."""

import importlib

import numpy as np
import pytest

from components import doctor
from components.backends.devices import gpu_count, open_device
from components.backends.reference import Backend
from components.checks import operations, updates
from components.checks.agreement import compare, largest_error
from components.checks.startup import open_backend
from components.checks.step import tdnnf
from tests.components import chain_support, support
from tests.components.examples import ARCHITECTURES, EXAMPLES, architecture, network_around
from tests.cuda.harness.memory_advice import train_as_advised

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not gpu_count(), reason="there is no GPU")]
each_precision = pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16"])


@pytest.fixture(scope="module")
def tuned():
    """Makes the tuned backend with no check at start-up, which could hide it behind a lower tier."""
    device, cuda = open_device(), importlib.import_module("components.backends.cuda")
    return lambda *arguments, **options: cuda.CudaBackend(device, *arguments, **options)


@each_precision
def test_the_doctor_finds_nothing_wrong(precision):
    assert doctor.examine("cuda", precision)


@each_precision
def test_a_full_size_network_gets_the_top_tier(precision):
    ops = open_backend("cuda", precision, tdnnf(1536, 160, 16, 6024))
    assert (ops.name, ops.notices) == ("cuda-graphs", [])


@each_precision
@pytest.mark.parametrize("case", [*operations.CASES, *updates.CASES], ids=lambda case: case.__name__)
def test_operations_on_arrays_that_fill_the_gpu(tuned, case, precision):
    agreement = compare(case, tuned(precision), [(80, 20, 1536), (81, 33, 301)], precision)
    assert agreement.holds, str(agreement)


@each_precision
def test_graphs_and_a_host_that_runs_ahead_change_no_bit(tuned, precision):
    network, rng = support.tdnnf(dropout=0.2), np.random.default_rng(0)
    batches = [support.random_batch(network, rng, 32, 40, stride=3) for _ in range(60)]
    graphed = support.train(network, batches, tuned(precision))
    waiting = support.train(network, batches, tuned(precision, graphs=False), debug=True)
    assert graphed.ops.name == "cuda-graphs"
    assert np.array_equal(support.change(graphed), support.change(waiting))


@pytest.mark.parametrize("example", [*EXAMPLES, *ARCHITECTURES])
def test_array_code_runs_on_cupy_between_the_graphs(tuned, example):
    network, rng = (
        (architecture if example in ARCHITECTURES else network_around)(example),
        np.random.default_rng(0),
    )
    batches = [support.random_batch(network, rng) for _ in range(4)]
    changes = (support.change(support.train(network, batches, ops)) for ops in (tuned("fp32"), Backend()))
    assert support.relative_error(*changes) < 1e-4


def test_running_out_of_memory_names_a_minibatch_that_fits(tuned):
    trainer = train_as_advised(tdnnf(1536, 160, 4, 512), tuned, 1 << 30)
    assert np.isfinite(support.change(trainer)).all()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_chain_objective_on_a_graph_that_fills_the_gpu(tuned, precision):
    graph, numerators, *outputs = chain_support.random_case(1, 20, 64, 6000, 60_000, 500)
    case = graph, chain_support.EVERYTHING, numerators, *(np.round(8 * each) / 8 for each in outputs)
    found, wanted = (chain_support.score(ops, *case) for ops in (tuned(precision), Backend(dtype=np.float64)))
    assert max(map(largest_error, found, wanted)) < (1e-2 if precision == "bf16" else 2e-5)
