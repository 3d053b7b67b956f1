"""What runs in a worker process. The vosk package and kaldifst crash if one process imports both."""

import ctypes
import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from components.features.resampling import LIVE_BAND, resample_blocks
from components.formats.vosk_folder import VoskFolder
from runner.recognition.model_files import ModelFiles, write_model
from storage.audio.decoding import FULL_SCALE
from storage.audio.excerpts import Excerpt, stream_spans
from storage.audio.spans import Span
from storage.errors import InputError, name_full_disk, require
from storage.io.locations import open_folder
from storage.io.streams import file_stamp, is_s3

_USUAL_RATE = 16_000
_SECONDS_A_CALL = 0.25
_SECONDS_A_RECOGNISER = 3600  # its clock is a float32
_SECONDS_A_REPORT = 30  # of audio, if no sentence ends in them
_M_MXFAST = 1  # from glibc's malloc.h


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


class Update(NamedTuple):
    """How far one span of a task has got."""

    span: int  # its place in the task
    sentence: Recognised | None = None
    seconds: float = 0.0  # heard so far
    likely_seconds: float | None = None  # in all
    is_last: bool = False
    error: InputError | None = None


def _load(model: Model) -> tuple[Any, int]:
    """Vosk's model, and the lowest rate that it takes.

    Vosk needs a local folder, but only while it loads.
    """
    import vosk

    vosk.SetLogLevel(-1)
    if tune_malloc := getattr(ctypes.CDLL(None), "mallopt", None):
        tune_malloc(_M_MXFAST, 0)  # or the decoder spends a sixth of its time merging the tokens it has freed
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

    def _sentence(self, result: str, offset: float) -> Recognised | None:
        found = json.loads(result)
        words = [
            Word(
                own["word"], abs(round(own["start"] + offset, 2)), round(own["end"] + offset, 2), own["conf"]
            )
            for own in found.get("result", ())
        ]
        return Recognised(found["text"], words) if found["text"] else None

    def recognise(self, number: int, excerpt: Excerpt, start: float) -> Iterator[Update]:
        """`start` is the span's, in its recording."""
        rate = max(excerpt.rate, self._least_rate)
        if rate != self._rate or self._clock > _SECONDS_A_RECOGNISER:
            self._begin(rate)
        # Kaldi's dither draws on C's generator, so a result would depend on all that was heard before.
        ctypes.CDLL(None).srand(1)
        offset = start - self._clock
        seconds = reported = 0.0
        error = None
        try:
            blocks = resample_blocks(excerpt.blocks, excerpt.rate, rate, LIVE_BAND)
            for samples in _in_pieces(blocks, int(_SECONDS_A_CALL * rate)):
                seconds += len(samples) / rate
                has_ended = self._recogniser.AcceptWaveform(samples.tobytes())
                sentence = self._sentence(self._recogniser.Result(), offset) if has_ended else None
                if sentence or seconds - reported >= _SECONDS_A_REPORT:
                    reported = seconds
                    yield Update(number, sentence, seconds, excerpt.likely_seconds)
        except InputError as damage:
            error = damage
        self._clock += seconds
        # With no audio, Vosk would repeat its last result.
        sentence = self._sentence(self._recogniser.FinalResult(), offset) if seconds else None
        yield Update(number, sentence, seconds, seconds, is_last=True, error=error)


def _in_pieces(blocks: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """As 16-bit samples. Where Vosk ends a sentence depends on these, so all but the last have one size."""
    held = np.zeros(0, np.int16)
    for block in blocks:
        held = np.concatenate([held, np.rint(block).clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16)])
        whole = len(held) // size * size
        yield from held[:whole].reshape(-1, size)
        held = held[whole:]
    if len(held):
        yield held


_listeners: dict[str, _Listener] = {}  # the last one, by its model's token


def recognise_spans(folder: str, task: tuple[Model, Sequence[Span]]) -> Iterator[Update]:
    """Commands run in `folder`."""
    model, spans = task
    if model.token not in _listeners:
        _listeners.clear()
        _listeners[model.token] = _Listener(model)
    listener = _listeners.pop(model.token)  # a task that is cancelled leaves it in the middle of an utterance
    for number, excerpt in stream_spans(spans, folder):
        if isinstance(excerpt, InputError):
            yield Update(number, is_last=True, error=excerpt)
        else:
            yield from listener.recognise(number, excerpt, spans[number].start)
    _listeners[model.token] = listener
