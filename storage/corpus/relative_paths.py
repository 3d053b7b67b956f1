"""Which folder the relative paths in a list of recordings start from."""

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from storage.errors import require
from storage.io.streams import absolute, file_stamp, is_command, is_s3

_PATHS_TO_TRY = 20


def _with_parents(folder: str) -> list[str]:
    if not is_s3(folder):
        return [folder, *map(str, Path(folder).parents)]
    parts = folder.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts), 2, -1)]


def find_base(listing: str, paths: Iterable[str], preferred: Sequence[str]) -> str:
    """A corpus is often used from elsewhere, so its own folder and those above it are tried too.

    The first of `preferred` is where such a list's paths are meant to start, and wins if it is among those.
    """
    homes = _with_parents(absolute(listing).rpartition("/")[0] or "/")
    relative = (path for path in paths if not (path.startswith("/") or is_s3(path) or is_command(path)))
    for path in islice(relative, _PATHS_TO_TRY):
        if found := [base for base in (*preferred, *homes) if file_stamp(absolute(path, base))]:
            files = list(dict.fromkeys(_resolved(absolute(path, base)) for base in found))
            require(
                len(files) == 1 or found[0] in homes,
                f"{listing} names {path}, which could be {' or '.join(files[:2])}; give absolute paths",
            )
            return found[0]
    return preferred[0]


def _resolved(path: str) -> str:
    return path if is_s3(path) else str(Path(path).resolve())
