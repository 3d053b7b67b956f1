"""What changes as training goes on. Progress is the share of the data seen, from 0 to 1."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

FIRST_WORKERS = 2
MAX_MEMORY = 16  # the most rounds that block momentum remembers; the rate makes up for more workers
_BACKSTITCH_RAMP = 15  # iterations


@dataclass(frozen=True)
class DropoutSchedule:
    """Kaldi's notation: `0,0@0.2,0.3@0.5,0` is linear between proportion@progress points."""

    progress: tuple[float, ...]
    proportions: tuple[float, ...]

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        """None leaves each component the proportion that it has."""
        if text is None or text == "none":
            return None
        points = [part.partition("@") for part in text.removeprefix("*=").split(",")]
        defaults = [0.0, *[0.5] * (len(points) - 2), 1.0]
        try:
            proportions = [float(point[0]) for point in points]
            progress = [float(point[2] or default) for point, default in zip(points, defaults, strict=False)]
        except ValueError:
            raise ValueError("expected proportions such as 0,0@0.20,0.3@0.50,0") from None
        if not all(0 <= proportion < 1 for proportion in proportions):
            raise ValueError("a dropout proportion must be at least 0 and below 1")
        if progress != sorted(progress) or not all(0 <= point <= 1 for point in progress):
            raise ValueError("the points after @ must rise from 0 to 1")
        return cls(tuple(progress), tuple(proportions))

    def at(self, progress: float) -> float:
        return float(np.interp(progress, self.progress, self.proportions))


@dataclass(frozen=True)
class KaldiIterations:
    """Those that Kaldi's scripts would run. Their jobs change evenly from one iteration to the next."""

    first_jobs: int
    last_jobs: int

    def jobs(self, progress: float) -> float:
        return math.sqrt(self.first_jobs**2 + (self.last_jobs**2 - self.first_jobs**2) * progress)

    def done(self, progress: float, all_jobs: float) -> float:
        return 2 * all_jobs * progress / (self.first_jobs + self.jobs(progress))


def backstitch_share(iterations_done: float) -> float:
    """A backward step can throw a young model far off."""
    return min(1, int(iterations_done) / _BACKSTITCH_RAMP)


def learning_rate(initial: float, final: float, progress: float, last_round: bool) -> float:
    return final if last_round else initial * math.exp(progress * math.log(final / initial))


def ramp(initial: int, final: int, progress: float) -> int:
    return int(0.5 + initial + (final - initial) * progress)


def joined(round_number: int, pace: float) -> float:
    """The workers that a round may use. A young model changes too fast for a long momentum."""
    return FIRST_WORKERS + round_number // pace if pace else math.inf


def block_momentum(workers: int) -> float:
    return 1 - 1 / min(workers, MAX_MEMORY)


def minibatches_a_job(frames_per_round: int, frames_per_minibatch: float) -> int:
    return max(1, round(frames_per_round / frames_per_minibatch))


def share_out(start: int, total: int, workers: int, per_job: int) -> list[range]:
    """Each job's minibatches in the next round. Rounds stretch a little, so the last is not a stub."""
    left = total - start
    size = left // max(1, round(left / (workers * per_job)))
    jobs = min(workers, size)
    if size < left:
        size -= size % jobs
    return [range(start + size * job // jobs, start + size * (job + 1) // jobs) for job in range(jobs)]
