"""Changing the sample rate with Kaldi's short filter.

A better filter would be wrong: what this one lets through shapes the upper bands that a decoder sees.
"""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np

from components.rounding import round_up

FILE_BAND, LIVE_BAND = 0.99, 1.0  # the share of the band that Kaldi's feature programs keep, and its decoders
_ZEROS = 6  # of the sinc function, on each side


@lru_cache(maxsize=16)
def _filter(up: int, down: int, band: float) -> np.ndarray:
    """At the rate that both rates divide."""
    spacing = max(up, down) / band  # taps between zeros
    offsets = np.arange(-(half := math.floor(_ZEROS * spacing)), half + 1) / spacing
    return (np.sinc(offsets) * np.cos(np.pi * offsets / (2 * _ZEROS)) ** 2 / spacing).astype(np.float32)


def resample(samples: np.ndarray, rate: int, wanted: int, band: float = FILE_BAND) -> np.ndarray:
    if rate == wanted or not len(samples):
        return samples
    from scipy.signal import resample_poly

    up, down = (own // math.gcd(rate, wanted) for own in (wanted, rate))
    return resample_poly(samples, up, down, window=_filter(up, down, band))


def resample_blocks(
    blocks: Iterable[np.ndarray], rate: int, wanted: int, band: float
) -> Iterator[np.ndarray]:
    """What `resample` gives for all the blocks joined, without joining them."""
    if rate == wanted:
        yield from blocks
        return
    up, down = (own // math.gcd(rate, wanted) for own in (wanted, rate))
    # In whole periods of both rates, so that every piece has the same phase.
    margin = round_up(len(_filter(up, down, band)) // up + 1, down)
    held = np.zeros(margin, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        ready = (len(held) - 2 * margin) // down * down
        if ready > 0:
            yield resample(held, rate, wanted, band)[margin * up // down : (margin + ready) * up // down]
            held = held[ready:]
    yield resample(held, rate, wanted, band)[margin * up // down :]
