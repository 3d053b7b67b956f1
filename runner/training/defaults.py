"""The settings that are derived from the data, the workers and the device, for minutes or for 1,000 hours."""

import math
from dataclasses import dataclass, replace

from runner.objectives.base import Workload
from runner.schedule import FIRST_WORKERS, MAX_MEMORY
from runner.settings import Settings

_MIN_ROUNDS = 128
_MIN_SHARED_STEPS = 1024  # in sequence, on more than two workers
_MIN_JOB_STEPS = 4
_MAX_ROUND_FRAMES = {"cpu": 400_000, "cuda": 4_000_000}  # long enough to hide averaging
_FILLING_FRAMES = {"cpu": 0, "cuda": 4800}  # more workers never make a minibatch smaller than this
# Block momentum remembers about a round for each worker. A run should last so many such spans, and must.
_WANTED_MEMORIES, _FEWEST_MEMORIES = 16, 6
_ROUNDS_A_JOINER = 14
_LONGEST_RAMP = 0.9  # as a share of the data
_PARAMETER_FRAMES_A_SECOND = {"cpu": 1.5e10, "cuda": 1e13}
_LEAST_FRAME_SECONDS = {"cpu": 1e-5, "cuda": 2e-6}  # cutting minibatches, and the objective
_LEAST_WORKER_SECONDS = {"cpu": 4.0, "cuda": 20.0}


@dataclass(frozen=True)
class Choices:
    chunk_width: tuple[int, ...]
    minibatch_size: int
    frames_per_round: int
    initial_lr: float
    final_lr: float
    dropout_schedule: str | None


def _workload(settings: Settings, frames: int, context: int, device: str) -> Workload:
    seen = frames * settings.epochs * settings.training_objective.passes_per_epoch(settings.stride)
    return Workload(frames, seen, settings.stride, context, device)


def choose(settings: Settings, frames: int, context: int, device: str, workers: int) -> Choices:
    """`frames` is the size of the corpus, and `context` the network's left and right context together."""
    objective, workload = settings.training_objective, _workload(settings, frames, context, device)
    share = workload.frames_trained / workers
    job = share / max(_MIN_ROUNDS, _WANTED_MEMORIES * min(workers, MAX_MEMORY))
    if workers > FIRST_WORKERS:
        workload = replace(workload, step_frames=max(share / _MIN_SHARED_STEPS, _FILLING_FRAMES[device]))
    widths = settings.chunk_width or objective.default_widths(workload)
    size = settings.minibatch_size or objective.default_minibatch_size(workload, widths)
    initial = settings.initial_lr or (
        10 * settings.final_lr if settings.final_lr else objective.default_rate(workload)
    )
    shortest = _MIN_JOB_STEPS * size * max(widths)
    return Choices(
        tuple(widths),
        size,
        settings.frames_per_round or int(min(_MAX_ROUND_FRAMES[device], max(shortest, job))),
        initial,
        settings.final_lr or float(f"{initial / 10:.12g}"),  # so that it prints as 0.00015
        settings.dropout_schedule or objective.default_dropout_schedule,
    )


def workers_served(settings: Settings, frames: int, context: int, device: str) -> int:
    """The most workers that still get enough rounds, with the shortest jobs that the settings allow."""
    shortest = choose(settings, frames, context, device, workers=10**9).frames_per_round
    memories = _workload(settings, frames, context, device).frames_trained / shortest / _FEWEST_MEMORIES
    return max(FIRST_WORKERS, int(max(math.sqrt(memories), memories / MAX_MEMORY)))


def workers_repaid(settings: Settings, frames: int, parameters: int, device: str) -> int:
    """The most workers that each get enough work to repay their start, by a rough guess of the speed."""
    frame_seconds = max(parameters / _PARAMETER_FRAMES_A_SECOND[device], _LEAST_FRAME_SECONDS[device])
    seconds = _workload(settings, frames, 0, device).frames_trained * frame_seconds
    return max(1, int(seconds / _LEAST_WORKER_SECONDS[device]))


def joining_pace(jobs: float, workers: int) -> float:
    """Rounds from one worker's joining to the next one's, in a run of so many jobs."""
    if workers <= FIRST_WORKERS:
        return 0.0
    wanted = _ROUNDS_A_JOINER * min(1, (MAX_MEMORY - FIRST_WORKERS) / (workers - FIRST_WORKERS))
    return min(wanted, _LONGEST_RAMP * jobs / sum(range(FIRST_WORKERS, workers)))
