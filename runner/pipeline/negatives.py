"""Other speech and noise, which a new model learns to call [unk]."""

import io
from collections.abc import Iterator
from itertools import accumulate, takewhile

import numpy as np
import soundfile

from components.language.symbols import UNKNOWN_WORD
from runner.pipeline.survey import Surveyed
from runner.pipeline.workspace import Workspace
from storage.corpus.corpus import Corpus
from storage.corpus.splitting import random_rank
from storage.corpus.utterance import Utterance
from storage.errors import require

# Each piece is one [unk]. Given several, the alignment would call the sounds between them silence.
_PIECE_SECONDS = (0.8, 2.5)
_MIN_SECONDS = 0.3
_MAX_SHARE = 2.0  # of the speech's length

_NOISE_FILE = "noise.wav"
_NOISE_RATE = 16000
_NOISE_SECONDS = 1.5
_NOISE_COUNT = 80


def _piece(source: Utterance, number: int, start: float, end: float) -> Utterance:
    key = f"negative-{source.key}-{number}"
    return source._replace(
        key=key, text=UNKNOWN_WORD, speaker=None, start=source.start + start, end=source.start + end
    )


def _pieces(utterance: Utterance, seconds: float) -> Iterator[Utterance]:
    rng = np.random.default_rng(list(random_rank(utterance.key)))
    start = 0.0
    number = 0
    while seconds - start >= _MIN_SECONDS:
        end = min(start + rng.uniform(*_PIECE_SECONDS), seconds)
        yield _piece(utterance, number, start, end)
        start = end
        number += 1


def _random_gains(rng: np.random.Generator, length: int, knot_count: int) -> np.ndarray:
    """Return a curve that wanders by up to 20 dB."""
    decibels = rng.normal(0, rng.uniform(0, 20), knot_count)
    return 10 ** (np.interp(np.linspace(0, knot_count - 1, length), range(knot_count), decibels) / 20)


def _random_noise(rng: np.random.Generator) -> np.ndarray:
    """Make a noise of any colour and rhythm, which starts and stops in a quiet room."""
    length = int(_NOISE_SECONDS * _NOISE_RATE)
    spectrum = np.fft.rfft(rng.normal(size=length))
    spectrum *= _random_gains(rng, len(spectrum), rng.choice([3, 10, 100, 1000]))
    spectrum /= np.arange(1, len(spectrum) + 1) ** rng.uniform(0, 1)
    noise = np.fft.irfft(spectrum) * _random_gains(rng, length, rng.choice([2, 6, 20]))
    noise[: rng.integers(length // 3)] = 0
    noise[length - rng.integers(length // 3) :] = 0
    peak = 10 ** rng.uniform(-2, -0.2)
    room = rng.normal(0, 10 ** rng.uniform(-4.5, -3), length)
    return noise * peak / np.abs(noise).max() + room


def _made_up_noises(work: Workspace) -> list[Utterance]:
    """Write some noises, since the user's negatives may be speech alone."""
    rng = np.random.default_rng(0)
    data = io.BytesIO()
    samples = np.concatenate([_random_noise(rng) for _ in range(_NOISE_COUNT)])
    soundfile.write(data, samples, _NOISE_RATE, format="WAV")
    if work.folder.size(_NOISE_FILE) != len(data.getvalue()):  # a new stamp would mean new features
        work.folder.write(_NOISE_FILE, data.getvalue())
    recording = Utterance("made-up-noise", work.folder.url_of(_NOISE_FILE))
    return [
        _piece(recording, number, number * _NOISE_SECONDS, (number + 1) * _NOISE_SECONDS)
        for number in range(_NOISE_COUNT)
    ]


def negative_utterances(negatives: Surveyed, speech_hours: float, work: Workspace) -> Corpus:
    """Cut the audio into short utterances of [unk], and take up to twice as much as there is speech."""
    pieces: list[Utterance] = []
    for utterance in negatives.corpus:
        facts = negatives.facts[utterance.key]
        if not facts.is_silent:
            pieces += _pieces(utterance, facts.seconds)
    require(pieces, f"--negatives {negatives.corpus.name}: all its audio is silent or too short")
    pieces.sort(key=lambda piece: random_rank(piece.key))
    wanted_seconds = _MAX_SHARE * 3600 * speech_hours
    seconds_before = accumulate((piece.end - piece.start for piece in pieces), initial=0.0)
    count = sum(1 for _ in takewhile(lambda seconds: seconds < wanted_seconds, seconds_before))
    return Corpus([*pieces[:count], *_made_up_noises(work)], negatives.corpus.name).by_recording()
