"""The lists that a run writes for its user, who may edit one, or pass it back as an input."""

from collections.abc import Iterable

from runner.cluster.stage import Outputs, Stage
from storage.io.folder import Folder, numbered_names
from storage.io.locations import open_folder

LEFT_OUT = "left_out"
SUFFIX = ".txt"


def _may_replace(folder: Folder, name: str, data: bytes, inputs: set[Folder]) -> bool:
    if not folder.exists(name):
        return True
    if folder.size(name) is None:
        return False
    if folder.read(name) == data:
        return True
    return folder / name not in inputs and Stage(folder, name, inputs=None).is_intact()


def write_listing(
    folder: Folder, stem: str, text: str, inputs: Iterable[str] = (), suffix: str = SUFFIX
) -> str:
    """Write STEM.txt, and return its path.

    If that is not as Descant left it, or is one of the files `inputs`, write STEM-2.txt and so on.
    """
    data = text.encode()
    locations = set(map(open_folder, inputs))  # they are equal however their paths are written
    names = numbered_names(stem, suffix=suffix)
    name = next(name for name in names if _may_replace(folder, name, data, locations))
    Stage(folder, name, inputs=None).finish(Outputs({name: data}))
    return folder.url_of(name)
