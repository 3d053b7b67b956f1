"""The suspect transcripts of `descant align`, as a table and as a page that plays them."""

import base64
import io
import os
from collections.abc import Sequence
from pathlib import Path

import soundfile

from components.features.resampling import resample
from experiments.pages.drawing import render
from runner.pipeline.cutting.suspects import Suspect
from storage.audio.decoding import FULL_SCALE, Audio
from storage.audio.excerpts import read_spans
from storage.audio.spans import Span
from storage.corpus.lists.writing import table_bytes
from storage.corpus.utterance import Utterance

_MAX_SHOWN = 100
_MIN_SHOWN = 20  # trusted ones make up this number
_MAX_PLAYED_SECONDS = 30
_LEAD_SECONDS = 3
_RATE = 16000
_COLUMNS = ("id", "path", "start", "end", "confidence", "problem", "text", "heard", "differences", "doubted")


def suspects_table(suspects: Sequence[Suspect]) -> bytes:
    rows: list[Sequence[str]] = [_COLUMNS]
    for suspect in suspects:
        utterance = suspect.utterance
        differences = (f"{written or '()'} > {heard or '()'}" for written, heard in suspect.differences)
        cells = [
            utterance.key,
            os.fspath(utterance.audio),
            f"{utterance.start:.2f}",
            f"{utterance.end:.2f}",
            f"{suspect.confidence:.3f}",
            suspect.problem,
            utterance.text or "",
            suspect.heard,
            "; ".join(differences),
            " ".join(suspect.doubted),
        ]
        rows.append(cells)
    return table_bytes(rows)


def _played_span(utterance: Utterance) -> Span:
    start = utterance.start
    end = utterance.end
    if end <= start:  # it is not spoken, so play what leads up to its place
        start = max(0, end - _LEAD_SECONDS)
    return utterance.span._replace(start=start, end=min(end, start + _MAX_PLAYED_SECONDS))


def _as_url(audio: Audio) -> str:
    samples = resample(audio.samples, audio.rate, _RATE) / FULL_SCALE
    stream = io.BytesIO()
    soundfile.write(stream, samples.clip(-1, 1), _RATE, format="MP3", compression_level=0.8)
    return f"data:audio/mpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"


def suspects_page(suspects: Sequence[Suspect], name: str) -> bytes:
    """The page holds the audio of those that it shows, so it plays wherever it is opened."""
    problem_count = sum(bool(suspect.problem) for suspect in suspects)
    shown = suspects[: min(max(problem_count, _MIN_SHOWN), _MAX_SHOWN)]
    sounds = [""] * len(shown)
    for number, audio in read_spans([_played_span(suspect.utterance) for suspect in shown], str(Path.cwd())):
        if isinstance(audio, Audio) and len(audio.samples):
            sounds[number] = _as_url(audio)
    return render(
        "suspects.html.jinja",
        name=f"Suspect transcripts of {name}",
        rows=list(zip(shown, sounds, strict=True)),
        problem_count=problem_count,
        total_count=len(suspects),
        clock=_clock,
    )
