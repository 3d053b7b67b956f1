"""Numba's cache of machine code, made to compile each kernel once on a machine."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from components import rounding

_LOCK_TIMEOUT = 300.0  # seconds; the process that is compiling may have been stopped


def _digest() -> str:
    """Return a digest of the processor and of the backends' source, to key the cache by.

    Numba looks only at a kernel's own file, though it inlines code and constants from the others.
    """
    digest = hashlib.sha256(repr(cpu_target.target_context.codegen().magic_tuple()).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        if "cuda" not in path.parts[-2:]:
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _find_folder() -> Path | None:
    """Return the folder that holds the stamp and the lock, or None if Numba has nowhere to write."""
    try:
        return Path(FunctionCache(rounding.ceil_div).cache_path)
    except RuntimeError:  # Numba finds no folder that it may write to
        logging.getLogger(__name__).warning(
            "note: each process compiles its kernels again; set NUMBA_CACHE_DIR to"
            " a writable folder to keep them"
        )
        return None


_DIGEST = _digest()
_FOLDER = _find_folder()
_STAMP = Path(_FOLDER or "", f"kernels-{_DIGEST}")
_LOCK = FileLock(Path(_FOLDER or "", "kernels.lock"), _LOCK_TIMEOUT, thread_local=False)


class _SharedCache(FunctionCache):
    """A cache in which a miss takes a lock until the kernel is saved, so that other processes find it."""

    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher.py_func)
        self._compile = dispatcher.compile
        self._held = ExitStack()
        dispatcher._cache = self  # noqa: SLF001
        dispatcher.compile = self.compile

    def compile(self, sig: Any) -> Any:
        with global_compiler_lock, self._held:
            return self._compile(sig)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return super()._index_key(sig, codegen), _DIGEST

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            if overload := super().load_overload(sig, target_context):
                return overload
        except (AttributeError, ImportError):  # an older release's index names a type that is gone
            self.flush()
        with suppress(OSError, NotImplementedError):  # without the lock, the work is only done twice
            self._held.enter_context(_LOCK)
        return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        super().save_overload(sig, data)
        _STAMP.touch()


def cached(compiler: Callable[[Callable], Any]) -> Callable[[Callable], Any]:
    """Wrap a decorator such as `numba.njit(...)`, so that what it compiles goes into the shared cache."""

    def decorate(function: Callable) -> Any:
        dispatcher = compiler(function)
        if _FOLDER:
            _SharedCache(dispatcher)
        return dispatcher

    return decorate


def is_cold() -> bool:
    """Whether nothing of this release has been compiled here yet."""
    return not _STAMP.exists()
