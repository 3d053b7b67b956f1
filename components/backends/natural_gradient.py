"""Online natural gradient (Povey, Zhang and Khudanpur, 2015), without preconditioned copies.

Each side of a layer tracks its Fisher matrix as a low-rank part plus a multiple of the identity,
F = Rᵀ diag(d) R + rho I. A smoothed inverse of F is proportional to I - WᵀW, where W = diag(√e) R.
Both sides use the W from before the step, so the update is (I - WoᵀWo) G (I - WiᵀWi) for the plain
gradient G, and the minibatch is needed only for H = X Wᵀ.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from components.backends.algebra import Algebra
from components.matrix.arrays import Array
from components.rounding import padded, round_up

EPSILON = 1e-10  # floor of the eigenvalues
DELTA = 5e-4  # and their floor as a share of the largest
MIN_KEPT_ENERGY = 1e-6  # float32 cannot resolve a smaller share of |X|² by subtraction
ORTHOGONALITY = 1e-3
DROPPED_BITS = {"fp32": 0, "tf32": 13, "bf16": 16}  # of a float32, by a product in each precision
EAGER_STEPS = 10  # the estimate is refreshed at every step up to this one


@dataclass(frozen=True)
class Estimation:
    """The settings by which one side's Fisher matrix is estimated."""

    dim: int
    rank: int
    alpha: float  # smoothing toward the identity
    history: float  # in rows
    period: int  # steps between refreshes

    def is_due(self, step: int) -> bool:
        """Return whether the estimate is refreshed at this step."""
        return step <= EAGER_STEPS or (step - EAGER_STEPS) % self.period == 0

    def forgetting(self, rows: int) -> float:
        """Return eta, the weight that a minibatch of this many rows gets in the estimate."""
        return min(0.9, 1 - math.exp(-rows / self.history))

    def damping(self, spectrum: np.ndarray) -> np.ndarray:
        """Return e, the share of each basis direction that is removed, given the spectrum (d, then rho)."""
        d = spectrum[:-1]
        rho = spectrum[-1]
        return d / (d + rho * (1 + self.alpha) + self.alpha * d.sum() / self.dim)


