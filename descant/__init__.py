"""Descant's public API. Each name is imported on first use, so a program loads only what it needs."""

import importlib
from typing import TYPE_CHECKING, Any

from descant.shadowing import check_packages

if TYPE_CHECKING:
    from components import matrix as matrix
    from experiments.recipes.train import train as train
    from runner.inference.acoustic_model import AcousticModel as AcousticModel
    from storage.codec.compressed import CompressedMatrix as CompressedMatrix
    from storage.errors import InputError as InputError
    from storage.ingest.writer import StoreWriter as StoreWriter
    from storage.store.reader import Store as Store

_MODULE_OF_NAME = {
    "AcousticModel": "runner.inference.acoustic_model",
    "CompressedMatrix": "storage.codec.compressed",
    "InputError": "storage.errors",
    "Store": "storage.store.reader",
    "StoreWriter": "storage.ingest.writer",
    "matrix": "components",
    "train": "experiments.recipes.train",
}
__all__ = list(_MODULE_OF_NAME)

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF_NAME:
            raise AttributeError(f"module 'descant' has no attribute {name!r}")
        check_packages()
        if name == "matrix":
            return importlib.import_module("components.matrix")
        return getattr(importlib.import_module(_MODULE_OF_NAME[name]), name)


def __dir__() -> list[str]:
    return __all__
