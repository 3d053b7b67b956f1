"""OpenFst's algorithms on acceptors, through kaldifst.

A process that has imported kaldifst crashes if it imports vosk too, so use this only in one of its own.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from components.fst.fst import Fst
from components.fst.reading import load_acceptor
from components.fst.writing import vector_bytes
from storage.errors import name_full_disk


class OpenFst:
    """The kaldifst module, and conversions to and from its FSTs, which must go through a file."""

    def __init__(self, scratch_file: Path) -> None:
        import kaldifst

        self.library = kaldifst
        self._path = scratch_file

    def to_library(self, acceptor: Fst) -> Any:
        self._path.unlink(missing_ok=True)  # overwriting makes some file systems flush to the disk
        with name_full_disk(self._path.parent):
            self._path.write_bytes(vector_bytes(acceptor))
        return self.library.StdVectorFst.read(str(self._path))

    def from_library(self, acceptor: Any) -> Fst:
        self._path.unlink(missing_ok=True)
        if not acceptor.write(str(self._path)):
            raise OSError(f"cannot write {self._path}")
        return load_acceptor(self._path)


@contextmanager
def open_openfst() -> Iterator[OpenFst]:
    with tempfile.TemporaryDirectory(prefix="descant-") as scratch:
        yield OpenFst(Path(scratch, "fst"))
