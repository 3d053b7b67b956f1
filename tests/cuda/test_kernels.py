"""Each operation's kernels and Python caller, run on the host, against the reference."""

import numpy as np
import pytest

from components.backends.algebra import Algebra
from components.backends.arguments import Energy
from components.backends.cuda import CudaBackend
from components.backends.reference import Backend
from components.checks import operations, updates
from components.checks.agreement import Bench, compare
from tests.cuda.harness.emulator import HostDevice

pytestmark = pytest.mark.cuda_host

# Single sequences, less than a warp, odd and aligned widths, and more than one tile of either.
SHAPES = [(3, 1, 5), (7, 5, 37), (19, 9, 132)]
each_case = pytest.mark.parametrize(
    "case", [*operations.CASES, *updates.CASES], ids=lambda case: case.__name__
)


def check(*arguments):
    agreement = compare(*arguments)
    assert agreement.holds, str(agreement)


@each_case
def test_float32(case, emulated):
    check(case, emulated, SHAPES)


@each_case
def test_bfloat16(case):
    check(case, CudaBackend(HostDevice(multiprocessors=1), "bf16"), SHAPES[1:], "bf16")


@pytest.mark.parametrize("case", [operations.gemm, updates.refresh, updates.refresh_steep])
def test_tf32(case):
    check(case, CudaBackend(HostDevice(), "tf32"), SHAPES[1:], "tf32")


@pytest.mark.parametrize(
    ("case", "shape"),
    [
        (operations.log_softmax, (2, 1, 6024)),
        (operations.cross_entropy, (2, 2, 6023)),
        (operations.cross_entropy, (60, 5, 1)),
        (operations.normalize, (40, 16, 8)),
        (operations.sum_squares, (300, 8, 4)),
        (operations.gemm, (1, 1, 1)),
        (operations.gemm, (5, 1, 3)),
        (updates.precondition, (70, 2, 130)),
        (updates.update, (40, 40, 36)),
    ],
)
def test_sizes_that_take_many_blocks_or_many_turns(case, shape):
    check(case, CudaBackend(HostDevice(multiprocessors=132), "fp32"), [shape])


def test_an_eigenproblem_of_the_usual_rank_fits_a_consumer_card():
    ops, rooms = CudaBackend(HostDevice(shared_bytes=64 << 10), "fp32"), []
    ops.scratch = lambda *shapes, **options: rooms.extend(shapes) or []
    check(updates.refresh, ops, [(80, 1, 159)])
    assert not rooms


def test_the_energy_is_of_the_values_that_tf32_sees():
    ops = CudaBackend(HostDevice(), "tf32")
    energy = Energy(ops.zeros((1,), np.float64), ops.to_device(np.ones(3, np.float32)), 0.0)
    ops.sum_squares(energy, ops.to_device(np.full((3, 2, 4), 1 + 2**-12, np.float32)))
    assert ops.to_host(energy.total) == 24


def test_an_eigenproblem_too_large_for_shared_memory():
    check(updates.refresh, CudaBackend(HostDevice(shared_bytes=3000), "fp32"), SHAPES[2:])


@pytest.mark.parametrize(("precision", "bits"), [("tf32", 13), ("bf16", 16)])
def test_the_basis_is_kept_exact_in_the_tensor_cores_format(precision, bits):
    ops = CudaBackend(HostDevice(), precision)
    bench = Bench(ops, SHAPES[1], precision)
    side = updates.preconditioner(bench, 37, 7)
    updates.measure(bench, side, bench.rng.standard_normal((50, 37)))
    ops.refresh([(side, 50)])
    stored = ops.to_host(side.basis).view(np.uint32)
    assert not (stored % (1 << bits)).any() and (stored & (1 << bits)).any()


def test_no_operation_is_left_to_array_code():
    public = {
        n for kind in (Algebra, Backend) for n, value in vars(kind).items() if callable(value) and n[0] != "_"
    }
    inherited = {name for name in public if getattr(CudaBackend, name) is getattr(Backend, name)}
    # `precondition` sets the gains itself, and the last five are made of other operations.
    assert inherited - {"warn"} == {
        "to_device",
        "zeros",
        "uniform",
        "set_gain",
        "affine",
        "convolve",
        "convolve_back",
        "correlate",
        "repeated_gemm",
    }
