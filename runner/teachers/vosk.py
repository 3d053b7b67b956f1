"""A Vosk model as a teacher. Its confidence in each word is a posterior in its lattice."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from components.formats.model_folder import ModelFolder
from runner.cluster.digests import files_digest
from runner.recognition.model_files import files_in, gives_word_times
from runner.recognition.transcription import check_model_files, process_memory
from runner.recognition.vosk_worker import Recogniser, VoskModel
from runner.teachers.speech import Detector
from runner.teachers.teacher import Hearing, Teacher, Transcriber
from storage.audio.decoding import Audio
from storage.audio.excerpts import Excerpt
from storage.errors import require


@dataclass(frozen=True, kw_only=True)
class VoskTeacher(Teacher):
    detector = Detector.LOUDNESS
    can_use_gpu = False
    min_confidence = 0.7

    files: tuple[tuple[str, str], ...]  # each one's name in the model's folder, and its path

    @classmethod
    def of(cls, path: str, name: str | None = None) -> "VoskTeacher":
        folder = ModelFolder.for_vosk(path).vosk_layout.folder
        files = files_in(folder)
        check_model_files(files)
        require(
            gives_word_times(files),
            f"--teacher {path} has no word_boundary.int, without which Vosk does not say how sure it is",
        )
        return cls(
            name=name or folder.url,
            digest=str(files_digest(files.values(), list(files))),
            memory_bytes=process_memory(files),
            files=tuple(files.items()),
        )

    def load(self, device: str, threads: int) -> Transcriber:
        return partial(_hear, Recogniser(VoskModel(self.name, dict(self.files), self.digest)))


def _hear(recogniser: Recogniser, audio: Sequence[Audio], language: str | None) -> list[Hearing]:
    hearings = []
    for samples, rate in audio:
        updates = recogniser.recognise(0, Excerpt(iter([samples]), rate, None), start=0.0)
        words = [word for update in updates if update.sentence for word in update.sentence.words]
        confidence = statistics.fmean(word.conf for word in words) if words else 0.0
        hearings.append(Hearing(" ".join(word.word for word in words), confidence, words))
    return hearings
