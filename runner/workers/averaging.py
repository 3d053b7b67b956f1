"""From the replicas' changes to the next model, with add, scale and dot."""

import math
from collections.abc import Iterable, Sequence

from components.network.weights import Weights
from runner.workers.replica import Report

_OBJECTIVE_MARGIN = 1.0  # Kaldi's
_MAX_DROPPED = 0.25
_MAX_CHANGE_RATIO = 10.0
_COLLAPSE = 3.0


def objective_of(totals: dict[str, float]) -> float:
    """The objective a frame, or NaN if no frame was scored."""
    return totals["objective"] / totals["weight"] if totals["weight"] else math.nan


def diverged(reports: Sequence[Report], previous_objective: float | None) -> dict[int, str]:
    """The slots of the replicas to leave out of the average, each with the reason."""
    reasons = {}
    objectives = [objective_of(report.totals) for report in reports]
    floor = -math.inf
    if previous_objective is not None:
        floor = previous_objective - _COLLAPSE * max(1.0, abs(previous_objective))
    for slot, report in enumerate(reports):
        if report.dropped > max(_MAX_DROPPED * report.steps, min(1, report.steps - 1)):
            reasons[slot] = f"{report.dropped} of its {report.steps} updates were not finite"
        elif not math.isfinite(report.squared_change):
            reasons[slot] = "its model is not finite"
        elif objectives[slot] < floor:
            reasons[slot] = f"its objective fell from {previous_objective:.3g} to {objectives[slot]:.3g}"
    healthy = [slot for slot in range(len(reports)) if slot not in reasons]
    best = max((objectives[slot] for slot in healthy if math.isfinite(objectives[slot])), default=-math.inf)
    squares = sorted(reports[slot].squared_change for slot in healthy)
    for slot in healthy:
        typical = squares[(len(squares) - 1) // 2]
        if objectives[slot] < best - max(_OBJECTIVE_MARGIN, abs(best) / 2):
            reasons[slot] = f"its objective is {objectives[slot]:.3g}, and the best is {best:.3g}"
        elif reports[slot].squared_change > _MAX_CHANGE_RATIO**2 * typical > 0:
            reasons[slot] = f"it moved more than {_MAX_CHANGE_RATIO:g} times as far as the others"
    return reasons


def total(changes: Iterable[Weights]) -> Weights:
    """The sum of the changes, in order. It holds only the sum and one term at a time."""
    terms = iter(changes)
    result = next(terms).copy()
    for term in terms:
        result.add(term)
    return result


def drift(reports: Sequence[Report], mean_change: Weights) -> float:
    """The root-mean-square distance of the replicas from their mean."""
    mean_square = sum(report.squared_change for report in reports) / len(reports)
    return math.sqrt(max(0.0, mean_square - mean_change.dot(mean_change))) if len(reports) > 1 else 0.0


def look_ahead(model: Weights, velocity: Weights, momentum: float) -> Weights:
    """Where the replicas start: Nesterov's point, as in BMUF (Chen and Huo, 2016) and DiLoCo."""
    return model.copy().add(velocity, momentum) if momentum else model


def advance(model: Weights, velocity: Weights, mean_change: Weights, momentum: float) -> None:
    """Update `velocity` and `model` in place with a round's mean change.

    With no momentum this is plain averaging. Statistics are always averaged plainly.
    """
    model.add(velocity.scale(momentum).add(mean_change))
    velocity.statistics[:] = 0
