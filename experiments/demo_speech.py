"""Recordings of a made-up language, from a small formant synthesiser. No real speech goes into them."""

from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import iirpeak, lfilter

RATE = 16_000
WORDS = "ami elo fasu infa lume mano nefi osa sule ulan sima folen".split()  # noqa: SIM905

# Each letter's resonances in hertz, and its loudness. Those that hiss have no pitch.
_LETTERS = {
    "a": ((750, 1250, 2600), 1.0),
    "e": ((480, 1900, 2550), 0.9),
    "i": ((290, 2300, 3000), 0.7),
    "o": ((500, 880, 2500), 0.9),
    "u": ((310, 750, 2300), 0.7),
    "l": ((380, 1350, 2900), 0.5),
    "m": ((230, 1050, 2100), 0.3),
    "n": ((260, 1650, 2700), 0.3),
    "f": ((1500, 3200, 4300), 0.1),
    "s": ((4800, 5800, 6800), 0.25),
}
_HISSES = "fs"
_OVERLAP = 320  # samples in which one letter fades into the next


def _letter(letter: str, pitch: float, size: float, rng: np.random.Generator) -> np.ndarray:
    peaks, loudness = _LETTERS[letter]
    count = int(RATE * rng.uniform(0.09, 0.17))
    pulses = np.diff(np.floor(np.arange(count + 1) * pitch * rng.uniform(0.9, 1.1) / RATE))
    source = rng.normal(size=count) if letter in _HISSES else pulses
    hertz = np.array(peaks) / size * rng.uniform(0.95, 1.05, 3)
    sound = sum(lfilter(*iirpeak(resonance, 8, RATE), source) for resonance in hertz)
    fades = np.minimum(np.minimum(np.arange(count), np.arange(count)[::-1]) / _OVERLAP, 1)
    return loudness * fades * sound / np.std(sound)


def say_with_times(words: list[str], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Synthesise words in a new voice, with a little noise. Also returns each one's start and end."""
    pitch = rng.uniform(90, 220)
    size = rng.uniform(0.93, 1.07)  # of the vocal tract
    samples = np.zeros(int(0.2 * RATE))
    times = []
    for word in words:
        start = len(samples)
        for letter in word:
            sound = _letter(letter, pitch, size, rng)
            samples[-_OVERLAP:] += sound[:_OVERLAP]
            samples = np.append(samples, sound[_OVERLAP:])
        times.append((start, len(samples)))
        samples = np.append(samples, np.zeros(int(RATE * rng.choice([0, 0, 0.15]))))
    samples = np.append(samples, np.zeros(int(0.2 * RATE)))
    samples = rng.uniform(0.02, 0.08) * (samples + rng.normal(0, 0.03, len(samples)))
    return samples, (np.array(times) - _OVERLAP / 2) / RATE


def say(words: list[str], rng: np.random.Generator) -> np.ndarray:
    return say_with_times(words, rng)[0]


def write_recordings(folder: Path, count: int, seed: int) -> None:
    """Write recordings of random words, each with its transcript beside it."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    for number in range(count):
        words = rng.choice(WORDS, rng.integers(2, 6)).tolist()
        soundfile.write(folder / f"{folder.name}{number:03}.wav", say(words, rng), RATE)
        (folder / f"{folder.name}{number:03}.txt").write_text(" ".join(words) + "\n")
