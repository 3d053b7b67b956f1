"""Mixing an adapted network with the original, and choosing among the mixtures by held-out speech."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from components.formats.files import model_bytes
from components.formats.nnet3 import Model
from components.network.weights import Weights
from runner.pipeline.graph import CANDIDATES
from runner.pipeline.judge import TimedScorer, score_models
from runner.pipeline.workspace import Workspace
from runner.recognition.base_model import BaseModel
from runner.recognition.model_files import ModelFiles
from runner.recognition.scoring import ErrorCounts
from runner.recognition.verdict import agreement
from storage.corpus.corpus import Corpus
from storage.text.normaliser import Normaliser

_SHARES = (1.0, 0.75, 0.5, 0.25)
_TRIED_AT_ONCE = 2


class Score(NamedTuple):
    target: ErrorCounts  # on the speech that the model is adapted to
    general: ErrorCounts  # on the speech that it must keep recognising, if there is any
    leads_with_cer: bool = False

    def rate(self, counts: ErrorCounts) -> float:
        return counts.cer if self.leads_with_cer else counts.wer

    @property
    def cost(self) -> float:
        """The sum of the rates: the two kinds of speech count the same, however much there is of each."""
        return self.rate(self.target) + self.rate(self.general)

    @property
    def deviation(self) -> float:
        """About the standard deviation of the cost."""
        scored = [counts for counts in (self.target, self.general) if counts.words]
        error_counts = (self.rate(counts) / 100 * counts.words for counts in scored)
        deviations = (
            math.sqrt(errors + 1) / counts.words for errors, counts in zip(error_counts, scored, strict=True)
        )
        return 100 * math.hypot(*deviations)


@dataclass(frozen=True)
class HeldOut:
    """What the mixtures are judged by."""

    target: Corpus
    general: Corpus
    normaliser: Normaliser

    def score(self, models: Mapping[str, ModelFiles], text: str, work: Workspace) -> list["Trial"]:
        scorers = score_models(models, [self.target, self.general], self.normaliser, text, work)
        return [
            Trial(files, Score(target.counts, general.counts, target.leads_with_cer), target)
            for files, (target, general) in zip(models.values(), scorers, strict=True)
        ]


class Trial(NamedTuple):
    """A model, and how it did on the held-out speech."""

    files: ModelFiles
    score: Score
    scorer: TimedScorer  # of the target speech


class Mixture(NamedTuple):
    share: float  # of the adapted network
    trial: Trial
    beats_original: bool


def shares_to_try(strength: float, *, has_new_graph: bool) -> list[float]:
    """Return the adapted network's shares, the largest first. With a new graph, 0 is among them."""
    shares = [round(share * min(1, 2 * strength), 4) for share in _SHARES]
    return list(dict.fromkeys([*shares, 0.0] if has_new_graph else shares))


def mix_networks(original: Model, adapted: Weights, share: float) -> bytes:
    """Write the mixed model. Batch-norm's statistics are the original's, as they were throughout training."""
    mixed = copy.deepcopy(original)
    weights = mixed.network.weights
    weights.add(Weights(adapted.parameters - weights.parameters, 0 * weights.statistics), share)
    return model_bytes(mixed)


def best_of(scores: Sequence[Score], original: Score, *, may_tie: bool) -> int | None:
    """Pick a score that beats the original. The most adapted come first, and a later one must win clearly."""

    def beats_original(score: Score) -> bool:
        if may_tie:
            return score.cost <= original.cost
        return score.cost < original.cost and score.rate(score.target) < original.rate(original.target)

    winners = {number: score for number, score in enumerate(scores) if beats_original(score)}
    if not winners:
        return None
    lowest = min(winners.values(), key=lambda score: score.cost)
    return next(number for number, score in winners.items() if score.cost <= lowest.cost + lowest.deviation)


def choose_mixture(
    base: BaseModel,
    files: ModelFiles,
    adapted: Weights,
    shares: Sequence[float],
    held_out: HeldOut,
    original_score: Score,
    work: Workspace,
    *,
    may_tie: bool,
) -> Mixture:
    """Put each mixture among a model's `files`, and return the best, which may not beat the original.

    They are tried a few at a time until they are clearly past the best, since decoding can cost as much as
    training did. `may_tie` is for a new graph, whose new words the held-out speech may lack.
    """
    folder = work.folder / CANDIDATES
    trials: list[Trial] = []
    best = None
    remaining = iter(shares)
    while batch := list(islice(remaining, _TRIED_AT_ONCE)):
        models = {}
        for share in batch:
            name = f"{share:g}.mdl"
            folder.write(name, mix_networks(base.model, adapted, share))
            models[f"the mixture {share:g}"] = {
                **files,
                base.folder.vosk_layout.path("final.mdl"): folder.url_of(name),
            }
        trials += held_out.score(models, "trying mixtures with the original", work)
        scores = [trial.score for trial in trials]
        best = best_of(scores, original_score, may_tie=may_tie)
        if best is not None and scores[-1].cost > scores[best].cost + scores[best].deviation:
            break
    rates = [score.rate(score.target) for score in scores]
    name = "CER" if original_score.leads_with_cer else "WER"
    if held_out.target.is_model_labelled().any():
        rates = list(map(agreement, rates))
        name = "agreement with the teacher"
    tried = (f"{rate:.1f}% at {share:g}" for share, rate in zip(shares, rates, strict=False))
    work.note(f"held-out {name} by the adapted model's share: {', '.join(tried)}")
    if best is None:
        nearest = min(range(len(scores)), key=lambda number: scores[number].cost)
        return Mixture(shares[nearest], trials[nearest], beats_original=False)
    return Mixture(shares[best], trials[best], beats_original=True)
