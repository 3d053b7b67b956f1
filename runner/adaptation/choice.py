"""Mixing the trained model with the original, and choosing among the mixtures by held-out speech."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from components.formats.files import model_bytes
from components.formats.nnet3 import Model
from components.network.weights import Weights
from runner.events import Listener, start_progress
from runner.recognition.errors import Errors
from runner.recognition.model_files import ModelFiles
from runner.recognition.transcription import recognise
from storage.audio.spans import Clip
from storage.errors import InputError


class HeldOut(NamedTuple):
    own: Sequence[Clip]
    general: Sequence[Clip]  # of --keep


class Score(NamedTuple):
    own: Errors
    general: Errors

    @property
    def cost(self) -> float:
        """The two kinds of speech count the same, however much there is of each."""
        return self.own.wer + self.general.wer

    @property
    def noise(self) -> float:
        """About the standard deviation of the cost."""
        return 100 * math.hypot(
            *(math.sqrt(each.word_errors + 1) / each.words for each in self if each.words)
        )


def score(
    models: Mapping[str, ModelFiles], held_out: HeldOut, address: str | None, text: str, listener: Listener
) -> list[Score]:
    scores, clips = {name: Score(Errors(), Errors()) for name in models}, [*held_out.own, *held_out.general]
    meter = start_progress(listener, text, len(clips) * len(models))
    for done, (name, clip, result) in enumerate(recognise(models, clips, address)):
        if isinstance(result, InputError):
            raise result
        scores[name][done % len(clips) >= len(held_out.own)].add(clip.text or "", result.text)
        meter(done + 1)
    return list(scores.values())


def mixture(original: Model, trained: Weights, share: float) -> bytes:
    """Batch-norm's statistics are the original's, as they were throughout training."""
    mixed = copy.deepcopy(original)
    weights = mixed.network.weights
    weights.add(Weights(trained.parameters - weights.parameters, 0 * weights.statistics), share)
    return model_bytes(mixed)


def best_of(scores: Sequence[Score], original: Score, may_tie: bool) -> int | None:
    """Of those that beat the original. The most adapted come first, and a later one must win clearly."""
    better = {
        number: each
        for number, each in enumerate(scores)
        if (
            each.cost <= original.cost
            if may_tie
            else each.cost < original.cost and each.own.wer < original.own.wer
        )
    }
    lowest = min(better.values(), key=lambda each: each.cost, default=original)
    return next((number for number, each in better.items() if each.cost <= lowest.cost + lowest.noise), None)
