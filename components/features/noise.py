"""Mixing recorded noise into speech."""

import numpy as np

from components.features.resampling import FILE_BAND, resample
from storage.audio.decoding import Audio

_RATIOS = (5.0, 20.0)  # of speech to noise, in decibels


def with_noise(speech: Audio, noise: Audio, rng: np.random.Generator) -> Audio:
    """Return the speech with the noise added, at a random signal-to-noise ratio of 5 to 20 dB.

    The noise starts at a random point, and repeats if it is short.
    """
    count = int(speech.seconds * noise.rate) + 64
    stretch = noise.samples.take(rng.integers(len(noise.samples)) + np.arange(count), mode="wrap")
    added = np.resize(resample(stretch, noise.rate, speech.rate, FILE_BAND), len(speech.samples))
    if not len(added) or not added.std():
        return speech
    scale = speech.samples.std() / added.std() * 10 ** (-rng.uniform(*_RATIOS) / 20)
    return Audio(speech.samples + np.float32(scale) * added, speech.rate)
