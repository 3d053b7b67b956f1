"""The last check of a run: its final model must not be worse than the models that led to it."""

import math
from collections.abc import Sequence

from components.graph.weights import Weights
from runner.events import Listener, Notice, RunError
from runner.training.preparation import PreparedRun
from runner.training.run_folder import Record, read_metrics
from runner.workers.scoring import Scoring

_SAMPLE_FRAMES = 10_000
# A loss is clear if it is above both this share of the objective and this amount.
_ROUNDS_MARGIN = 0.25, 0.1  # the rounds saw other data, so this must cover the noise of a sample
_START_MARGIN = 0.1, 0.02


def _is_clearly_worse(score: float, reference: float, margin: tuple[float, float]) -> bool:
    return not score >= reference - max(margin[0] * abs(reference), margin[1]) and math.isfinite(reference)


def _objective_of_first(records: Sequence[Record]) -> float:
    """The mean over as many rounds as make a sample."""
    total = frames = 0.0
    for record in records:
        if frames < _SAMPLE_FRAMES and record.get("train_objective") is not None:
            total, frames = total + record["train_objective"] * record["frames"], frames + record["frames"]
    return total / frames if frames else math.nan


def _against_rounds(run: PreparedRun, score: float, last_objective: float | None) -> str | None:
    records = read_metrics(run.folder)
    last = _objective_of_first(records[::-1]) if records or last_objective is None else last_objective
    if not math.isfinite(score) or _is_clearly_worse(score, last, _ROUNDS_MARGIN):
        return (
            f"the final model scores {score:.4g} on training data, where the last rounds scored {last:.4g}."
            " Wild values in the features can do this, through batch-norm's statistics"
        )
    if not run.settings.init and _is_clearly_worse(
        score, first := _objective_of_first(records), _ROUNDS_MARGIN
    ):
        return f"the run ends worse than it began: {score:.4g} against {first:.4g}. Try a lower --initial-lr"
    return None


def judge(
    run: PreparedRun,
    scoring: Scoring,
    start: Weights,
    final: Weights,
    result: Record,
    last_objective: float | None,
    tell: Listener,
) -> None:
    """Raise a RunError for a spoilt model. For fine-tuning, add the start's score to `result`."""
    score = scoring.on_training_data(final, _SAMPLE_FRAMES)
    complaints = [_against_rounds(run, score, last_objective)]
    if run.settings.init:
        if "valid" in run.datasets:
            data, score, before = (
                "validation",
                result["valid_objective"],
                scoring.validate(start)["objective"],
            )
        else:
            data, before = "training", scoring.on_training_data(start, _SAMPLE_FRAMES)
        result["initial_objective"] = before
        text = f"the run ends worse than it began: {score:.4g} on {data} data, against {before:.4g}"
        if _is_clearly_worse(score, before, _START_MARGIN):
            complaints.insert(0, f"{text}. Try a lower --initial-lr, in another --out")
        elif score < before:
            tell(Notice(f"{text}, though not by much", "worse"))
    if complaint := next(filter(None, complaints), None):
        if not run.settings.allow_worse:
            raise RunError(
                f"{complaint}\nNo model is saved. To have it all the same, run again with --allow-worse"
            )
        tell(Notice(complaint, "worse"))
        result["warning"] = complaint
