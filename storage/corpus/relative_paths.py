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


def _resolved(path: str) -> str:
    return path if is_s3(path) else str(Path(path).resolve())


def find_base(list_path: str, paths: Iterable[str], preferred: Sequence[str]) -> str:
    """Find the folder in which a list's first relative paths exist.

    A corpus is often used from elsewhere, so after the `preferred` folders, the list's own and those above
    it are tried. The first of `preferred` is where such a list's paths are meant to start.
    """
    around_list = _with_parents(absolute(list_path).rpartition("/")[0] or "/")
    relative = (path for path in paths if not (path.startswith("/") or is_s3(path) or is_command(path)))
    for path in islice(relative, _PATHS_TO_TRY):
        bases = [base for base in (*preferred, *around_list) if file_stamp(absolute(path, base))]
        if bases:
            files = list(dict.fromkeys(_resolved(absolute(path, base)) for base in bases))
            require(
                len(files) == 1 or bases[0] in around_list,
                f"{list_path} names {path}, which could be {' or '.join(files[:2])}; give absolute paths",
            )
            return bases[0]
    return preferred[0]
