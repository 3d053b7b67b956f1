"""The CPU backend's own matrix product and eigensolver, against NumPy in float64."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from components.backends.cpu import CpuBackend, eigen, products, tiles, two_taps

sizes = st.one_of(st.integers(1, 20), st.integers(1, 300))
needs_vectors = pytest.mark.skipif(not tiles.SUPPORTED, reason="this processor uses BLAS for every product")


def framed(rng, rows, columns, transposed=False):
    """A view with NaN all around it, which shows a stray read, and the array that holds it."""
    rows, columns = (columns, rows) if transposed else (rows, columns)
    whole = np.full((rows + 2, columns + 5), np.nan, np.float32)
    view = whole[1:-1, 2:-3]
    view[:] = rng.standard_normal(view.shape)
    return view.T if transposed else view, whole


@needs_vectors
@given(sizes, sizes, sizes, st.booleans(), st.booleans(), st.sampled_from([0.0, 1.0, -0.5]), st.booleans())
@example(13, 1700, 130, False, True, 1.0, True)  # these four take several blocks in each direction
@example(700, 150, 601, True, False, -0.5, False)
@example(50, 70, 2100, True, True, 0.0, False)
@example(1, 900, 1, True, True, 1.0, False)
def test_products(m, k, n, a_transposed, b_transposed, beta, onto_row):
    rng = np.random.default_rng([m, k, n])
    (a, _), (b, _) = framed(rng, m, k, a_transposed), framed(rng, k, n, b_transposed)
    c, whole = framed(rng, m, n)
    addend = framed(rng, 1, n)[0] if onto_row else c
    expected = 0.7 * a.astype(float) @ b + beta * addend
    if onto_row or not beta:
        c[:] = np.nan
    frame = np.ones(whole.shape, bool)
    frame[1:-1, 2:-3] = False
    whole[frame] = 7
    products.ThinGemm(c, a, b, 0.7, beta, addend, products.new_scratch())()
    np.testing.assert_allclose(c, expected, atol=1e-5 * k**0.5, rtol=1e-5)
    assert (whole[frame] == 7).all()


@needs_vectors
@pytest.mark.parametrize("mode", ["plain", "bias", "back", "back onto"])
@pytest.mark.parametrize(
    ("rows", "shift", "k", "n"), [(192, 1, 16, 16), (330, 5, 560, 96), (204, 16, 80, 720), (631, 48, 48, 112)]
)
def test_two_taps(rows, shift, k, n, mode):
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
    frame = np.ones(whole.shape, bool)
    frame[1:-1, 2:-3] = False
    whole[frame] = 7
    with threadpool_limits(1), (ops := CpuBackend()).record() as program:
        ops.convolve_back(c, a, taps, mode == "back onto") if back else ops.convolve(c, a, taps, column)
    program.run()
    assert any(isinstance(call.func, two_taps.TwoTaps) for call in program.calls)
    np.testing.assert_allclose(c, expected, atol=1e-5 * k**0.5, rtol=1e-5)
    assert (whole[frame] == 7).all()


@needs_vectors
@pytest.mark.skipif(tiles.WIDTH == 8, reason="the tests above already run the AVX2 tiles")
def test_products_with_avx2_tiles():
    check = (
        "from tests.components import test_cpu_algebra as t; assert t.tiles.WIDTH == 8;"
        " t.test_products(); t.test_two_taps(330, 5, 560, 88, 'back onto')"
    )
    older = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    subprocess.run(
        [sys.executable, "-c", f"import tests.conftest; {check}"], env=os.environ | older, check=True
    )


SPECTRA = {
    "even": lambda n: np.linspace(1, 0.1, n),
    "steep": lambda n: 0.1 ** np.arange(n),
    "repeated": lambda n: 1 / (1 + np.arange(n) // 5),
    "singular": lambda n: 1.0 * (np.arange(n) < 2),
    "zero": np.zeros,
}


@given(st.integers(1, 90), st.sampled_from(list(SPECTRA)), st.sampled_from([0, 1e-20, 1e-4, 100]))
def test_eigenpairs(size, kind, mixing):
    rng, spectrum = np.random.default_rng(size), SPECTRA[kind](size)
    rotation = np.linalg.qr(np.eye(size) + mixing * rng.standard_normal((size, size)))[0]
    matrix = rotation * rng.permutation(spectrum) @ rotation.T
    padded, vectors, rows = (np.zeros((count, size + 3), np.float32) for count in (size, size, 2))
    padded[:, :size], values = matrix, np.empty(size)
    eigen.decompose(padded, values, vectors, np.empty(size), rows)
    vectors = vectors[:, :size]
    np.testing.assert_allclose(np.sort(values)[::-1], spectrum, atol=3e-6)
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(size), atol=1e-5)
    np.testing.assert_allclose(vectors.T * values @ vectors, matrix, atol=3e-6)
