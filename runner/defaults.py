"""The settings that are derived from the data and the device, to suit twelve minutes or a thousand hours."""

import math
from dataclasses import dataclass

from runner.settings import Settings

FRAMES_PER_HOUR = 360_000
_MIN_UPDATES = 2000  # a small corpus needs small minibatches to get this many
_MIN_MINIBATCH_FRAMES = 128
_MAX_MINIBATCH_FRAMES = {"cpu": 16 * 150, "cuda": 64 * 150}
_MAX_WIDTH = 150
_MIN_ROUNDS = 128
_MIN_JOB_STEPS = 4
_MAX_ROUND_FRAMES = {"cpu": 400_000, "cuda": 4_000_000}  # long enough to hide averaging
CHAIN_WIDTHS = (140, 100, 160)
_CHAIN_DROPOUT = "0,0@0.20,0.3@0.50,0"


@dataclass(frozen=True)
class Choices:
    chunk_width: tuple[int, ...]
    minibatch_size: int
    frames_per_round: int
    initial_lr: float
    final_lr: float
    dropout_schedule: str | None


def subsampling(settings: Settings) -> int:
    return settings.frame_subsampling_factor or (3 if settings.objective == "chain" else 1)


def choose(settings: Settings, frames: int, context: int, device: str, workers: int) -> Choices:
    """`frames` is the size of the corpus, and `context` the network's left and right context together."""
    chain, stride = settings.objective == "chain", subsampling(settings)
    seen = frames * settings.epochs * (stride if chain else 1)
    if chain:
        widths = settings.chunk_width or CHAIN_WIDTHS
        budget = min(seen / 1000, _MAX_MINIBATCH_FRAMES[device] * 2 if device == "cpu" else 64 * 150)
        size = settings.minibatch_size or max(8, 1 << round(math.log2(max(1, budget / _MAX_WIDTH))))
        # Kaldi's recipes run from 0.003 on an hour or two down to 0.00015 on 3,000 hours.
        rate = min(0.003, 0.002 * math.sqrt(15 * FRAMES_PER_HOUR / frames))
    else:
        budget = min(max(seen / _MIN_UPDATES, _MIN_MINIBATCH_FRAMES * stride), _MAX_MINIBATCH_FRAMES[device])
        # Many narrow chunks make a better gradient, but each pays for its context again.
        width = min(_MAX_WIDTH, max(8, context // 2, int(budget / 16)))
        widths = settings.chunk_width or (width,)
        size = settings.minibatch_size or max(4, 2 * round(budget / max(widths) / 2))
        rate = 0.0015
    initial = settings.initial_lr or (10 * settings.final_lr if settings.final_lr else rate)
    shortest = _MIN_JOB_STEPS * size * max(widths)
    per_round = int(min(_MAX_ROUND_FRAMES[device], max(shortest, seen / (_MIN_ROUNDS * workers))))
    return Choices(
        tuple(widths),
        size,
        settings.frames_per_round or per_round,
        initial,
        settings.final_lr or float(f"{initial / 10:.12g}"),  # so that it prints as 0.00015
        settings.dropout_schedule or (_CHAIN_DROPOUT if chain else None),
    )
