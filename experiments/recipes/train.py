"""`descant train`: a network from features and targets."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from experiments.config import load_settings
from experiments.session import run_experiment


class TrainResult(TypedDict):
    """The `result` of run.json. It has scores if something was held out, as far as the objective has them."""

    model: str  # the file's name in the run folder
    finished: float  # seconds since 1970
    rounds: int
    combined: int  # how many of the last rounds' models were averaged
    valid_objective: NotRequired[float]
    valid_accuracy: NotRequired[float]
    valid_xent: NotRequired[float]  # of a chain model's cross-entropy branch


def train(
    experiment_file: str | Path | None = None, /, *, verbose: bool = False, **settings: Any
) -> TrainResult:
    """Do what `descant train` does. The keywords are its flags, with _ for -, and they win over the file.

    With `verbose`, progress goes to stderr.
    """
    run = run_experiment(load_settings(experiment_file, settings), verbose=verbose)
    return cast(TrainResult, run["result"])
