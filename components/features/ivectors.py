"""Online i-vectors: every few frames, the likeliest i-vector for all that has been heard."""

from dataclasses import dataclass

import numba
import numpy as np

from components.backends.cpu.cache import cached
from components.features.extractor_folder import Extractor
from storage.kaldi.cmvn import statistics_of

_kernel = cached(numba.njit(nogil=True, fastmath=True))
_BLOCK_PERIODS = 128
_SOLVER_STEPS = 15  # Kaldi's, so that an answer that has not converged is the same too


@_kernel
def _occupy(
    scores: np.ndarray, most: int, least: float, gaussians: np.ndarray, posteriors: np.ndarray
) -> None:
    """Fill in each frame's likeliest Gaussians. Those with too small a share get none."""
    for frame in range(len(scores)):
        best, shares = gaussians[frame], posteriors[frame]
        for place in range(most):
            best[place] = scores[frame].argmax()
            shares[place], scores[frame, best[place]] = scores[frame, best[place]], -1e30
        shares[:] = np.exp(shares - shares[0])
        shares[shares <= least] = 0
        floor = least * shares.sum()
        shares[1:][shares[1:] < floor] = 0
        shares /= shares.sum()


@_kernel
def _solve(quadratics: np.ndarray, linears: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """A few steps of conjugate gradients for each period, from the last one's answer, as decoders take."""
    answers = np.empty_like(linears)
    for period in range(len(linears)):
        residual = linears[period] - quadratics[period] @ estimate
        direction, size = residual.copy(), residual @ residual
        for _ in range(_SOLVER_STEPS):
            if size < 1e-30:
                break
            image = quadratics[period] @ direction
            length = size / (direction @ image)
            estimate += length * direction
            residual -= length * image
            before, size = size, residual @ residual
            direction = residual + size / before * direction
        answers[period] = estimate
    return answers


@dataclass
class Heard:
    """What is known of a speaker. The prior is not in it."""

    cmvn: np.ndarray | None
    quadratic: np.ndarray
    linear: np.ndarray
    count: float = 0.0


class OnlineIvectors:
    def __init__(self, extractor: Extractor) -> None:
        self.extractor, self.options = extractor, extractor.options
        weighted = extractor.precisions @ extractor.projections
        self._linear = weighted.reshape(-1, extractor.dim)
        self._quadratic = (extractor.projections.transpose(0, 2, 1) @ weighted).reshape(len(weighted), -1)

    def __reduce__(self) -> tuple:
        return OnlineIvectors, (self.extractor,)

    def new_speaker(self) -> Heard:
        dim = self.extractor.dim
        return Heard(None, np.zeros((dim, dim)), np.zeros(dim))

    def _projected(self, features: np.ndarray, frames: np.ndarray) -> np.ndarray:
        (left, right), lda = self.extractor.context, self.extractor.lda
        spliced = features.take(frames[:, None] + np.arange(-left, right + 1), axis=0, mode="clip")
        return spliced.reshape(len(frames), -1) @ lda[:, :-1].T + lda[:, -1]

    def _posteriors(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mixture = self.extractor.mixture
        shape = len(points), min(self.options.most_gaussians, mixture.shape[1])
        gaussians, posteriors = np.empty(shape, np.int64), np.empty(shape)
        scores = np.hstack([points, np.square(points)]) @ mixture[:-1] + mixture[-1]
        _occupy(scores, shape[1], self.options.least_posterior, gaussians, posteriors)
        return gaussians, posteriors * self.options.posterior_scale

    def _sums(
        self, periods: np.ndarray, points: np.ndarray, gaussians: np.ndarray, posteriors: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Each period's quadratic term, linear term and count. Few Gaussians are used in each."""
        from scipy.sparse import csr_array

        (count, size), dim = (periods[-1] + 1, len(self._quadratic)), points.shape[1]
        frames, places = np.nonzero(posteriors)
        rows, columns, weights = periods[frames], gaussians[frames, places], posteriors[frames, places]
        occupancy = csr_array((weights, (rows, columns)), (count, size))
        cells = np.repeat(rows, dim), (columns[:, None] * dim + np.arange(dim)).ravel()
        moments = csr_array(((weights[:, None] * points[frames]).ravel(), cells), (count, size * dim))
        return occupancy @ self._quadratic, moments @ self._linear, np.bincount(rows, weights, count)

    def compute(self, features: np.ndarray, heard: Heard) -> np.ndarray:
        """A row for frames 0, period, 2 x period and so on. `heard` is brought up to date."""
        extractor, options, dim = self.extractor, self.options, self.extractor.dim
        normalised = extractor.cmvn.apply(features, heard.cmvn)
        observed = normalised if options.normalises_statistics else features
        estimate, answers = np.eye(dim)[0] * extractor.prior_offset, [np.zeros((0, dim))]
        last, span = (len(features) - 1) // options.period * options.period, _BLOCK_PERIODS * options.period
        for first in range(0, last + 1, span):  # the period of frame t ends at t
            frames = np.arange(
                max(0, first - options.period + 1), min(last, first + span - options.period) + 1
            )
            gaussians, posteriors = self._posteriors(self._projected(normalised, frames))
            periods = (frames - first + options.period - 1) // options.period
            sums = self._sums(periods, self._projected(observed, frames), gaussians, posteriors)
            for own, earlier in zip(sums, (heard.quadratic.ravel(), heard.linear, heard.count), strict=True):
                own[0] += earlier
                for period in range(1, len(own)):  # np.cumsum is slow along this axis
                    own[period] += own[period - 1]
            quadratics, linears, counts = sums
            heard.quadratic, heard.linear, heard.count = quadratics[-1].copy(), linears[-1].copy(), counts[-1]
            priors = np.maximum(counts / (options.max_count or np.inf), 1)
            quadratics[:, :: dim + 1] += priors[:, None]
            linears[:, 0] += priors * extractor.prior_offset
            answers.append(_solve(quadratics.reshape(-1, dim, dim), linears, estimate))
        self._remember(features, heard)
        return (np.concatenate(answers) - np.eye(dim)[0] * extractor.prior_offset).astype(np.float32)

    def _remember(self, features: np.ndarray, heard: Heard) -> None:
        most = self.options.remembered_frames
        statistics = statistics_of(features) + (0 if heard.cmvn is None else heard.cmvn)
        heard.cmvn = statistics * min(1, most / statistics[0, -1]) if most and statistics[0, -1] else None
        if heard.count > (limit := most * self.options.posterior_scale):
            scale = limit / heard.count
            heard.quadratic, heard.linear, heard.count = heard.quadratic * scale, heard.linear * scale, limit
