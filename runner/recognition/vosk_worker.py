"""Recognising spans of audio with the vosk package, in a worker process."""

import ctypes
import json
import math
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from components.features.resampling import LIVE_BAND, resample_blocks
from components.formats.model_folder import ModelFolder
from runner.recognition.model_files import ModelFiles, write_model
from storage.annotations.timed_text import Word
from storage.audio.decoding import FULL_SCALE
from storage.audio.excerpts import Excerpt, stream_spans
from storage.audio.spans import Span
from storage.errors import InputError, name_full_disk, require
from storage.io.locations import open_folder
from storage.io.streams import file_stamp, is_s3

_USUAL_RATE = 16_000
_SECONDS_PER_CALL = 0.25
_SECONDS_PER_RECOGNISER = 3600  # its clock is a float32
_SECONDS_PER_LOOKAHEAD_RECOGNISER = 100  # it never forgets a state that it has composed
_SECONDS_PER_REPORT = 30  # of audio, if no sentence ends in them
_M_MXFAST = 1  # from glibc's malloc.h
# Vosk takes these two for granted, whatever the model says.
_VOSK_STRIDE = 3
_VOSK_FRAME_SECONDS = 0.03
_VOSK_FRAMES_PER_ROUND = 20_000  # after so many, it counts frames afresh from the end of a sentence


class VoskModel(NamedTuple):
    name: str  # for messages
    files: ModelFiles
    token: str  # the same for the same files, within a job
    grammar: str | None = None  # a JSON list of the phrases to listen for


class RecognitionJob(NamedTuple):
    model: VoskModel
    spans: Sequence[Span]


class Recognised(NamedTuple):
    text: str
    words: list[Word]  # none if the model has no word_boundary.int
    seconds: float = 0.0  # of audio, in a whole utterance, like the next
    cpu_seconds: float = 0.0  # that Vosk took


class Update(NamedTuple):
    """How far one span of a task has got."""

    span: int  # its place in the task
    sentence: Recognised | None = None
    seconds: float = 0.0  # heard so far
    likely_seconds: float | None = None  # in all
    is_last: bool = False
    error: InputError | None = None
    cpu_seconds: float = 0.0  # in the last, for the whole span


class _Timing(NamedTuple):
    """A model's rates, and where they differ from what Vosk assumes.

    Vosk gives a word's time as the start of its round, plus 30 ms for each frame since. With other frames,
    that can be put right only if the round's start is known. So rounds are ended here, before Vosk would.
    """

    min_rate: int
    pitch_rate: int | None
    scale: float  # from the seconds that Vosk gives within a round, to true ones
    round_seconds: float  # a sentence that ends later than this ends the round

    @classmethod
    def of(cls, folder: ModelFolder) -> "_Timing":
        stride = folder.stride
        assert stride, "every Vosk model has one"
        frame_seconds = stride * folder.frame_shift
        if folder.extractor and stride < _VOSK_STRIDE:
            round_seconds = 0.0  # in a second sentence, Vosk would weigh frames yet to come, and abort
        elif math.isclose(frame_seconds, _VOSK_FRAME_SECONDS):
            round_seconds = math.inf
        else:
            round_seconds = _VOSK_FRAMES_PER_ROUND * frame_seconds - 1
        scale = frame_seconds / _VOSK_FRAME_SECONDS
        return cls(folder.min_sample_rate, folder.pitch_sample_rate, scale, round_seconds)

    def rate_for(self, audio_rate: int) -> int:
        """Return the rate at which to give Vosk this audio."""
        return self.pitch_rate or max(audio_rate, self.min_rate)


def _load(model: VoskModel) -> tuple[Any, _Timing]:
    """Return Vosk's model, and its timing.

    Vosk needs a local folder, but only while it loads.
    """
    import vosk

    vosk.SetLogLevel(-1)
    if tune_malloc := getattr(ctypes.CDLL(None), "mallopt", None):
        tune_malloc(_M_MXFAST, 0)  # or the decoder spends a sixth of its time merging the tokens it has freed
    with tempfile.TemporaryDirectory(prefix="descant-") as scratch, name_full_disk(scratch):
        linked = {
            name: source
            for name, source in model.files.items()
            if isinstance(source, str) and not is_s3(source)
        }
        copied = {name: source for name, source in model.files.items() if name not in linked}
        write_model(copied, open_folder(scratch))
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
        return loaded, _Timing.of(ModelFolder.for_vosk(scratch))


