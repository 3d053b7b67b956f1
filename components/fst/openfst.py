"""OpenFst's algorithms, through kaldifst. It cannot share a process with the vosk package."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from components.fst.files import Fst, fst_bytes, load_fst
from storage.errors import name_full_disk


class OpenFst:
    """kaldifst exchanges whole FSTs by file name alone, so this needs a `scratch` file of its own."""

    def __init__(self, scratch: Path) -> None:
        import kaldifst

        self.library, self._scratch = kaldifst, scratch

    def give_bytes(self, vector_file: bytes) -> Any:
        self._scratch.unlink(missing_ok=True)  # overwriting makes some file systems flush to the disk
        with name_full_disk(self._scratch.parent):
            self._scratch.write_bytes(vector_file)
        return self.library.StdVectorFst.read(str(self._scratch))

    def file_of(self, fst: Any) -> str:
        """It lasts until the next call."""
        self._scratch.unlink(missing_ok=True)
        if not fst.write(str(self._scratch)):
            raise OSError(f"cannot write {self._scratch}")
        return str(self._scratch)

    def give(self, fst: Fst) -> Any:
        return self.give_bytes(fst_bytes(fst))

    def take(self, fst: Any) -> Fst:
        return load_fst(self.file_of(fst))


@contextmanager
def open_library() -> Iterator[OpenFst]:
    with tempfile.TemporaryDirectory(prefix="descant-") as scratch:
        yield OpenFst(Path(scratch, "fst"))
