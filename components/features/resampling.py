"""Changing the sample rate with Kaldi's short filter.

A better filter would be wrong: what this one lets through shapes the upper bands that a decoder sees.
"""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np

from components.rounding import round_up

FILE_BAND = 0.99  # the share of the band that Kaldi's feature programs keep
LIVE_BAND = 1.0  # the share that its online decoders keep
_ZEROS = 6  # of the sinc function, on each side


def _factors(rate: int, new_rate: int) -> tuple[int, int]:
    """Return the smallest factors of upsampling and downsampling that lead from one rate to the other."""
    divisor = math.gcd(rate, new_rate)
    return new_rate // divisor, rate // divisor


@lru_cache(maxsize=16)
def _filter(up: int, down: int, band: float) -> np.ndarray:
    """Return the taps of the windowed-sinc low-pass filter, at the rate that both rates divide."""
    spacing = max(up, down) / band  # taps between zeros
    half = math.floor(_ZEROS * spacing)
    offsets = np.arange(-half, half + 1) / spacing
    return (np.sinc(offsets) * np.cos(np.pi * offsets / (2 * _ZEROS)) ** 2 / spacing).astype(np.float32)


def resample(samples: np.ndarray, rate: int, new_rate: int, band: float = FILE_BAND) -> np.ndarray:
    """Resample from `rate` to `new_rate`, keeping the share `band` of the lower rate's frequencies."""
    if rate == new_rate or not len(samples):
        return samples
    from scipy.signal import resample_poly

    up, down = _factors(rate, new_rate)
    return resample_poly(samples, up, down, window=_filter(up, down, band))


def resample_blocks(
    blocks: Iterable[np.ndarray], rate: int, new_rate: int, band: float
) -> Iterator[np.ndarray]:
    """Yield, in pieces, what `resample` gives for all the blocks joined."""
    if rate == new_rate:
        yield from blocks
        return
    up, down = _factors(rate, new_rate)
    # In whole periods of both rates, so that every piece has the same phase.
    margin = round_up(len(_filter(up, down, band)) // up + 1, down)
    held = np.zeros(margin, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        ready = (len(held) - 2 * margin) // down * down
        if ready > 0:
            yield resample(held, rate, new_rate, band)[margin * up // down : (margin + ready) * up // down]
            held = held[ready:]
    yield resample(held, rate, new_rate, band)[margin * up // down :]
