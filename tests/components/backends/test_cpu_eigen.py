"""The CPU backend's eigensolver, against NumPy in float64."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from components.backends.cpu.kernels import eigen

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
