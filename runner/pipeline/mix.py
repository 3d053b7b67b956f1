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
from runner.events import RunError
from runner.pipeline.graph import CANDIDATES
from runner.pipeline.judge import score_models
from runner.pipeline.workspace import Workspace
from runner.recognition.base_model import BaseModel
from runner.recognition.model_files import ModelFiles
from runner.recognition.scoring import ErrorCounts
from storage.corpus.corpus import Corpus
from storage.text.normaliser import Normaliser

_SHARES = (1.0, 0.75, 0.5, 0.25)
_TRIED_AT_ONCE = 2


class Score(NamedTuple):
    target: ErrorCounts  # on the speech that the model is adapted to
    general: ErrorCounts  # on the speech that it must keep recognising, if there is any

    @property
    def cost(self) -> float:
        """The sum of the WERs: the two kinds of speech count the same, however much there is of each."""
        return self.target.wer + self.general.wer

    @property
    def deviation(self) -> float:
        """About the standard deviation of the cost."""
        return 100 * math.hypot(
            *(math.sqrt(counts.word_errors + 1) / counts.words for counts in self if counts.words)
        )

    def figures(self, suffix: str) -> dict[str, float]:
        """Return the error rates by their names in run.json."""
        figures = {f"valid_wer{suffix}": self.target.wer, f"valid_cer{suffix}": self.target.cer}
        if self.general.words:
            figures[f"valid_keep_wer{suffix}"] = self.general.wer
        return figures


@dataclass(frozen=True)
class HeldOut:
    """What the mixtures are judged by."""

    target: Corpus
    general: Corpus
    normaliser: Normaliser

    def score(self, models: Mapping[str, ModelFiles], text: str, work: Workspace) -> list[Score]:
        scorers = score_models(models, [self.target, self.general], self.normaliser, text, work)
        return [Score(target.counts, general.counts) for target, general in scorers]


class Mixture(NamedTuple):
    share: float  # of the adapted network
    files: ModelFiles
    score: Score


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
        return score.cost < original.cost and score.target.wer < original.target.wer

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
    """Put each mixture among a model's `files`, and return the best, or stop if none beats the original.

    They are tried a few at a time until they are clearly past the best, since decoding can cost as much as
    training did. `may_tie` is for a new graph, whose new words the held-out speech may lack.
    """
    folder = work.folder / CANDIDATES
    candidates: list[ModelFiles] = []
    scores: list[Score] = []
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
        candidates += models.values()
        scores += held_out.score(models, "trying mixtures with the original", work)
        best = best_of(scores, original_score, may_tie=may_tie)
        if best is not None and scores[-1].cost > scores[best].cost + scores[best].deviation:
            break
    tried = (f"{score.target.wer:.1f}% at {share:g}" for share, score in zip(shares, scores, strict=False))
    work.note(f"held-out WER by the adapted model's share: {', '.join(tried)}")
    if best is None:
        raise RunError(
            f"nothing beats the original, whose held-out WER is {original_score.target.wer:.2f}%,"
            " so no model is written. Check that the transcripts match the audio, or bring more of the speech"
            " that the model gets wrong"
        )
    return Mixture(shares[best], candidates[best], scores[best])
