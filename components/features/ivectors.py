"""Online i-vectors: every few frames, the likeliest i-vector for all the speaker's frames so far."""

from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

from components.backends.cpu.cache import cached
from components.features.extractor_folder import Extractor
from storage.kaldi.cmvn import statistics_of

_kernel = cached(numba.njit(nogil=True, fastmath=True))
_BLOCK_PERIODS = 128
_SOLVER_STEPS = 15  # Kaldi's, so that an answer that has not converged is the same too


@_kernel
def _select_gaussians(
    scores: np.ndarray, most: int, least: float, gaussians: np.ndarray, posteriors: np.ndarray
) -> None:
    """Fill in each frame's `most` likeliest Gaussians and their posteriors, overwriting `scores`.

    A posterior that is below `least` becomes zero, and the rest are scaled to add up to one.
    """
    for frame in range(len(scores)):
        best = gaussians[frame]
        frame_posteriors = posteriors[frame]
        for rank in range(most):
            best[rank] = scores[frame].argmax()
            frame_posteriors[rank] = scores[frame, best[rank]]
            scores[frame, best[rank]] = -1e30
        frame_posteriors[:] = np.exp(frame_posteriors - frame_posteriors[0])
        frame_posteriors[frame_posteriors <= least] = 0
        floor = least * frame_posteriors.sum()
        frame_posteriors[1:][frame_posteriors[1:] < floor] = 0
        frame_posteriors /= frame_posteriors.sum()


