"""Checking the arguments that the recipes share, whether they come from Python or from the command line."""

import difflib
import os
from collections.abc import Mapping
from typing import Any

from runner.sections import TrackingSettings, WorkerSettings
from storage.errors import InputError, require

PathName = str | os.PathLike[str]

DEFAULT_STRENGTH = 0.5

# The settings of `descant train` that each recipe passes on, by their headings in its help.
_MACHINE_FLAGS = {
    section.heading: tuple(section.model_fields) for section in (WorkerSettings, TrackingSettings)
}
RECIPE_FLAGS = {
    "Training": ("epochs", "initial_lr", "minibatch_size", "seed", "allow_worse"),
    **_MACHINE_FLAGS,
}


def training_flags(keywords: Mapping[str, Any]) -> dict[str, str | bool]:
    """Turn keywords into flags as they would be typed, so that a call and a command make the same run."""
    names = [name for section in RECIPE_FLAGS.values() for name in section]
    flags: dict[str, str | bool] = {}
    for name, value in keywords.items():
        if name not in names:
            similar = difflib.get_close_matches(name, names, n=1)
            raise InputError(
                f"unknown setting '{name}'" + (f" (did you mean '{similar[0]}'?)" if similar else "")
            )
        if value is not None:
            flags[name.replace("_", "-")] = value if isinstance(value, bool) else str(value)
    return flags


def check_not_empty(**arguments: object) -> None:
    for name, value in arguments.items():
        require(not isinstance(value, str) or value.strip(), f"--{name} is empty; is a shell variable unset?")


def optional_path(path: PathName | None) -> str | None:
    return None if path is None else os.fspath(path)
