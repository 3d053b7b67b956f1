"""build.json: what a model was trained on, which a later graph for it must keep to."""

from dataclasses import asdict, dataclass
from functools import cached_property

from components.hmm.phone_set import PhoneSet
from runner.building.request import Request
from runner.runs.run_folder import check_no_foreign_files, read_run
from runner.training.run import open_run_folder
from storage.errors import InputError, require
from storage.io.folder import Folder
from storage.io.json_files import read_json, write_json

FORMAT = 1
WORK = "building"  # under data/
LEFT_OUT, MISSING_WORDS = "left_out.txt", "missing_words.txt"

_FILE = "build.json"


@dataclass(frozen=True)
class Basis:
    method: dict[str, str | None]  # a value or a digest for each thing that shaped the network
    preset: str
    sample_rate: int
    spells: bool  # whether words are said by their letters
    silences: list[str]
    sounds: list[str]
    unheard: list[str]  # the lexicon's phones that no transcript has
    words: list[str]  # of the lexicon

    @cached_property
    def phones(self) -> PhoneSet:
        return PhoneSet(tuple(self.silences), tuple(self.sounds))

    def write(self, folder: Folder) -> None:
        write_json(folder, _FILE, {"format": FORMAT, **asdict(self)})

    @classmethod
    def read(cls, folder: Folder) -> "Basis":
        values = read_json(folder, _FILE)
        require(values.pop("format", FORMAT) == FORMAT, f"{folder} was written by a newer Descant")
        try:
            return cls(**values)
        except TypeError:
            raise InputError(f"{folder.url_of(_FILE)} is damaged, or is not Descant's") from None


def earlier_basis(request: Request) -> Basis | None:
    """Of the run to go on with. What is not a build's is never replaced."""
    folder = open_run_folder(request.out)
    if not (run := read_run(folder)):
        check_no_foreign_files(folder, has_metrics=False)
    if folder.exists(_FILE):
        basis = Basis.read(folder)
        return basis if run else None
    require(not run, f"{folder} holds a run that `descant build` did not make; choose another --out")
    has_begun = any(name.startswith(WORK) for name in (folder / "data").names())
    for name in ("vosk", "lang", *(() if has_begun else (LEFT_OUT, MISSING_WORDS))):
        is_free = not ((folder / name).is_obstructed() or (folder / name).names())
        require(is_free, f"{folder} already holds {name}, which this run did not write; choose another --out")
    return None


def is_trained(folder: Folder) -> bool:
    return bool((run := read_run(folder)) and run["result"] and all(map(folder.exists, run["outputs"])))
