"""`descant train`."""

from pathlib import Path
from typing import Any


def train(experiment_file: str | Path | None = None, /, **settings: Any) -> dict[str, Any]:
    """What `descant train` does. Keywords are its flags, with _ for -. Returns the `result` of run.json."""
    from experiments.config import load_settings
    from experiments.session import run_experiment

    return run_experiment(load_settings(experiment_file, settings))["result"]
