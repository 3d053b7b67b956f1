"""Forward passes shared out among the workers: validation, final combination, batch-norm and priors."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from components.network.weights import Weights
from components.steps.call import Mode
from runner.workers.pool import ReplicaPool
from runner.workers.replica import Replica, ReplicaSpec, Totals

_COMBINATION_FRAMES = 20_000
_CALIBRATION_FRAMES = 200_000
_PRIOR_FRAMES = 1_000_000
_PRIOR_FLOOR = 1e-15


def add_totals(parts: Iterable[Totals]) -> Totals:
    sums: Counter[str] = Counter()
    for part in parts:
        sums.update(part)
    return dict(sums)


def per_frame(totals: Totals) -> Totals:
    """The totals divided by their weight."""
    weight = totals["weight"] or np.nan
    return {name: value / weight for name, value in totals.items() if name != "weight"}


@dataclass(frozen=True)
class Scoring:
    """Scores and finishes models, with the forward passes shared among a pool's workers."""

    pool: ReplicaPool
    spec: ReplicaSpec
    shares: int  # fixed for the run, so that sums do not depend on which workers are up
    budget: float  # the frames that the whole run trains on; a short run gets a short finish

    def _split(self, name: str, frames: float) -> list[tuple[str, range]]:
        """Divide about `frames` of the dataset `name` into ranges of minibatches, one for each share."""
        count = len(self.spec.datasets[name].subset(frames))
        shares = min(self.shares, count)
        return [(name, range(count * part // shares, count * (part + 1) // shares)) for part in range(shares)]

    def _score(
        self, weights: Weights, name: str, frames: float, mode: Mode
    ) -> tuple[Totals, list[np.ndarray]]:
        """The objective's values a frame, and the model's statistics from each share."""
        results = self.pool.map(Replica.score, weights, [(*part, mode) for part in self._split(name, frames)])
        summed = add_totals(totals for totals, _ in results)
        return per_frame(summed), [statistics for _, statistics in results]

    def validate(self, weights: Weights, frames: float = 1e18) -> Totals:
        """The objective's values a frame on the held-out data."""
        return self._score(weights, "valid", frames, Mode.TEST)[0]

    def on_training_data(self, weights: Weights, frames: float) -> Totals:
        """The objective's values a frame on some training data, with the model in test mode."""
        return self._score(weights, "probe", frames, Mode.TEST)[0]

    def combine(self, last: Weights, earlier: Iterable[Weights]) -> tuple[Weights, int]:
        """The best uniform average of the last n models, on some training data, and n."""
        frames = min(_COMBINATION_FRAMES, self.budget / 50)
        offsets = last.copy().scale(0)  # from the last, so that what is frozen stays exact
        best = last
        best_count = 1
        best_score = None
        for count, model in enumerate(earlier, 2):
            if best_score is None:
                best_score = self._score(last, "probe", frames, Mode.CALIBRATE)[0]["objective"]
            average = last.copy().add(offsets.add(model.add(last, -1.0)), 1 / count)
            score = self._score(average, "probe", frames, Mode.CALIBRATE)[0]["objective"]
            if score > best_score:
                best = average
                best_count = count
                best_score = score
        return best, best_count

    def calibrate(self, weights: Weights) -> Weights:
        """The same model, with the statistics that it really has on the training data."""
        network = self.spec.network
        blank = weights.copy()
        for name, component in network.components.items():
            if not component.has_fixed_statistics:
                network.statistics_of(name, blank.statistics)[:] = 0
        parts = self._score(blank, "probe", min(_CALIBRATION_FRAMES, self.budget / 8), Mode.CALIBRATE)[1]
        gathered = sum(part - blank.statistics for part in parts)
        result = weights.copy()
        for name in network.components:
            measured = network.statistics_of(name, gathered)
            if measured.any():
                network.statistics_of(name, result.statistics)[:] = measured
        return result

    def priors(self, weights: Weights) -> np.ndarray:
        """The model's average posteriors."""
        frames = min(_PRIOR_FRAMES, self.budget / 4)
        sums = np.sum(self.pool.map(Replica.posterior_sums, weights, self._split("probe", frames)), axis=0)
        return np.maximum(sums / sums.sum(), _PRIOR_FLOOR).astype(np.float32)
