"""Descant's public API. Each name is imported on first use, so a program loads only what it needs."""

import importlib
import runpy
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from components import matrix
    from experiments import train
    from runner import AcousticModel
    from storage import CompressedMatrix, InputError, Store, StoreWriter

__all__ = ["AcousticModel", "CompressedMatrix", "InputError", "Store", "StoreWriter", "matrix", "train"]

_PACKAGES = {
    "AcousticModel": "runner",
    "CompressedMatrix": "storage",
    "InputError": "storage",
    "Store": "storage",
    "StoreWriter": "storage",
    "matrix": "components",
    "train": "experiments",
}
# Loaded by its path, since `experiments` may be the very name that is hidden.
_shadowing = runpy.run_path(str(Path(__file__).parent / "experiments" / "shadowing.py"))


def __getattr__(name: str) -> Any:
    if name not in _PACKAGES:
        raise AttributeError(f"module 'descant' has no attribute {name!r}")
    _shadowing["check_packages"]()
    globals()[name] = getattr(__import__(_PACKAGES[name], fromlist=[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__


def _main() -> None:
    """The `descant` command."""
    _shadowing["exit_if_shadowed"]()
    importlib.import_module("experiments.cli").main()


if __name__ == "__main__":
    _main()
