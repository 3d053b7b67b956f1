"""The last check of a run: its final model must not be worse than the models that led to it."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from components.network.weights import Weights
from runner.events import Listener, Notice, RunError
from runner.runs.run_folder import Record, read_metrics
from runner.training.preparation import PreparedRun
from runner.workers.replica import Totals
from runner.workers.scoring import Scoring

_SAMPLE_FRAMES = 10_000
# Chain's denominator clips the outputs and its numerator does not, so outputs that explode can score well.
_HIGHEST = 0.5
_ADVICE = "Try a lower --initial-lr, in another --out"


class _Margin(NamedTuple):
    """A loss is clear if it is above both."""

    share: float
    amount: float

    def is_passed(self, score: float, reference: float) -> bool:
        return score < reference - max(self.share * abs(reference), self.amount)


_BESIDE_ROUNDS = _Margin(0.25, 0.1)  # the rounds saw other data, so this must cover a sample's noise
_BESIDE_START = _Margin(0.1, 0.02)
_BESIDE_START_XENT = _Margin(0.2, 0.2)
_COLLAPSE = _Margin(3.0, 1.0)


def _stretches(records: Sequence[Record]) -> Iterator[float]:
    """The mean objective of each few rounds that make a sample; of them all, if they make none."""
    total, frames, is_first = 0.0, 0, True
    for record in records:
        if record.get("train_objective") is not None:
            total, frames = total + record["train_objective"] * record["frames"], frames + record["frames"]
        if frames >= _SAMPLE_FRAMES:
            yield total / frames
            total, frames, is_first = 0.0, 0, False
    if is_first:
        yield total / frames if frames else math.nan


def _against_rounds(score: float, records: Sequence[Record], is_new: bool) -> str | None:
    first, last = next(_stretches(records)), next(_stretches(records[::-1]))
    if score > _HIGHEST or last > _HIGHEST:
        return (
            f"the model has collapsed: its objective reached {max(score, last):.4g}, far above 0. {_ADVICE}"
        )
    if not math.isfinite(score) or _BESIDE_ROUNDS.is_passed(score, last):
        return (
            f"the final model scores {score:.4g} on training data, where the last rounds scored {last:.4g}."
            " Wild values in the features can do this, through batch-norm's statistics"
        )
    if is_new and _BESIDE_ROUNDS.is_passed(score, first):
        return f"the run ends worse than it began: {score:.4g} against {first:.4g}. {_ADVICE}"
    return None


def _against_start(before: Totals, after: Totals, data: str, records: Sequence[Record]) -> str | None:
    """A chain model that has lost all it knew can relearn a small set, up to its first objective."""
    start, end = before["objective"], after["objective"]
    worse = f"the run ends worse than it began: on {data} data"
    if not math.isfinite(end) or _BESIDE_START.is_passed(end, start):
        return f"{worse} its objective went from {start:.4g} to {end:.4g}. {_ADVICE}"
    if end > start / 2:
        return None
    if _BESIDE_START_XENT.is_passed(after.get("xent", 0), before.get("xent", 0)):
        return f"{worse} its xent went from {before['xent']:.4g} to {after['xent']:.4g}. {_ADVICE}"
    if _COLLAPSE.is_passed(lowest := min(_stretches(records)), start):
        return f"the model collapsed on the way, from {start:.4g} to {lowest:.4g}. {_ADVICE}"
    return None


def judge(
    run: PreparedRun, scoring: Scoring, start: Weights, final: Weights, valid: Totals, listener: Listener
) -> Record:
    """Raise a RunError for a spoilt model. `valid` is its score. Returns more for the run's `result`."""
    records = read_metrics(run.folder)
    findings: Record = {}
    trained = scoring.on_training_data(final, _SAMPLE_FRAMES)
    complaint = _against_rounds(trained["objective"], records, is_new=not run.settings.init)
    if run.settings.init:
        before = scoring.validate(start) if valid else scoring.on_training_data(start, _SAMPLE_FRAMES)
        after, data = (valid, "validation") if valid else (trained, "training")
        complaint = _against_start(before, after, data, records) or complaint
        findings["initial_objective"] = began = before["objective"]
        if not complaint and after["objective"] < began:
            scores = f"{after['objective']:.4g} against {began:.4g} on {data} data"
            listener(Notice(f"the run ends a little worse than it began: {scores}", "worse"))
    if complaint and not run.settings.allow_worse:
        raise RunError(
            f"{complaint}\nNo model is saved. To have it all the same, run again with --allow-worse"
        )
    if complaint:
        listener(Notice(complaint, "worse"))
    return findings | ({"warning": complaint} if complaint else {})
