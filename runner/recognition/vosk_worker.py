"""What runs in a worker process. The vosk package and kaldifst crash if one process imports both."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from components.features.resampling import LIVE_BAND, resample
from components.formats.vosk_folder import VoskFolder
from runner.recognition.model_files import ModelFiles, write_model
from storage.audio.clips import Span, read_spans
from storage.audio.decoding import FULL_SCALE, Audio
from storage.errors import InputError, name_full_disk, require
from storage.io.locations import open_folder
from storage.io.streams import file_stamp, is_s3

_USUAL_RATE = 16_000
_SECONDS_A_CALL = 0.25
_SECONDS_A_RECOGNISER = 3600  # its clock is a float32


class Model(NamedTuple):
    name: str  # for messages
    files: ModelFiles
    token: str  # the same for the same files, within a job


class Word(NamedTuple):
    word: str
    start: float  # seconds into the recording
    end: float
    conf: float


class Recognised(NamedTuple):
    text: str
    words: list[Word]  # none if the model has no word_boundary.int


def _load(model: Model) -> tuple[Any, int]:
    """Vosk's model, and the lowest rate that it takes.

    Vosk needs a local folder, but only while it loads.
    """
    import vosk

    vosk.SetLogLevel(-1)
    with tempfile.TemporaryDirectory(prefix="descant-") as scratch, name_full_disk(scratch):
        linked = {name: own for name, own in model.files.items() if isinstance(own, str) and not is_s3(own)}
        write_model(
            {name: own for name, own in model.files.items() if name not in linked}, open_folder(scratch)
        )
        for name, source in linked.items():
            require(
                file_stamp(source),
                f"a worker cannot see {source}: use a file system that all nodes share, or s3://",
            )
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).symlink_to(source)
        try:
            loaded = vosk.Model(model_path=scratch)  # by a path, it never downloads
        except Exception:  # it raises nothing more particular, and prints the cause
            raise InputError(f"Vosk cannot load {model.name}; its own message says why") from None
        return loaded, VoskFolder(scratch).least_rate


class _Listener:
    """A recogniser can take a second to make. After a final result it is as new, but for its clock."""

    def __init__(self, model: Model) -> None:
        self._name, (self._model, self._least_rate) = model.name, _load(model)
        self._begin(max(_USUAL_RATE, self._least_rate))

    def _begin(self, rate: int) -> None:
        import vosk

        try:
            self._recogniser, self._rate, self._clock = vosk.KaldiRecognizer(self._model, rate), rate, 0.0
        except Exception:
            raise InputError(f"Vosk cannot use the graph of {self._name}; its own message says why") from None
        self._recogniser.SetWords(True)

    def _results(self, samples: np.ndarray) -> Iterator[str]:
        size = int(_SECONDS_A_CALL * self._rate)
        for first in range(0, len(samples), size):
            block = np.rint(samples[first : first + size]).clip(-FULL_SCALE, FULL_SCALE - 1)
            if self._recogniser.AcceptWaveform(block.astype(np.int16).tobytes()):
                yield self._recogniser.Result()
        yield self._recogniser.FinalResult()

    def recognise(self, audio: Audio, start: float) -> Recognised:
        if not len(audio.samples):  # Vosk would repeat its last result
            return Recognised("", [])
        if (rate := max(audio.rate, self._least_rate)) != self._rate or self._clock > _SECONDS_A_RECOGNISER:
            self._begin(rate)
        samples, offset = resample(audio.samples, audio.rate, rate, LIVE_BAND), start - self._clock
        results = list(map(json.loads, self._results(samples)))
        self._clock += len(samples) / rate
        words = [
            Word(
                own["word"], abs(round(own["start"] + offset, 2)), round(own["end"] + offset, 2), own["conf"]
            )
            for result in results
            for own in result.get("result", ())
        ]
        return Recognised(" ".join(filter(None, (result["text"] for result in results))), words)


_listeners: dict[str, _Listener] = {}  # the last one, by its model's token


def recognise_spans(folder: str, task: tuple[Model, Sequence[Span]]) -> list[Recognised | InputError]:
    """Commands run in `folder`."""
    model, spans = task
    if model.token not in _listeners:
        _listeners.clear()
        _listeners[model.token] = _Listener(model)
    results = {
        number: audio
        if isinstance(audio, InputError)
        else _listeners[model.token].recognise(audio, spans[number].start)
        for number, audio in read_spans(spans, folder)
    }
    return [results[number] for number in range(len(spans))]
