"""A folder on a local disk or at s3://, with atomic writes and a lock."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import BinaryIO

from storage.errors import InputError
from storage.streams import is_s3, name_os_errors, publish

Bytes = bytes | bytearray | memoryview
LOCK_NAME = ".lock"


def _s3() -> ModuleType:
    from storage import s3

    return s3


class Folder:
    """Names may contain `/`. A write that fails raises an InputError that names the file."""

    def __init__(self, url: "str | Path | Folder") -> None:
        text = str(url)
        if "://" in text and not is_s3(text):
            raise InputError(f"{text}: expected a local path or s3://BUCKET/PATH")
        self.local = None if is_s3(text) else Path(text).expanduser().resolve()
        self.url = text.rstrip("/") if self.local is None else str(self.local)

    def __str__(self) -> str:
        return self.url

    def __repr__(self) -> str:
        return f"Folder({self.url!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Folder) and self.url == other.url

    def __hash__(self) -> int:
        return hash(self.url)

    def __truediv__(self, child: str) -> "Folder":
        return Folder(self.url_of(child))

    def url_of(self, name: str) -> str:
        return f"{self.url}/{name}"

    def read(self, name: str) -> bytes:
        """Raises FileNotFoundError if the file is absent."""
        return (self.local / name).read_bytes() if self.local else _s3().read(self.url_of(name))

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        """A stream whose bytes replace the file, all at once, if the block ends without an error."""
        with name_os_errors("write", self.url_of(name)):
            if self.local:
                (self.local / name).parent.mkdir(parents=True, exist_ok=True)
            with publish(self.local / name) if self.local else _s3().publish(self.url_of(name)) as stream:
                yield stream

    def write(self, name: str, data: Bytes | Sequence[Bytes]) -> None:
        with self.create(name) as stream:
            stream.writelines([data] if isinstance(data, Bytes) else data)

    def size(self, name: str) -> int | None:
        """The file's size, or None if there is no such file."""
        if not self.local:
            found = _s3().stat(self.url_of(name))
            return found and found[0]
        return (self.local / name).stat().st_size if (self.local / name).is_file() else None

    def exists(self, name: str) -> bool:
        if self.local:
            return (self.local / name).exists()
        return self.size(name) is not None or bool((self / name).names())

    def names(self) -> list[str]:
        """The files and folders directly inside, sorted. The lock is not among them."""
        if not self.local:
            names = _s3().names(self.url)
        else:
            names = [path.name for path in self.local.iterdir()] if self.local.is_dir() else []
        return sorted(name for name in names if name != LOCK_NAME)

    def delete(self, name: str) -> None:
        """Delete a file, or a folder with all that it holds. An absent name is no error."""
        if not self.local:
            _s3().delete(self.url_of(name))
            return
        path = self.local / name
        if path.is_dir() and not path.is_symlink():
            for child in path.iterdir():
                Folder(path).delete(child.name)
            with suppress(FileNotFoundError):
                path.rmdir()
        else:
            path.unlink(missing_ok=True)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Be the folder's only writer, or raise an InputError. A dead holder does not keep the lock."""
        if not self.local:
            with _s3().lease(self.url, LOCK_NAME):
                yield
            return
        with name_os_errors("write", self.url):
            self.local.mkdir(parents=True, exist_ok=True)
            # The file stays: deleting it would let two jobs lock two different files.
            handle = os.open(self.local / LOCK_NAME, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{self.url} is locked: another job is writing to it") from None
            yield
        finally:
            os.close(handle)
