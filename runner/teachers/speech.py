"""Finding the speech in a recording, and cutting it at pauses into passages that a teacher can take."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from components.features.resampling import LIVE_BAND, resample_blocks
from storage.audio.decoding import FULL_SCALE

RATE = 16000  # of the detectors, and of the teachers from the hub

_FRAME = 512  # samples
_FRAME_SECONDS = _FRAME / RATE
_FRAMES_AT_ONCE = 4096

_MAYBE_SPEECH = 0.35  # a frame's score, like the next
_SURELY_SPEECH = 0.5

# In frames.
_MIN_SPEECH = 6  # 0.2 s
_LONG_PAUSE = 47  # 1.5 s, which is left out
_MARGIN = 12  # 0.4 s, that stays on each side of speech
_USUAL_PAUSE = 15
_MIN_LAST_PART = 62  # 2 s
# Speech is cut twice: into what nearly fills Whisper's 30 s, and that into what is good to train on.
_PART_LENGTHS = ((720, 875), (125, 440))

_MAX_RANGE_DB = 50  # below the loud frames. Digital silence is no guide to a recording's noise
_PAUSE_SHARE_OF_RANGE = 0.2
_SILENT_DB = 10
# Speech swells and fades with each syllable, in every band. Noise and much music do not.
_BAND_EDGES = (6, 24, 64, 120)  # in bins of 31 Hz
_MIN_SWELL_DB = 3.0


class Detector(StrEnum):
    """How speech is told from the rest."""

    SILERO = "silero"  # a network, which passes over music and noise too
    LOUDNESS = "loudness"  # needs no extra, and takes music with a beat for speech


class Speech(NamedTuple):
    """A stretch of speech between two pauses."""

    start: float  # seconds into the audio that was searched, like the next
    end: float
    seconds: float  # without its pauses


def _swell(frames: np.ndarray) -> np.ndarray:
    """Return how many decibels the bands usually stray from their running means, around each frame."""
    from scipy.ndimage import uniform_filter1d

    powers = np.abs(np.fft.rfft(frames * np.hanning(_FRAME))) ** 2
    bands = np.add.reduceat(powers, _BAND_EDGES, axis=1)[:, :-1]
    decibels = 10 * np.log10(bands / _FRAME + 1)
    strays = decibels - uniform_filter1d(decibels, _USUAL_PAUSE, axis=0)
    return np.sqrt(uniform_filter1d(np.mean(strays**2, axis=1), _LONG_PAUSE).clip(min=0))


def _loudness_scores(samples: np.ndarray) -> np.ndarray:
    frames = samples.reshape(-1, _FRAME)
    decibels = 10 * np.log10(frames.var(axis=1) + 1)
    quiet, loud = np.percentile(decibels, [5, 95])
    quiet = max(quiet, loud - _MAX_RANGE_DB)
    threshold = max(quiet + _PAUSE_SHARE_OF_RANGE * (loud - quiet), _SILENT_DB)
    scores = 0.5 + np.arctan((decibels - threshold) / 3) / np.pi
    return np.where(_swell(frames) >= _MIN_SWELL_DB, scores, 0.0)


def _silero_scores(samples: np.ndarray) -> np.ndarray:
    from faster_whisper.vad import get_vad_model

    return get_vad_model()((samples / FULL_SCALE).astype(np.float32)).ravel()


def _frames(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield whole frames, a few minutes at a time. The last yield is never a short remainder."""
    size = _FRAMES_AT_ONCE * _FRAME
    held: list[np.ndarray] = []
    count = 0
    for block in blocks:
        held.append(block)
        count += len(block)
        while count >= 2 * size:
            samples = np.concatenate(held)
            yield samples[:size]
            held = [samples[size:]]
            count -= size
    if count >= _FRAME:
        yield np.concatenate(held)[: count - count % _FRAME]


def _cuts(smoothed: np.ndarray, first: int, stop: int, lengths: tuple[int, int]) -> list[int]:
    """Return the frames between which the parts lie. Each cut is in the clearest pause that is in reach."""
    shortest, longest = lengths
    cuts = [first]
    while stop - cuts[-1] > longest:
        earliest = cuts[-1] + shortest
        latest = min(cuts[-1] + longest, stop - _MIN_LAST_PART)
        cuts.append(earliest + int(smoothed[earliest:latest].argmin()))
    return [*cuts, stop]


def _between_long_pauses(speech_frames: np.ndarray) -> Iterator[tuple[int, int]]:
    for frames in np.split(speech_frames, np.flatnonzero(np.diff(speech_frames) > _LONG_PAUSE) + 1):
        yield int(frames[0]) - _MARGIN, int(frames[-1]) + 1 + _MARGIN


def cut_at_pauses(scores: np.ndarray) -> list[Speech]:
    """Cut audio into speech of 14 s at most. `scores` tell, from 0 to 1, whether each frame is speech."""
    speech_frames = np.flatnonzero(scores >= _MAYBE_SPEECH)
    if len(speech_frames) < _MIN_SPEECH:
        return []
    smoothed = np.convolve(scores, np.hanning(_USUAL_PAUSE), "same")
    parts = [(max(first, 0), min(stop, len(scores))) for first, stop in _between_long_pauses(speech_frames)]
    for lengths in _PART_LENGTHS:
        parts = [part for first, stop in parts for part in pairwise(_cuts(smoothed, first, stop, lengths))]

    found = []
    for first, stop in parts:
        frames = first + np.flatnonzero(scores[first:stop] >= _MAYBE_SPEECH)
        if len(frames) >= _MIN_SPEECH and scores[frames].max() >= _SURELY_SPEECH:
            start = max(first, int(frames[0]) - _MARGIN) * _FRAME_SECONDS
            end = min(stop, int(frames[-1]) + 1 + _MARGIN) * _FRAME_SECONDS
            found.append(Speech(round(start, 3), round(end, 3), round(len(frames) * _FRAME_SECONDS, 3)))
    return found


def find_speech(blocks: Iterable[np.ndarray], rate: int, detector: Detector) -> list[Speech]:
    """Read all of some audio, and cut it. Only a score for each frame is held, and not its samples."""
    score = _silero_scores if detector is Detector.SILERO else _loudness_scores
    scores = [score(samples) for samples in _frames(resample_blocks(blocks, rate, RATE, LIVE_BAND))]
    return cut_at_pauses(np.concatenate(scores)) if scores else []
