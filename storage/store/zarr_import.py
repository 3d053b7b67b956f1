"""Importing zarr without CuPy, which it would load wherever it is installed, at four times its own cost."""

import importlib
import importlib.util
import sys
import threading
from types import ModuleType
from typing import Any

_importing = threading.Lock()


class _DeferredCupy(ModuleType):
    """A stand-in for CuPy, which imports the real one when a program does use zarr on a GPU."""

    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(importlib.import_module("cupy"), name)

    def withdraw(self) -> None:
        if sys.modules.get("cupy") is self:
            del sys.modules["cupy"]


def import_zarr() -> Any:
    """Import zarr and return it, leaving CuPy unloaded."""
    deferred = _DeferredCupy("cupy")
    with _importing:
        if "zarr" not in sys.modules and "cupy" not in sys.modules and importlib.util.find_spec("cupy"):
            sys.modules["cupy"] = deferred
        try:
            import zarr.buffer
        finally:
            deferred.withdraw()
    return zarr
