"""long_recordings.json and labels.json: the parts into which a run cut its recordings, with their text.

It keeps to them once it has begun to train. A run that an earlier release began has no such file. It took
each recording whole, and goes on doing so.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from storage.corpus.corpus import Corpus
from storage.corpus.utterance import Utterance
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

    @classmethod
    def of(cls, part: Utterance) -> "Part":
        return cls(part.key, part.start, part.end, part.text or "", part.speaker)


class Labelling(NamedTuple):
    """How a teacher made the parts' text."""

    teacher: str
    digest: str  # of the teacher
    language: str | None  # that it wrote in, if it had a choice
    lost_seconds: dict[str, float]  # of the audio that has no label, by the reason


@dataclass(frozen=True)
class CutsRecord:
    texts: str  # a digest of what was cut
    parts: dict[str, list[Part]]  # by the key of each utterance that was cut
    labelling: Labelling | None = None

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
            labelling = Labelling(**values["labelling"]) if "labelling" in values else None
            return cls(values["texts"], parts, labelling)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise InputError(f"{run_folder.url_of(name)} is damaged, or is not Descant's") from None

    def write(self, run_folder: Folder, name: str) -> None:
        values = {"format": FORMAT, "texts": self.texts, "parts": self.parts}
        if self.labelling:
            values["labelling"] = self.labelling._asdict()
        run_folder.write(name, json.dumps(values, ensure_ascii=False).encode(errors="backslashreplace"))

    def _utterances(self, corpus: Corpus) -> Iterator[Utterance]:
        for whole in corpus:
            if whole.key not in self.parts:
                yield whole
            teacher = self.labelling.teacher if self.labelling else whole.teacher
            for part in self.parts.get(whole.key, ()):
                yield whole._replace(cues=(), teacher=teacher, **part._asdict())

    def apply(self, corpus: Corpus) -> Corpus:
        """Put the parts of each utterance that was cut in its place."""
        cut = Corpus(self._utterances(corpus), corpus.name).by_recording()
        if pair := cut.repeated_key():
            raise InputError(f"{pair[0].label}: a part of a recording would have this key too; rename it")
        return cut
