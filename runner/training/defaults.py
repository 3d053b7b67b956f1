"""The settings that are derived from the data and the device, to suit twelve minutes or a thousand hours."""

from dataclasses import dataclass

from runner.objectives.base import Workload
from runner.settings import Settings

_MIN_ROUNDS = 128
_MIN_JOB_STEPS = 4
_MAX_ROUND_FRAMES = {"cpu": 400_000, "cuda": 4_000_000}  # long enough to hide averaging


@dataclass(frozen=True)
class Choices:
    chunk_width: tuple[int, ...]
    minibatch_size: int
    frames_per_round: int
    initial_lr: float
    final_lr: float
    dropout_schedule: str | None


def choose(settings: Settings, frames: int, context: int, device: str, workers: int) -> Choices:
    """`frames` is the size of the corpus, and `context` the network's left and right context together."""
    objective, stride = settings.training_objective, settings.stride
    seen = frames * settings.epochs * objective.passes_per_epoch(stride)
    workload = Workload(frames, seen, stride, context, device)
    widths = settings.chunk_width or objective.default_widths(workload)
    size = settings.minibatch_size or objective.default_minibatch_size(workload, widths)
    initial = settings.initial_lr or (
        10 * settings.final_lr if settings.final_lr else objective.default_rate(workload)
    )
    shortest = _MIN_JOB_STEPS * size * max(widths)
    per_round = int(min(_MAX_ROUND_FRAMES[device], max(shortest, seen / (_MIN_ROUNDS * workers))))
    return Choices(
        tuple(widths),
        size,
        settings.frames_per_round or per_round,
        initial,
        settings.final_lr or float(f"{initial / 10:.12g}"),  # so that it prints as 0.00015
        settings.dropout_schedule or objective.default_dropout_schedule,
    )
