"""OpenFst's algorithms, through kaldifst. It cannot share a process with the vosk package."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from components.hmm.fst import Fst, fst_bytes, load_fst
from storage.errors import name_full_disk


class OpenFst:
    """kaldifst exchanges whole FSTs by file name alone, so this needs a `scratch` file of its own."""

    def __init__(self, scratch: Path) -> None:
        import kaldifst

        self.library, self._scratch = kaldifst, scratch

    def give(self, fst: Fst) -> Any:
        self._scratch.unlink(missing_ok=True)  # overwriting makes some file systems flush to the disk
        with name_full_disk(self._scratch.parent):
            self._scratch.write_bytes(fst_bytes(fst))
        return self.library.StdVectorFst.read(str(self._scratch))

    def take(self, fst: Any) -> Fst:
        self._scratch.unlink(missing_ok=True)
        if not fst.write(str(self._scratch)):
            raise OSError(f"cannot write {self._scratch}")
        return load_fst(self._scratch)


@contextmanager
def open_library() -> Iterator[OpenFst]:
    with tempfile.TemporaryDirectory(prefix="descant-") as scratch:
        yield OpenFst(Path(scratch, "fst"))
