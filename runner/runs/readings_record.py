"""readings.json: how a run read the numbers in its transcripts.

A run that an earlier release began has no such file. It trained on digits as noise, and goes on doing so.
"""

import json
from dataclasses import dataclass, field

from storage.errors import require
from storage.io.folder import Folder
from storage.io.json_files import read_json

FORMAT = 1

_FILE = "readings.json"


@dataclass(frozen=True)
class ReadingsRecord:
    language: str | None  # None if numbers were not spelt out
    # By key, the transcripts that had several readings, with those that the alignment chose in their place.
    transcripts: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, run_folder: Folder) -> "ReadingsRecord | None":
        if not run_folder.exists(_FILE):
            return None
        values = read_json(run_folder, _FILE)
        require(values.get("format", FORMAT) == FORMAT, f"{run_folder} was written by a newer Descant")
        transcripts = values.get("transcripts")
        require(
            isinstance(transcripts, dict) and all(isinstance(text, str) for text in transcripts.values()),
            f"{run_folder.url_of(_FILE)} is damaged, or is not Descant's",
        )
        return cls(values.get("language"), values["transcripts"])

    def write(self, run_folder: Folder) -> None:
        values = {"format": FORMAT, "language": self.language, "transcripts": self.transcripts}
        run_folder.write(_FILE, json.dumps(values, indent=1, ensure_ascii=False).encode())
