"""The chain objective against path sums and finite differences, and the CPU kernels against the reference."""

import itertools
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from components.backends.chain_arguments import Coefficients
from components.backends.cpu import CpuBackend
from components.backends.reference import Backend
from components.formats.files import network_from_text
from components.objectives.chain.denominator import denominator_from_fst
from components.objectives.chain.numerator import Trellis, merge_numerators
from components.objectives.chain.objective import Chain, frame_posteriors
from components.planner.execution import Executor
from components.training.trainer import StepSettings, Trainer
from storage.errors import InputError
from tests.components import chain_support as chain
from tests.components.chain_support import EVERYTHING, score
from tests.components.support import check_gradient, random_batch, relative_error

PLAIN = Coefficients(xent_regularize=0.0)
NETWORK = """
input dim=6 name=input
relu-batchnorm-layer name=tdnn1 input=Append(-1,0,1) dim=24 self-repair-scale=0
tdnnf-layer name=tdnnf2 dim=24 bottleneck-dim=8 time-stride=3 self-repair-scale=0
output-layer name=output include-log-softmax=false dim=9 param-stddev=0.3
output-layer name=output-xent input=tdnnf2 dim=9 param-stddev=0.3
"""


def exact():
    return Backend(dtype=np.float64)


def numerator_paths(fst, state):
    """Each path's pdfs and cost."""
    if np.isfinite(fst.finals[state]):
        yield [], float(fst.finals[state])
    for arc in np.flatnonzero(fst.sources() == state):
        for pdfs, cost in numerator_paths(fst, fst.targets[arc]):
            yield [fst.labels[arc] - 1, *pdfs], cost + float(fst.costs[arc])


def denominator_sum(graph, leak, y):
    """Over every sequence of arcs. Between two arcs a path stays where it is, or leaks to anywhere."""
    total = 0.0
    for path in itertools.product(range(len(graph.pdfs)), repeat=len(y)):
        weight = (1 + leak) ** 2 * graph.initial[graph.sources[path[0]]]
        for before, after in itertools.pairwise(path):
            source = graph.sources[after]
            weight *= (graph.targets[before] == source) + leak * graph.initial[source]
        path = list(path)
        total += weight * graph.probabilities[path].prod() * np.exp(y[range(len(y)), graph.pdfs[path]].sum())
    return total


@pytest.mark.parametrize(("backend", "tolerance"), [(exact, 1e-6), (CpuBackend, 1e-5)])
@pytest.mark.parametrize("leak", [0.0, 0.1])
def test_objective_is_the_sum_over_paths(backend, tolerance, leak):
    rng = np.random.default_rng(1)
    graph, (y, z) = chain.random_graph(rng, 3, 6, 4), rng.standard_normal((2, 4, 3, 4), np.float32)
    supervisions = [chain.random_supervision(rng, n, 4, weight=w) for n, w in [(4, 1.0), (2, 0.5), (1, 2.0)]]
    expected = np.zeros(4)
    for index, supervision in enumerate(supervisions):
        frames, (own, xent) = supervision.frames, np.float64([y, z])[:, : supervision.frames, index]
        paths = list(numerator_paths(supervision.fst, supervision.fst.start))
        weights = np.array([np.exp(own[range(frames), pdfs].sum() - cost) for pdfs, cost in paths])
        objective = np.log(weights.sum() / denominator_sum(graph, leak, own))
        xents = np.average([xent[range(frames), pdfs].sum() for pdfs, _ in paths], weights=weights)
        expected += supervision.weight * np.array([frames, objective, xents, -0.005 * np.square(own).sum()])
    numerators = merge_numerators([Trellis.from_supervision(s) for s in supervisions], 4)
    totals, *_ = score(backend(), graph, Coefficients(leak, 0.1, 0.01), numerators, y, z)
    np.testing.assert_allclose(totals, expected, rtol=tolerance)


