"""The folders under data/ that a run makes for itself. A mark tells each from a user's."""

from runner.cluster.stage import RECEIPTS, RECORDS, Stage
from runner.targets import chain_store
from storage.errors import DamageError
from storage.io.folder import SCRATCH_MARK, Folder, numbered_names
from storage.store import arrays
from storage.store.index import UNFINISHED
from storage.store.reader import Store, is_store
from storage.store.shards import Records

_MARK_TEXT = b"A Descant run made this folder from its inputs, and makes it again if it is lost.\n"
_FORMAT_1_NAMES = ("train", "valid", "train-targets", "valid-targets")


class Scratch:
    def __init__(self, folder: Folder, is_unmarked: bool = False) -> None:
        """`is_unmarked` is for a run folder of format 1, whose folders have no mark."""
        self._folder = folder
        self._is_unmarked = is_unmarked
        self._claimed: set[Folder] = set()

    def claim(self, name: str) -> Folder:
        """Mark and return the folder of that name, or NAME-2 and so on if it is someone else's."""
        folder = self._folder / next(filter(self._is_available, numbered_names(name)))
        if not folder.exists(SCRATCH_MARK):
            folder.write(SCRATCH_MARK, _MARK_TEXT)
        self._claimed.add(folder)
        return folder

    def _is_available(self, name: str) -> bool:
        folder = self._folder / name
        if folder.exists(SCRATCH_MARK) or not (folder.is_obstructed() or folder.names()):
            return True
        is_stored = any(map(folder.exists, (arrays.METADATA, UNFINISHED, RECEIPTS)))
        return self._is_unmarked and name in _FORMAT_1_NAMES and is_stored

    def discard_damaged(self) -> list[Folder]:
        """Check all the claimed folders, and mark the damaged ones as unfinished. Returns those."""
        return [folder for folder in sorted(self._claimed, key=str) if _discard_if_damaged(folder)]


def _discard_if_damaged(folder: Folder) -> bool:
    records_stage = Stage(folder, RECORDS, inputs=None)
    holds_records = records_stage.receipt() is not None
    try:
        if holds_records:
            _check_records(folder)
        elif is_store(folder.url) and any(Store(folder).damage()):
            raise DamageError
    except DamageError:
        if holds_records:
            records_stage.forget()
        else:
            folder.delete(arrays.METADATA)
        return True
    return False


def _check_records(folder: Folder) -> None:
    if Records.open(folder).damaged_shards():
        raise DamageError
    if folder.exists(chain_store.MANIFEST):
        arrays.read_array(folder / "chunks")
