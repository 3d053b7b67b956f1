"""The folders under data/ that a run makes for itself. A mark tells each from a user's."""

import re

from runner.cluster.digests import MADE
from runner.targets import chain_store
from storage.errors import DamageError
from storage.io.folder import SCRATCH_MARK, Folder, numbered_names
from storage.store import arrays
from storage.store.index import UNFINISHED
from storage.store.reader import Store, is_store
from storage.store.shards import Records

_MARK_TEXT = b"A Descant run made this folder from its inputs, and makes it again if it is lost.\n"
_FORMAT_1_NAMES = ("train", "valid", "train-targets", "valid-targets")
_MANIFESTS = (MADE, chain_store.MANIFEST)


class Scratch:
    def __init__(self, folder: Folder, is_unmarked: bool) -> None:
        """A run folder of format 1 `is_unmarked`."""
        self._folder, self._is_unmarked = folder, is_unmarked
        self._claimed: set[Folder] = set()

    def claim(self, name: str) -> Folder:
        """The folder of that name, or NAME-2 and so on if it is someone else's."""
        own = self._folder / next(filter(self._is_available, numbered_names(name)))
        if not own.exists(SCRATCH_MARK):
            own.write(SCRATCH_MARK, _MARK_TEXT)
        self._claimed.add(own)
        return own

    def _is_available(self, name: str) -> bool:
        folder = self._folder / name
        if folder.exists(SCRATCH_MARK) or not (folder.is_obstructed() or folder.names()):
            return True
        is_stored = any(map(folder.exists, (arrays.METADATA, UNFINISHED, "receipts")))
        return self._is_unmarked and name in _FORMAT_1_NAMES and is_stored

    def discard_damaged(self) -> list[Folder]:
        """Read all that is in use. What is damaged is left unfinished, so that its job makes it again."""
        return [folder for folder in sorted(self._claimed, key=str) if _discard_if_damaged(folder)]


def _discard_if_damaged(folder: Folder) -> bool:
    holds_records = any(map(folder.exists, _MANIFESTS))
    try:
        if holds_records:
            _check_records(folder)
        elif is_store(folder.url) and any(Store(folder).damage()):
            raise DamageError
    except DamageError:
        folder.delete_own("|".join(map(re.escape, _MANIFESTS if holds_records else [arrays.METADATA])))
        return True
    return False


def _check_records(folder: Folder) -> None:
    """A damaged shard is deleted, since a job keeps any shard that has the size it should."""
    if damaged := Records.open(folder).damaged_shards():
        for name in damaged:
            folder.delete(name)
        raise DamageError
    if folder.exists(chain_store.MANIFEST):
        arrays.read_array(folder / "chunks")
