"""Bytes: Kaldi's wire format and tables, CompressedMatrix, and the feature store."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from storage.codec.compressed import CompressedMatrix
    from storage.errors import InputError
    from storage.ingest.writer import StoreWriter
    from storage.store.reader import Store

__all__ = ["CompressedMatrix", "InputError", "Store", "StoreWriter"]

_MODULES = {
    "CompressedMatrix": "codec.compressed",
    "InputError": "errors",
    "Store": "store.reader",
    "StoreWriter": "ingest.writer",
}


def __getattr__(name: str) -> Any:
    """Names load on first use, so that reading a model file needs none of the store's dependencies."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