def test_derivatives_pass_finite_differences():
    graph, numerators, y, z = chain.random_case(2, 6, 4, 7, 20, 5)
    y, z, rng = np.clip(y, -25, 25).astype(float), z.astype(float), np.random.default_rng(0)
    _, dy, dz = score(exact(), graph, EVERYTHING, numerators, y, z)

    def totals(y, z):
        return score(exact(), graph, EVERYTHING, numerators, y, z)[0]

    for _ in range(3):
        direction = 1e-5 * rng.standard_normal(y.shape)
        step = direction * numerators.derivative_weights[..., None]
        _, objective, _, l2 = (totals(y + step, z) - totals(y - step, z)) / 2
        assert objective + l2 == pytest.approx((dy * direction).sum(), rel=1e-6)
        xent = (totals(y, z + step) - totals(y, z - step))[2] / 2
        assert EVERYTHING.xent_regularize * xent == pytest.approx((dz * direction).sum(), rel=1e-6)


def network_case(seed=0):
    rng, network = np.random.default_rng(seed), network_from_text(NETWORK)
    batch = replace(random_batch(network, rng, 5, 7, 3), supervision=chain.random_numerators(rng, 7, 5, 9))
    return network, chain.random_graph(rng, 8, 30, 9), batch


def test_gradient_of_a_subsampled_network():
    network, graph, batch = network_case()
    weights = np.float32(batch.supervision.derivative_weights > 0)
    batch = replace(batch, supervision=replace(batch.supervision, derivative_weights=weights))
    check_gradient(network, batch, Chain(graph, PLAIN), tolerance=1e-5)


@pytest.mark.parametrize("backend", [Backend, CpuBackend])
def test_only_outputs_out_of_range_are_penalised(backend):
    graph, numerators, y, _ = chain.random_case(3, 4, 1, 5, 12, 3)
    y = np.clip(y, -30, 30)
    y[1, 0], y[2, 0, 1] = (35, 29, -40), -30
    _, free = score(backend(), graph, replace(PLAIN, out_of_range=0.0), numerators, y)
    _, penalised = score(backend(), graph, PLAIN, numerators, y)
    expected = np.zeros(y.shape)
    expected[1, 0] = np.array([-0.05, 0, 0.1]) * numerators.weights[0] * numerators.derivative_weights[1, 0]
    np.testing.assert_allclose(penalised - free, expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 1, 1, 1, 1), (9, 5, 12, 40, 7), (20, 37, 300, 2000, 131)])
def test_cpu_matches_the_reference(shape):
    graph, numerators, y, z = chain.random_case(4, *shape)
    expected = score(exact(), graph, EVERYTHING, numerators, y, z)
    found = score(CpuBackend(), graph, EVERYTHING, numerators, y, z)
    for value, reference in zip(found, expected, strict=True):
        np.testing.assert_allclose(value, reference, rtol=1e-5, atol=2e-6)
    assert (score(CpuBackend(), graph, EVERYTHING, numerators, y, z, derivatives=False)[0] == found[0]).all()


def test_threads_change_no_bit():
    graph, numerators, y, z = chain.random_case(5, 12, 70, 50, 400, 30)
    results = []
    for threads in (1, 2, 3, 64):
        results.append([a.tobytes() for a in score(CpuBackend(threads), graph, EVERYTHING, numerators, y, z)])
    assert all(result == results[0] for result in results)


def test_a_step_allocates_no_array():
    graph, numerators, y, z = chain.random_case(6, 20, 20, 2000, 8000, 300)
    program, *_ = chain.record(CpuBackend(), Chain(graph, EVERYTHING), numerators, y, z, debug=False)
    program.run()
    tracemalloc.start()
    program.run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16_000  # one frame of any buffer is more


