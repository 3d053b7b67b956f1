"""audio.json: the audio that `build` or `adapt` began to train on, by which other audio is noticed."""

from dataclasses import asdict, dataclass, replace

from runner.runs.checkpoint import saved_rounds
from runner.runs.run_folder import read_run
from storage.errors import InputError, require
from storage.io.folder import Folder
from storage.io.json_files import read_json, write_json

FORMAT = 1

_FILE = "audio.json"


@dataclass(frozen=True)
class AudioRecord:
    samples: str  # a digest, like the next
    # Of the files' sizes and times, which vouch for them if a new decoder rounds otherwise.
    stamps: str | None
    began_unchecked: bool = False  # whether the run is older than this file

    @classmethod
    def read(cls, run_folder: Folder) -> "AudioRecord | None":
        if not run_folder.exists(_FILE):
            return None
        values = read_json(run_folder, _FILE)
        require(values.get("format", FORMAT) == FORMAT, f"{run_folder} was written by a newer Descant")
        try:
            return cls(values["samples"], values["stamps"], values["began_unchecked"])
        except KeyError:
            raise InputError(f"{run_folder.url_of(_FILE)} is damaged, or is not Descant's") from None

    @staticmethod
    def delete(run_folder: Folder) -> None:
        run_folder.delete(_FILE)

    def keep_to(self, run_folder: Folder) -> None:
        """Record this audio, or refuse it if the run has already been trained on other audio."""
        earlier = self.read(run_folder)
        run = read_run(run_folder)
        if earlier and run and (run["result"] or saved_rounds(run_folder / "checkpoints")):
            require(
                self.samples == earlier.samples or (self.stamps and self.stamps == earlier.stamps),
                f"{run_folder} was started with other audio: some recordings have changed since."
                " Restore them, or choose another --out",
            )
            return
        record = replace(self, began_unchecked=began_unchecked(run_folder))
        write_json(run_folder, _FILE, {"format": FORMAT, **asdict(record)})


def began_unchecked(run_folder: Folder) -> bool:
    """Tell whether a run began before audio was checked and recorded, and so keeps its older split."""
    record = AudioRecord.read(run_folder)
    return read_run(run_folder) is not None and (record is None or record.began_unchecked)
