"""What changes as training goes on. Progress is the share of the data seen, from 0 to 1."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

FIRST_WORKERS = 2  # that start a run, before any others join
MAX_MEMORY = 16  # the most rounds that block momentum remembers; the rate makes up for more workers
_BACKSTITCH_RAMP = 15  # iterations


@dataclass(frozen=True)
class DropoutSchedule:
    """The dropout proportion over a run.

    In Kaldi's notation, `0,0@0.2,0.3@0.5,0` is linear between proportion@progress points.
    """

    progress: tuple[float, ...]
    proportions: tuple[float, ...]

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        """Parse a schedule, or raise a ValueError.

        No text, or "none", gives None: each component then keeps the proportion that it has.
        """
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
        """Return the proportion at this progress."""
        return float(np.interp(progress, self.progress, self.proportions))


@dataclass(frozen=True)
class KaldiIterations:
    """The iterations that Kaldi's scripts would run, whose jobs change linearly from first to last."""

    first_jobs: int
    last_jobs: int

    def jobs(self, progress: float) -> float:
        """Return the jobs of the iteration at this progress."""
        return math.sqrt(self.first_jobs**2 + (self.last_jobs**2 - self.first_jobs**2) * progress)

    def done(self, progress: float, all_jobs: float) -> float:
        """Return the iterations that are done at this progress, in a run of `all_jobs` jobs in all."""
        return 2 * all_jobs * progress / (self.first_jobs + self.jobs(progress))


def backstitch_share(iterations_done: float) -> float:
    """Return the share of --backstitch to apply.

    It ramps up from 0, since a backward step can throw a young model far off.
    """
    return min(1, int(iterations_done) / _BACKSTITCH_RAMP)


def learning_rate(initial: float, final: float, progress: float, last_round: bool) -> float:
    """Return the effective rate, which decays exponentially. The last round takes the final rate."""
    return final if last_round else initial * math.exp(progress * math.log(final / initial))


def ramp(initial: int, final: int, progress: float) -> int:
    """Return the workers at this progress on Kaldi's linear ramp."""
    return int(0.5 + initial + (final - initial) * progress)


def joined(round_number: int, pace: float) -> float:
    """Return the most workers that a round may use, when one joins every `pace` rounds. 0 sets no limit.

    They join slowly because a young model changes too fast for a long momentum.
    """
    return FIRST_WORKERS + round_number // pace if pace else math.inf


def block_momentum(workers: int) -> float:
    """Return the default block momentum for so many workers."""
    return 1 - 1 / min(workers, MAX_MEMORY)


def minibatches_per_job(frames_per_round: int, frames_per_minibatch: float) -> int:
    """Return the minibatches that one worker trains in a round."""
    return max(1, round(frames_per_round / frames_per_minibatch))


def share_out(start: int, total: int, workers: int, per_job: int) -> list[range]:
    """Return each job's minibatches in the round that begins at minibatch `start` of `total`.

    Rounds stretch or shrink a little, so that the last is not a stub.
    """
    remaining = total - start
    rounds_left = max(1, round(remaining / (workers * per_job)))
    size = remaining // rounds_left
    jobs = min(workers, size)
    if size < remaining:
        size -= size % jobs
    return [range(start + size * job // jobs, start + size * (job + 1) // jobs) for job in range(jobs)]