@_kernel
def _solve(quadratics: np.ndarray, linears: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """Return each period's i-vector, by a few steps of conjugate gradients, as Kaldi's decoders do.

    Each period starts from the answer before it. `estimate` holds that, and is updated in place.
    """
    answers = np.empty_like(linears)
    for period in range(len(linears)):
        residual = linears[period] - quadratics[period] @ estimate
        direction = residual.copy()
        squared_norm = residual @ residual
        for _ in range(_SOLVER_STEPS):
            if squared_norm < 1e-30:
                break
            image = quadratics[period] @ direction
            step = squared_norm / (direction @ image)
            estimate += step * direction
            residual -= step * image
            previous_squared_norm = squared_norm
            squared_norm = residual @ residual
            direction = residual + squared_norm / previous_squared_norm * direction
        answers[period] = estimate
    return answers


def _accumulate(sums: np.ndarray, earlier: np.ndarray | float) -> Any:
    """Turn the periods' sums into running totals from `earlier`, and return a copy of the last."""
    sums[0] += earlier
    for period in range(1, len(sums)):  # np.cumsum is slow along this axis
        sums[period] += sums[period - 1]
    return sums[-1].copy()


@dataclass
class SpeakerStatistics:
    """The statistics of a speaker's utterances so far, for CMVN and for i-vectors, without the prior."""

    cmvn: np.ndarray | None
    quadratic: np.ndarray
    linear: np.ndarray
    count: float = 0.0


class OnlineIvectors:
    """Computes i-vectors as Kaldi's ivector-extract-online2 does."""

    def __init__(self, extractor: Extractor) -> None:
        self.extractor = extractor
        self.options = extractor.options
        weighted = extractor.precisions @ extractor.projections
        self._linear = weighted.reshape(-1, extractor.dim)
        self._quadratic = (extractor.projections.transpose(0, 2, 1) @ weighted).reshape(len(weighted), -1)

    def __reduce__(self) -> tuple:
        return OnlineIvectors, (self.extractor,)

    def new_speaker(self) -> SpeakerStatistics:
        """Return the empty statistics of a speaker who has not spoken yet."""
        dim = self.extractor.dim
        return SpeakerStatistics(None, np.zeros((dim, dim)), np.zeros(dim))

    def _projected(self, features: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Splice these frames, repeating the utterance's edges, and apply the LDA."""
        left, right = self.extractor.context
        lda = self.extractor.lda
        spliced = features.take(frames[:, None] + np.arange(-left, right + 1), axis=0, mode="clip")
        return spliced.reshape(len(frames), -1) @ lda[:, :-1].T + lda[:, -1]

    def _posteriors(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each frame's likeliest Gaussians, and their scaled posteriors."""
        mixture = self.extractor.mixture
        shape = len(points), min(self.options.most_gaussians, mixture.shape[1])
        gaussians = np.empty(shape, np.int64)
        posteriors = np.empty(shape)
        scores = np.hstack([points, np.square(points)]) @ mixture[:-1] + mixture[-1]
        _select_gaussians(scores, shape[1], self.options.least_posterior, gaussians, posteriors)
        return gaussians, posteriors * self.options.posterior_scale

    def _sums(
        self, periods: np.ndarray, points: np.ndarray, gaussians: np.ndarray, posteriors: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Return each period's quadratic term, linear term and count.

        The products are sparse, since few Gaussians are used in a period.
        """
        from scipy.sparse import csr_array

        period_count = periods[-1] + 1
        gaussian_count = len(self._quadratic)
        dim = points.shape[1]
        frames, ranks = np.nonzero(posteriors)
        rows = periods[frames]
        columns = gaussians[frames, ranks]
        weights = posteriors[frames, ranks]
        occupancy = csr_array((weights, (rows, columns)), (period_count, gaussian_count))
        cells = np.repeat(rows, dim), (columns[:, None] * dim + np.arange(dim)).ravel()
        moments = csr_array(
            ((weights[:, None] * points[frames]).ravel(), cells), (period_count, gaussian_count * dim)
        )
        return occupancy @ self._quadratic, moments @ self._linear, np.bincount(rows, weights, period_count)

    def compute(self, features: np.ndarray, speaker: SpeakerStatistics) -> np.ndarray:
        """Return an utterance's i-vectors: a row for frames 0, period, 2 x period and so on.

        The utterance is added to the statistics of its `speaker`.
        """
        extractor = self.extractor
        period = self.options.period
        normalised = extractor.cmvn.apply(features, speaker.cmvn)
        observed = normalised if self.options.normalises_statistics else features
        prior_mean = np.eye(extractor.dim)[0] * extractor.prior_offset
        estimate = prior_mean.copy()
        ivectors = [np.zeros((0, extractor.dim))]
        last = (len(features) - 1) // period * period
        block_frames = _BLOCK_PERIODS * period
        for first in range(0, last + 1, block_frames):  # the period of frame t ends at t
            frames = np.arange(max(0, first - period + 1), min(last, first + block_frames - period) + 1)
            gaussians, posteriors = self._posteriors(self._projected(normalised, frames))
            periods = (frames - first + period - 1) // period
            points = self._projected(observed, frames)
            quadratics, linears, counts = self._sums(periods, points, gaussians, posteriors)
            speaker.quadratic = _accumulate(quadratics, speaker.quadratic.ravel())
            speaker.linear = _accumulate(linears, speaker.linear)
            speaker.count = _accumulate(counts, speaker.count)
            ivectors.append(self._solve_with_prior(quadratics, linears, counts, estimate))
        self._remember(features, speaker)
        return (np.concatenate(ivectors) - prior_mean).astype(np.float32)

    def _solve_with_prior(
        self, quadratics: np.ndarray, linears: np.ndarray, counts: np.ndarray, estimate: np.ndarray
    ) -> np.ndarray:
        """Add the prior to each period's statistics in place, and return the periods' i-vectors."""
        dim = self.extractor.dim
        priors = np.maximum(counts / (self.options.max_count or np.inf), 1)
        quadratics[:, :: dim + 1] += priors[:, None]  # the diagonals
        linears[:, 0] += priors * self.extractor.prior_offset
        return _solve(quadratics.reshape(-1, dim, dim), linears, estimate)

    def _remember(self, features: np.ndarray, speaker: SpeakerStatistics) -> None:
        """Add the utterance to the speaker's CMVN statistics, and scale all down to max-remembered-frames."""
        max_frames = self.options.remembered_frames
        statistics = statistics_of(features) + (0 if speaker.cmvn is None else speaker.cmvn)
        frames = statistics[0, -1]
        speaker.cmvn = statistics * min(1, max_frames / frames) if max_frames and frames else None
        max_count = max_frames * self.options.posterior_scale
        if speaker.count > max_count:
            scale = max_count / speaker.count
            speaker.quadratic = speaker.quadratic * scale
            speaker.linear = speaker.linear * scale
            speaker.count = max_count