def test_a_real_sized_graph():
    """25,000 states, 500,000 arcs and 6,000 pdfs, at 64 chunks of 150 input frames."""
    rng, frames, batch, pdfs = np.random.default_rng(7), 50, 64, 6000
    graph = chain.random_graph(rng, 25_000, 500_000, pdfs)
    trellises = [Trellis.from_supervision(chain.random_supervision(rng, frames, pdfs)) for _ in range(batch)]
    y = 3 * rng.standard_normal((frames, batch, pdfs), np.float32)
    totals, dy = score(CpuBackend(), graph, PLAIN, merge_numerators(trellises, frames), y, debug=False)
    assert totals[0] == frames * batch
    assert np.abs(dy.sum(axis=2)).max() < 1e-4  # both occupancies sum to 1
    _, expected = score(exact(), graph, PLAIN, merge_numerators(trellises[-1:], frames), y[:, -1:])
    assert relative_error(dy[:, -1:], expected) < 1e-5


def test_numerators_may_outgrow_the_usual_room():
    graph, numerators, y, z = chain.random_case(8, 5, 2, 6, 20, 7, width=150)
    assert len(numerators.arcs) > 32 * 5 * 2
    expected, found = (score(ops, graph, EVERYTHING, numerators, y, z) for ops in (exact(), CpuBackend()))
    assert relative_error(found[1], expected[1]) < 1e-5


@pytest.mark.parametrize("backend", [Backend, CpuBackend])
@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
def test_a_bad_output_adds_nothing_and_spoils_the_derivatives(backend, fault):
    graph, numerators, y, z = chain.random_case(9, 5, 20, 6, 20, 7)
    y[3, 18, 2] = fault
    totals, dy, dz = score(backend(), graph, Coefficients(), numerators, y, z)
    assert not totals.any() and np.isnan(dy).all() and np.isnan(dz).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("backend", [Backend, CpuBackend])
@pytest.mark.parametrize("position", [0, 3])
def test_a_bad_minibatch_is_dropped_and_training_goes_on(backend, position):
    network, graph, batch = network_case()
    bad = replace(batch, supervision=replace(batch.supervision, costs=batch.supervision.costs + np.inf))
    trainer, rng = (
        Trainer(Executor(network, backend()), Chain(graph, Coefficients())),
        np.random.default_rng(0),
    )
    weights = []
    for step in range(6):
        before = trainer.executor.weights().parameters
        trainer.constraints = []  # they move the parameters on any step
        trainer.step(bad if step == position else batch, StepSettings(0.002), rng)
        assert (trainer.executor.weights().parameters == before).all() == (step == position)
        weights.append(trainer.executor.take_totals(trainer.objective)["weight"])
    assert trainer.take_counts()[2] == 1 and np.isfinite(trainer.executor.weights().parameters).all()
    assert weights.pop(position) == 0 < min(weights)


def test_frame_posteriors_are_those_of_the_numerator():
    graph, numerators, y, _ = chain.random_case(10, 6, 5, 4, 9, 5)
    numerators = replace(numerators, derivative_weights=np.ones((6, 5), np.float32))
    _, _, expected = score(exact(), graph, Coefficients(xent_regularize=1.0), numerators, 0 * y, 0 * y)
    labels, dense = frame_posteriors(numerators), np.zeros(y.shape)
    np.add.at(dense, (*np.indices(labels.ids.shape)[:2], labels.ids), labels.weights)
    np.testing.assert_allclose(dense, expected, atol=1e-6)
    assert (np.diff(labels.weights, axis=2) <= 0).all()


def test_pdf_counts_must_agree():
    network, _, batch = network_case()
    fst = chain.random_fst(np.random.default_rng(0), 8, 200, 12)
    with pytest.raises(InputError, match="uses 12 pdfs and the network's output has 9"):
        denominator_from_fst(fst, 9)
    with pytest.raises(InputError, match="output has 9 pdfs, and the supervision 12"):
        Executor(network, CpuBackend()).run(batch, Chain(denominator_from_fst(fst, 12), PLAIN))
