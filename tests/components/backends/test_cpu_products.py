"""The CPU backend's own matrix products, against NumPy in float64."""

import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from components.backends.arena import Arena
from components.backends.arguments import BFLOAT16
from components.backends.cpu import CpuBackend
from components.backends.cpu.products import processor, two_taps
from components.backends.cpu.products.processor import Unit

sizes = st.one_of(st.integers(1, 20), st.integers(1, 300))
needs_vectors = pytest.mark.skipif(not processor.HAS_VECTORS, reason="this processor uses BLAS for float32")
UNITS = sorted({Unit.FLOATS, Unit.PAIRS, *processor.bf16_units()})


def framed(rng, rows, columns, transposed=False, dtype=np.float32):
    """A view with NaN all around it, which shows a stray read, and the array that holds it."""
    rows, columns = (columns, rows) if transposed else (rows, columns)
    whole = np.full((rows + 2, columns + 5), np.nan, dtype)
    view = whole[1:-1, 2:-3]
    view[:] = rng.standard_normal(view.shape)
    return view.T if transposed else view, whole


@contextmanager
def frame_untouched(whole):
    frame = np.ones(whole.shape, bool)
    frame[1:-1, 2:-3] = False
    whole[frame] = 7
    yield
    assert (whole[frame] == 7).all()


def exact_product(a, b):
    return a.astype(float) @ b.astype(float)


def check_product(unit, m, k, n, a_transposed, b_transposed, beta, onto_row, threads=1):
    rng, ops = np.random.default_rng([m, k, n]), CpuBackend(threads, unit)
    dtype = ops.activation_dtype
    (a, _), (b, _) = framed(rng, m, k, a_transposed, dtype), framed(rng, k, n, b_transposed, dtype)
    (c, whole), (column, _) = framed(rng, m, n), framed(rng, n, 1, dtype=dtype)
    product = exact_product(a, b)
    expected = product + column.T.astype(float) if onto_row else 0.7 * product + beta * c
    if onto_row or not beta:
        c[:] = np.nan
    with frame_untouched(whole):
        ops.affine(c, a, b, column) if onto_row else ops.gemm(c, a, b, 0.7, beta)
    np.testing.assert_allclose(c, expected, atol=1e-5 * k**0.5, rtol=1e-5)


@pytest.mark.parametrize("unit", UNITS[1:])
@given(sizes, sizes, sizes, st.sampled_from([0.0, 1.0]))
@example(70, 1536, 40, 1.0)
def test_a_bf16_result_is_rounded_once(unit, m, k, n, beta):
    rng = np.random.default_rng([m, k, n])
    (a, _), (b, _), (c, whole) = (framed(rng, *shape, dtype=BFLOAT16) for shape in ((m, k), (k, n), (m, n)))
    expected = exact_product(a, b) + beta * c.astype(float)
    with frame_untouched(whole):
        CpuBackend(1, unit).gemm(c, a, b, beta=beta)
    np.testing.assert_allclose(c.astype(float), expected, atol=1e-5 * k**0.5, rtol=2**-8)


@pytest.mark.parametrize("unit", UNITS[1:])
def test_aligned_rows_are_read_in_place(unit):
    rng, ops = np.random.default_rng(0), CpuBackend(1, unit)
    a, b, c = Arena(ops).take((100, 96)), framed(rng, 96, 40, dtype=BFLOAT16)[0], np.empty((100, 40), "f")
    a[:] = rng.standard_normal(a.shape)
    ops.gemm(c, a, b)
    np.testing.assert_allclose(c, exact_product(a, b), atol=1e-4)


@pytest.mark.parametrize("unit", UNITS)
@given(sizes, sizes, sizes, st.booleans(), st.booleans(), st.sampled_from([0.0, 1.0, -0.5]), st.booleans())
@example(13, 1700, 130, False, True, 1.0, True)  # these take several blocks in each direction
@example(700, 150, 601, True, False, -0.5, False)
@example(50, 70, 2100, True, True, 0.0, False)
@example(50, 1301, 700, True, False, -0.5, False)
@example(1, 900, 1, True, True, 1.0, False)
def test_products(unit, m, k, n, a_transposed, b_transposed, beta, onto_row):
    check_product(unit, m, k, n, a_transposed, b_transposed, beta, onto_row)