class Preconditioner:
    """The Fisher estimate of one side of one layer. All its arrays are contiguous and on the device."""

    def __init__(self, ops: Algebra, estimation: Estimation) -> None:
        self.estimation = estimation
        self.rank = rank = min(estimation.rank, estimation.dim - 1)
        padded_shape = round_up(rank, ops.rank_multiple), padded(estimation.dim)
        self.padded_basis = ops.zeros(padded_shape)
        self.padded_product = ops.zeros(padded_shape)
        self.basis = self.padded_basis[:rank]  # W
        self.spectrum = ops.zeros((rank + 1,), np.float64)  # d, then rho
        self.overlap = ops.zeros((rank, rank))  # W Wᵀ
        # Measured on the current minibatch:
        self.energy = ops.zeros((1,), np.float64)  # |X|²
        self.gram = ops.zeros((rank, rank))  # HᵀH
        self.product = self.padded_product[:rank]  # HᵀX, on the steps that refresh

    @property
    def state(self) -> tuple[Array, ...]:
        """The arrays that carry over from step to step."""
        return self.basis, self.spectrum, self.overlap

    def initial_state(self) -> tuple[np.ndarray, ...]:
        """Return the `state` that Kaldi starts from.

        Its rows have disjoint support, and are uneven so that they do not sum to a constant.
        """
        columns = np.arange(self.estimation.dim)
        basis = np.zeros(self.basis.shape)
        basis[columns % self.rank, columns] = np.where(columns < self.rank, 1.1, 1.0)
        spectrum = np.full(self.rank + 1, EPSILON)
        damping = self.estimation.damping(spectrum)
        basis *= np.sqrt(damping / np.square(basis).sum(axis=1))[:, None]
        return basis, spectrum, np.diag(damping)

    def gain(self, xp: Any) -> Array:
        """Return the factor that restores the norm of X after preconditioning.

        It uses |X(I - WᵀW)|² = |X|² - 2|H|² + <HᵀH, W Wᵀ>.
        """
        gram = self.gram.astype(np.float64)
        kept = self.energy - 2 * gram.trace() + (gram * self.overlap).sum()
        share = xp.maximum(kept / xp.maximum(self.energy, 1e-300), MIN_KEPT_ENERGY)
        return xp.where(self.energy > 0, share**-0.5, 1.0)

    def refresh(self, ops: Algebra, rows: int) -> None:
        """Update the estimate by one step of subspace iteration on T = eta XᵀX / rows + (1 - eta) F.

        The rows of Y = R T span the new subspace, and the eigenvectors of Y Yᵀ make them orthonormal.
        `product` and `gram` serve as scratch. A minibatch that is not finite changes nothing.
        """
        xp = ops.xp
        estimation = self.estimation
        rank = self.rank
        spectrum = ops.to_host(self.spectrum)
        energy = float(self.energy[0])
        if not energy < 1e30:
            return
        eta = estimation.forgetting(rows)
        d = spectrum[:-1]
        rho = spectrum[-1]
        trace = eta * energy / rows + (1 - eta) * (d.sum() + estimation.dim * rho)
        # Y is divided by the trace of T, so that its square stays within float32's range.
        to_unit = 1 / (np.sqrt(estimation.damping(spectrum)) * trace)
        self.product *= xp.asarray(to_unit * eta / rows, ops.dtype)[:, None]
        self.basis *= xp.asarray(to_unit * (1 - eta) * (d + rho), ops.dtype)[:, None]
        self.product += self.basis
        ops.gemm(self.gram, self.product, self.product.T, precise=True)

        squares, vectors = _descending_eigenpairs(ops.to_host(self.gram))
        values = np.maximum(trace * np.sqrt(squares.clip(0)), (1 - eta) * rho)
        rho = (trace - values.sum()) / (estimation.dim - rank)
        spectrum[:-1] = values - rho
        spectrum[-1] = rho
        np.maximum(spectrum, max(EPSILON, DELTA * values[0]), out=spectrum)
        lengths = np.sqrt(estimation.damping(spectrum))
        ops.upload(self.spectrum, spectrum)
        ops.upload(self.gram, vectors * (lengths * trace / np.maximum(values, 1e-15 * trace))[:, None])
        ops.gemm(self.basis, self.gram, self.product, precise=True)
        ops.gemm(self.overlap, self.basis, self.basis.T, precise=True)

        deviation = abs(ops.to_host(self.overlap) / np.outer(lengths, lengths) - np.eye(rank)).max()
        if not deviation <= ORTHOGONALITY:
            self.straighten(ops, lengths)

    def straighten(self, ops: Algebra, lengths: np.ndarray) -> None:
        """Make the rows of W orthogonal again, with these lengths.

        Rounding disturbs the weakest directions when the spectrum is steep.
        """
        basis = ops.to_host(self.basis)
        dim = self.estimation.dim
        basis[:, :dim] = np.linalg.qr(basis[:, :dim].T.astype(np.float64))[0].T * lengths[:, None]
        ops.upload(self.basis, basis)
        ops.gemm(self.overlap, self.basis, self.basis.T, precise=True)


def _descending_eigenpairs(symmetric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues, largest first, and the eigenvectors as rows."""
    values, vectors, _ = lapack.dsyevd(symmetric, lower=True)
    return values[::-1], vectors.T[::-1]


@dataclass(frozen=True)
class PreconditionedGradient:
    """A layer's gradient between its two preconditioners. A side of dimension 1 has none."""

    gradient: Array  # (outputs, inputs): a view that leaves out the padding
    inputs: Preconditioner | None
    outputs: Preconditioner | None
    gain: Array  # this layer's element of UpdateTable.gains
    scratch: Array  # flat, shared by all layers, and large enough for either projection of any

    @property
    def sides(self) -> list[Preconditioner]:
        return [side for side in (self.inputs, self.outputs) if side]

    def project(self, ops: Algebra) -> None:
        """Record G = (I - WoᵀWo) G (I - WiᵀWi), in place."""
        rows, columns = self.gradient.shape
        if self.inputs:
            basis = self.inputs.basis[:, :columns]
            projection = self.scratch[: rows * len(basis)].reshape(rows, len(basis))
            ops.gemm(projection, self.gradient, basis.T, precise=True)
            ops.gemm(self.gradient, projection, basis, -1.0, 1.0, precise=True)
        if self.outputs:
            basis = self.outputs.basis[:, :rows]
            projection = self.scratch[: len(basis) * columns].reshape(len(basis), columns)
            ops.gemm(projection, basis, self.gradient, precise=True)
            ops.gemm(self.gradient, basis.T, projection, -1.0, 1.0, precise=True)