class Recogniser:
    """Vosk's recogniser, kept between utterances, since making one can take a second. Its clock runs on."""

    def __init__(self, model: VoskModel) -> None:
        self._name = model.name
        self._grammar = [model.grammar] if model.grammar else []
        self._model, self._timing = _load(model)
        is_whole = any(name.endswith("HCLG.fst") for name in model.files)
        self._lifetime = _SECONDS_PER_RECOGNISER if is_whole else _SECONDS_PER_LOOKAHEAD_RECOGNISER
        self._restart(self._timing.rate_for(_USUAL_RATE))

    def _restart(self, rate: int) -> None:
        import vosk

        try:
            self._recogniser = vosk.KaldiRecognizer(self._model, rate, *self._grammar)
        except Exception:
            raise InputError(f"Vosk cannot use the graph of {self._name}; its own message says why") from None
        self._recogniser.SetWords(True)
        self._rate = rate
        self._clock = 0.0

    def _sentence(self, result: str, round_start: float, start: float) -> Recognised | None:
        """Parse one of Vosk's results. Returns None if it has no words.

        Its round began `round_start` seconds into an utterance that is `start` seconds into its recording.
        """

        def in_recording(vosk_time: float) -> float:
            in_round = vosk_time - self._clock - round_start
            return abs(round(start + round_start + in_round * self._timing.scale, 2))  # never -0.0

        parsed = json.loads(result)
        words = [
            Word(
                word=entry["word"],
                start=in_recording(entry["start"]),
                end=in_recording(entry["end"]),
                conf=entry["conf"],
            )
            for entry in parsed.get("result", ())
        ]
        return Recognised(parsed["text"], words) if parsed["text"] else None

    def recognise(self, number: int, excerpt: Excerpt, start: float) -> Iterator[Update]:
        """Recognise the job's span of this number, which begins `start` seconds into its recording."""
        rate = self._timing.rate_for(excerpt.rate)
        if rate != self._rate or self._clock > self._lifetime:
            self._restart(rate)
        # Kaldi's dither draws on C's generator, so a result would depend on all that was heard before.
        ctypes.CDLL(None).srand(1)
        round_start = 0.0
        has_ended = False
        seconds = 0.0
        reported = 0.0
        error = None
        cpu_seconds = 0.0
        try:
            blocks = resample_blocks(excerpt.blocks, excerpt.rate, rate, LIVE_BAND)
            for samples in _in_pieces(blocks, int(_SECONDS_PER_CALL * rate)):
                seconds += len(samples) / rate
                started = time.thread_time()
                has_ended = self._recogniser.AcceptWaveform(samples.tobytes())
                sentence = None
                if has_ended and seconds - round_start > self._timing.round_seconds:
                    sentence = self._sentence(self._recogniser.FinalResult(), round_start, start)
                    round_start = seconds
                elif has_ended:
                    sentence = self._sentence(self._recogniser.Result(), round_start, start)
                cpu_seconds += time.thread_time() - started
                if sentence or seconds - reported >= _SECONDS_PER_REPORT:
                    reported = seconds
                    yield Update(number, sentence, seconds, excerpt.likely_seconds)
        except InputError as damage:
            error = damage
        sentence = None
        started = time.thread_time()
        if seconds > round_start:  # with no audio, Vosk would repeat its last result
            if has_ended:  # or FinalResult would do nothing, and the round would run on into the next span
                self._recogniser.AcceptWaveform(b"")
            result = self._recogniser.FinalResult()
            sentence = None if has_ended else self._sentence(result, round_start, start)
        cpu_seconds += time.thread_time() - started
        self._clock += seconds
        yield Update(number, sentence, seconds, seconds, is_last=True, error=error, cpu_seconds=cpu_seconds)


def _in_pieces(blocks: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """Yield 16-bit samples. Where Vosk ends a sentence depends on the pieces, so they all have one size."""
    held = np.zeros(0, np.int16)
    for block in blocks:
        held = np.concatenate([held, np.rint(block).clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16)])
        whole = len(held) // size * size
        yield from held[:whole].reshape(-1, size)
        held = held[whole:]
    if len(held):
        yield held


_recognisers: dict[str, Recogniser] = {}  # the last one, by its model's token


def recognise_spans(working_folder: str, job: RecognitionJob) -> Iterator[Update]:
    """Yield each span's updates, up to its last. A wav.scp's commands run in `working_folder`."""
    model, spans = job
    if model.token not in _recognisers:
        _recognisers.clear()
        _recognisers[model.token] = Recogniser(model)
    # It is put back only at the end, since a cancelled task leaves it in the middle of an utterance.
    recogniser = _recognisers.pop(model.token)
    for number, excerpt in stream_spans(spans, working_folder):
        if isinstance(excerpt, InputError):
            yield Update(number, is_last=True, error=excerpt)
        else:
            yield from recogniser.recognise(number, excerpt, spans[number].start)
    _recognisers[model.token] = recogniser