@pytest.mark.parametrize("unit", UNITS)
@given(sizes, sizes, st.booleans())
@example(1700, 130, False)
@example(1301, 2100, True)
def test_repeated_products_read_the_same_packed_matrix(unit, k, n, transposed):
    rng, ops, taken = np.random.default_rng([k, n]), CpuBackend(1, unit), []

    def take(shape):
        taken.append(np.full(shape[0] + 4096, 7, np.float32))
        return taken[-1][:-4096]

    b, _ = framed(rng, k, n, transposed, ops.activation_dtype)
    add_product = ops.repeated_gemm(b, take)
    for m in 9, 1, 70:
        (a, _), (c, whole) = framed(rng, m, k, dtype=b.dtype), framed(rng, m, n)
        expected = exact_product(a, b) + c
        with frame_untouched(whole):
            add_product(c, a)
        np.testing.assert_allclose(c, expected, atol=1e-5 * k**0.5, rtol=1e-5)
    assert all((memory[-4096:] == 7).all() for memory in taken)


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("transposed", [False, True])
def test_threads_share_a_product(unit, transposed):
    check_product(unit, 401, 500, 300, transposed, False, 1.0, False, threads=3)


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("beta", [0.0, 1.0])
def test_a_product_with_no_scale(unit, beta):
    """AMX then sums in `c` itself."""
    rng, dtype = np.random.default_rng(0), CpuBackend(1, unit).activation_dtype
    (a, _), (b, _) = framed(rng, 70, 900, dtype=dtype), framed(rng, 900, 75, dtype=dtype)
    c, whole = framed(rng, 70, 75)
    expected = exact_product(a, b) + beta * c
    with frame_untouched(whole):
        CpuBackend(1, unit).gemm(c, a, b, beta=beta)
    np.testing.assert_allclose(c, expected, atol=3e-4)


@pytest.mark.parametrize("unit", UNITS)
def test_what_is_not_finite_stays_so(unit):
    ops, a = CpuBackend(1, unit), np.ones((4, 3), np.float32)
    stored, b, c = (np.ones(shape, ops.activation_dtype) for shape in ((4, 3), (3, 2), (4, 2)))
    a[1, 1], a[2, 2] = np.inf, np.uint32(0x7FFFFFFF).view(np.float32)  # a NaN that rounds up to -0
    ops.scaled_copy(stored, a)
    ops.gemm(c, stored, b)
    np.testing.assert_array_equal(c[:, 0].astype(float), [3, np.inf, np.nan, 3])


@needs_vectors
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("mode", ["plain", "bias", "back", "back onto"])
@pytest.mark.parametrize(
    ("rows", "shift", "k", "n"), [(192, 1, 16, 16), (330, 5, 560, 96), (204, 16, 80, 720), (631, 48, 48, 112)]
)
def test_two_taps(rows, shift, k, n, mode, threads):
    rng, back = np.random.default_rng(rows), mode.startswith("back")
    (a, _), (c, whole) = framed(rng, rows + shift, k), framed(rng, rows + 2 * shift * back, n)
    taps = tuple(framed(rng, k, n, transposed=not back)[0] for _ in range(2))
    column = framed(rng, n, 1)[0] if mode == "bias" else None
    first, second = (a.astype(float) @ tap for tap in taps)
    if back:
        expected = np.pad(first, ((0, shift), (0, 0))) + np.pad(second, ((shift, 0), (0, 0)))
    else:
        expected = first[:-shift] + second[shift:] + (0 if column is None else column.T)
    if mode == "back onto":
        expected += c
    else:
        c[:] = np.nan
    with (ops := CpuBackend(threads)).record() as program:
        ops.convolve_back(c, a, taps, mode == "back onto") if back else ops.convolve(c, a, taps, column)
    with frame_untouched(whole):
        program.run()
    assert threads > 1 or any(isinstance(call.func, two_taps.TwoTaps) for call in program.calls)
    np.testing.assert_allclose(c, expected, atol=1e-5 * k**0.5, rtol=1e-5)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("rows", "shift", "m", "n"),
    [(30, 7, 5, 9), (1000, 1, 333, 70), (1201, 48, 65, 420), (960, 160, 300, 300)],
)
def test_the_gradient_of_two_taps(rows, shift, m, n, threads):
    rng = np.random.default_rng(rows)
    (left, _), (a, _), (both, whole) = (
        framed(rng, rows, m),
        framed(rng, rows + shift, n),
        framed(rng, m, 2 * n),
    )
    both[:] = np.nan
    with frame_untouched(whole):
        CpuBackend(threads).correlate((both[:, :n], both[:, n:]), left, a)
    expected = left.T.astype(float) @ np.hstack([a[:rows], a[shift:]])
    np.testing.assert_allclose(both, expected, atol=1e-5 * rows**0.5, rtol=1e-5)


@pytest.mark.skipif(processor.WIDTH == 8, reason="the tests above already run the AVX2 tiles")
def test_products_with_avx2_tiles():
    check = (
        "from tests.components.backends import test_cpu_products as t; assert t.processor.WIDTH == 8;"
        " t.test_products(t.Unit.FLOATS); t.test_a_bf16_result_is_rounded_once(t.Unit.PAIRS);"
        " t.test_two_taps(330, 5, 560, 88, 'back onto', 1)"
    )
    older = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    subprocess.run(
        [sys.executable, "-c", f"import tests.conftest; {check}"], env=os.environ | older, check=True
    )
