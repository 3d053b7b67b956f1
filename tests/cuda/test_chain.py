"""The chain objective's CUDA kernels against the reference, on the emulated GPU."""

import numpy as np
import pytest

from components.backends.arguments import BFLOAT16
from components.backends.chain_arguments import Coefficients
from components.backends.cuda import CudaBackend
from components.backends.reference import Backend
from components.fst.fst import Fst
from components.objectives.chain.numerator import Trellis, merge_numerators
from components.objectives.chain.objective import Chain
from tests.components import chain_support as chain
from tests.components.chain_support import EVERYTHING, score
from tests.cuda.harness.emulator import HostDevice

pytestmark = pytest.mark.cuda_host


def expected(*case, **options):
    return score(Backend(dtype=np.float64), *case, **options)


def assert_close(found, wanted, rtol=1e-5):
    np.testing.assert_allclose(found[0], wanted[0], rtol=1e-5)
    for value, reference in zip(found[1:], wanted[1:], strict=True):
        np.testing.assert_allclose(value, reference, rtol=rtol, atol=2e-6)


@pytest.mark.parametrize("shape", [(1, 1, 1, 1, 1), (6, 37, 300, 1500, 45), (3, 3, 6, 20, 7, 300)])
def test_kernels_match_the_reference(emulated, shape):
    graph, *case = chain.random_case(4, *shape)
    assert_close(score(emulated, graph, EVERYTHING, *case), expected(graph, EVERYTHING, *case))


def test_unconstrained_numerators(emulated):
    graph, _, *outputs = chain.random_case(4, 9, 3, 12, 40, 7)
    loops = [chain.random_loops(np.random.default_rng(frames), frames, 7) for frames in (9, 4, 9)]
    case = graph, EVERYTHING, merge_numerators([*map(Trellis.from_supervision, loops)], 9), *outputs
    assert_close(score(emulated, *case), expected(*case))


def test_a_flat_start_with_more_arcs_in_a_frame_than_a_block_has_threads():
    ops = CudaBackend(HostDevice(), "fp32")
    graph = chain.random_case(4, 1, 1, 3, 6, 4)[0]
    frames = 400
    sources = np.repeat(np.arange(frames // 2), 2)
    targets = sources + np.arange(frames) % 2
    finals = np.append(np.full(frames // 2, np.inf), 0)
    transcript = Fst.acceptor(0, finals, sources, targets, sources % 4 + 1, np.zeros(frames))
    numerators = merge_numerators([Trellis.unrolled(transcript, frames, 1.0)], frames)
    outputs = np.random.default_rng(0).standard_normal((2, frames, 1, 4)).astype(np.float32)
    case = graph, EVERYTHING, numerators, *outputs
    assert np.diff(numerators.first_arcs).max() > 256
    assert_close(score(ops, *case), expected(*case))


def test_more_blocks_than_a_block_has_rows():
    graph, *case = chain.random_case(5, 2, 3, 700, 2000, 9)
    ops = CudaBackend(HostDevice(multiprocessors=18), "fp32")
    assert_close(score(ops, graph, EVERYTHING, *case), expected(graph, EVERYTHING, *case))


@pytest.mark.parametrize("derivatives", [True, False])
def test_without_xent_or_derivatives(emulated, derivatives):
    graph, numerators, y, _ = chain.random_case(6, 4, 5, 12, 40, 7)
    case = graph, Coefficients(xent_regularize=0.0), numerators, y
    assert_close(score(emulated, *case, derivatives=derivatives), expected(*case, derivatives=derivatives))


def test_bf16_derivatives_are_rounded_once():
    graph, numerators, *outputs = chain.random_case(7, 5, 6, 12, 40, 3)
    case = graph, EVERYTHING, numerators, *(a.astype(BFLOAT16).astype(np.float32) for a in outputs)
    assert_close(score(CudaBackend(HostDevice(), "bf16"), *case), expected(*case), rtol=2**-8)


@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
def test_a_bad_output_adds_nothing_and_spoils_the_derivatives(fault):
    graph, numerators, y, z = chain.random_case(9, 3, 4, 6, 20, 7)
    y[2, 3, 2] = fault
    totals, dy, dz = score(CudaBackend(HostDevice(), "fp32"), graph, Coefficients(), numerators, y, z)
    assert not totals.any() and np.isnan(dy).all() and np.isnan(dz).all()


def test_one_graph_serves_every_minibatch_and_never_waits():
    ops, (graph, numerators, y, z) = CudaBackend(HostDevice(), "fp32"), chain.random_case(8, 4, 5, 12, 40, 7)
    program, totals, heads, scorer = chain.record(ops, Chain(graph, EVERYTHING), numerators, y, z)
    program.run()
    others, waits = chain.random_numerators(np.random.default_rng(1), 4, 5, 7, width=6), ops.device.waits
    ops.upload(totals, np.zeros(4))
    scorer.feed(others)
    program.run()
    assert (ops.device.graphs_run, ops.device.waits) == (1, waits)
    found = [ops.to_host(array) for array in (totals, *(head.derivative for head in heads.values()))]
    assert_close(found, expected(graph, EVERYTHING, others, y, z))


class OnDevice(np.ndarray):
    """Like a CuPy array, it refuses arithmetic with an array of the host."""

    def __array_ufunc__(self, ufunc, method, *inputs, out=(), **options):
        assert not any(type(value) is np.ndarray and value.ndim for value in inputs), "a host array"
        plain = [
            value.view(np.ndarray) if isinstance(value, OnDevice) else value for value in (*inputs, *out)
        ]
        result = getattr(ufunc, method)(
            *plain[: len(inputs)], **({"out": plain[-1]} if out else {}), **options
        )
        return None if result is None else np.asarray(result).view(OnDevice)


class StrictNamespace:
    """NumPy's functions, if CuPy has them too. Only `asarray` takes an array of the host."""

    def __getattr__(self, name):
        import cupy

        assert hasattr(cupy, name)
        if isinstance(function := getattr(np, name), np.ufunc):
            return function

        def call(*arguments):
            assert name == "asarray" or np.ndarray not in map(type, arguments), "a host array"
            return function(*arguments).view(OnDevice)

        return call


def test_the_reference_keeps_host_and_device_arrays_apart():
    graph, *case = chain.random_case(4, 5, 5, 12, 40, 7)
    ops = Backend(StrictNamespace())
    ops.to_host = np.array
    assert_close(score(ops, graph, EVERYTHING, *case), expected(graph, EVERYTHING, *case))
