"""long_recordings.json: how a run cut them, which it keeps to once it has begun to train.

A run that an earlier release began has no such file. It took each recording whole, and goes on doing so.
"""

import json
from dataclasses import dataclass
from typing import NamedTuple

from storage.errors import InputError, require
from storage.io.folder import Folder
from storage.io.json_files import read_json

FORMAT = 1


class Part(NamedTuple):
    key: str
    start: float  # seconds into the recording, like the next
    end: float
    text: str
    speaker: str | None


@dataclass(frozen=True)
class CutsRecord:
    texts: str  # a digest of what was cut
    parts: dict[str, list[Part]]  # by the key of each utterance that was cut

    @classmethod
    def read(cls, run_folder: Folder, name: str) -> "CutsRecord | None":
        if not run_folder.exists(name):
            return None
        values = read_json(run_folder, name)
        require(values.get("format", FORMAT) == FORMAT, f"{run_folder} was written by a newer Descant")
        try:
            parts = {
                source: [
                    Part(str(key), float(start), float(end), str(text), speaker)
                    for key, start, end, text, speaker in rows
                ]
                for source, rows in values["parts"].items()
            }
            return cls(values["texts"], parts)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise InputError(f"{run_folder.url_of(name)} is damaged, or is not Descant's") from None

    def write(self, run_folder: Folder, name: str) -> None:
        values = {"format": FORMAT, "texts": self.texts, "parts": self.parts}
        run_folder.write(name, json.dumps(values, ensure_ascii=False).encode())
