"""How loud a recording is, how much of it is silence, and how much of it is clipped."""

from typing import NamedTuple

import numpy as np

from storage.audio.decoding import FULL_SCALE

_FRAMES_PER_SECOND = 50
_LOWEST_DB = -100  # from full scale, like the next
_HIGHEST_DB = 40  # floats may pass full scale
_LOUD_SHARE = 0.01  # of the frames: those whose level is taken for the speech's
_MIN_LOUD_FRAMES = 3  # so that a click is not
_NOISE_SHARE = 0.1  # of the frames: those whose level is taken for the noise's
# Silence is what lies just above the noise, kept within this range below the speech.
_NOISE_MARGIN_DB = 5
_SILENCE_RANGE_DB = (-35, -15)

# Samples are counted by their magnitude, in bins that each are about 1% wide.
_BINS_PER_OCTAVE = 64
_MAGNITUDE_BINS = 24 * _BINS_PER_OCTAVE
_SEARCHED_OCTAVES = 2  # below the peak
_MIN_PEAK = 256  # below it, integers are further apart than the bins
_FLAT_BINS = 2  # since the highest and the lowest integer lie in two
# The harder the clipping, the wider its ripples. Each width, in bins, has the least share of all samples that
# counts, since the peaks of one long vowel can make a smaller pile-up.
_MIN_SHARE_BY_WIDTH = {12: 0.015, 28: 0.04}
_MIN_PILE_UP = 20  # samples
# By what factor a pile-up outnumbers the samples below it.
_FLAT_FACTOR = 2
_FLAT_FACTOR_IF_STEADY = 6
_RIPPLE_FACTOR = 1.3
# A sound is steady if few of its frames lie in this range below the loudest, beside those above it.
_FADING_RANGE_DB = (-20, -3)
_MAX_FADING_SHARE = 0.1


class Levels(NamedTuple):
    speech_db: int  # the power of the loudest frames, from full scale
    silence_share: float  # of the time
    clipped_share: float  # of the samples


def _flat_top_count(counts: np.ndarray, factor: float) -> int:
    """Count the samples at the peak, if they outnumber those of any magnitude in the octave below."""
    at_peak = int(counts[-_FLAT_BINS:].sum())
    below = counts[-_FLAT_BINS - _BINS_PER_OCTAVE : -_FLAT_BINS].max()
    return at_peak if at_peak > factor * below + _MIN_PILE_UP else 0


def _rippled_top_count(counts: np.ndarray, width: int) -> int:
    """Count the samples of a pile-up that a lossy codec or a resampler has spread over so many bins."""
    window = np.ones(width, np.int64)
    bands = np.convolve(counts, window, "valid")
    in_band = bands[width:]
    below = bands[:-width]
    above = (counts.sum() - np.cumsum(counts))[2 * width - 1 :]
    is_pile_up = (in_band > _RIPPLE_FACTOR * below + _MIN_PILE_UP) & (2 * above < in_band)
    # Coarse samples, such as mu-law's, leave some bins empty and crowd into others.
    is_finely_coded = np.convolve(counts == 0, window, "valid")[:-width] <= 1
    return int(in_band[is_pile_up & is_finely_coded].max(initial=0))


class LevelMeter:
    """Takes an utterance's samples a block at a time. It keeps only histograms, whatever the length."""

    def __init__(self, rate: int) -> None:
        self._frame_length = max(1, rate // _FRAMES_PER_SECOND)
        self._held = np.zeros(0, np.float32)  # the samples of a frame that is not yet whole
        self._frames_by_level = np.zeros(_HIGHEST_DB - _LOWEST_DB + 1, np.int64)
        self._samples_by_magnitude = np.zeros(_MAGNITUDE_BINS, np.int64)
        self._sample_count = 0
        self._peak = 0.0

    def add(self, block: np.ndarray) -> None:
        self._count_frames(block)
        self._count_magnitudes(block)

    def _count_frames(self, block: np.ndarray) -> None:
        samples = np.concatenate([self._held, block])
        whole = len(samples) // self._frame_length * self._frame_length
        self._held = samples[whole:]
        frames = samples[:whole].reshape(-1, self._frame_length)
        frames = frames - frames.mean(axis=1, keepdims=True)  # a constant offset is no sound
        powers = np.einsum("ij,ij->i", frames, frames) / (self._frame_length * float(FULL_SCALE) ** 2)
        levels = np.clip(np.rint(10 * np.log10(powers + 1e-20)), _LOWEST_DB, _HIGHEST_DB).astype(int)
        self._frames_by_level += np.bincount(levels - _LOWEST_DB, minlength=len(self._frames_by_level))

    def _count_magnitudes(self, block: np.ndarray) -> None:
        magnitudes = np.abs(block)
        self._sample_count += len(block)
        self._peak = max(self._peak, float(magnitudes.max()))
        high = magnitudes[magnitudes >= max(1, self._peak / 2**_SEARCHED_OCTAVES)]
        bins = np.minimum(_BINS_PER_OCTAVE * np.log2(high), _MAGNITUDE_BINS - 1).astype(int)
        self._samples_by_magnitude += np.bincount(bins, minlength=_MAGNITUDE_BINS)

    def _clipped_count(self, is_steady: bool) -> int:
        """Count the samples that pile up near the peak, where those of speech grow ever fewer.

        Full scale plays no part, since a recording may be turned down after it was clipped.
        """
        if self._peak < _MIN_PEAK:
            return 0
        stop = np.flatnonzero(self._samples_by_magnitude)[-1] + 1
        counts = self._samples_by_magnitude[stop - _SEARCHED_OCTAVES * _BINS_PER_OCTAVE + 1 : stop]
        if is_steady:  # a tone lingers near its peak too, so only a flat top tells
            return _flat_top_count(counts, _FLAT_FACTOR_IF_STEADY)
        if flat_count := _flat_top_count(counts, _FLAT_FACTOR):
            return flat_count
        for width, min_share in _MIN_SHARE_BY_WIDTH.items():
            rippled_count = _rippled_top_count(counts, width)
            if rippled_count >= min_share * self._sample_count:
                return rippled_count
        return 0

    def _is_steady(self, speech_bin: int) -> bool:
        first, stop = (max(speech_bin + decibels, 0) for decibels in _FADING_RANGE_DB)
        fading_count = self._frames_by_level[first:stop].sum()
        loud_count = self._frames_by_level[stop:].sum()
        return fading_count < _MAX_FADING_SHARE * loud_count

    def result(self) -> Levels:
        frames_up_to = np.cumsum(self._frames_by_level)
        frame_count = int(frames_up_to[-1])
        if not frame_count:
            return Levels(speech_db=_LOWEST_DB, silence_share=1.0, clipped_share=0.0)
        loud_count = min(frame_count, max(_MIN_LOUD_FRAMES, _LOUD_SHARE * frame_count))
        speech = int(np.searchsorted(frames_up_to, frame_count - loud_count, "right"))
        noise = int(np.searchsorted(frames_up_to, _NOISE_SHARE * frame_count))
        lowest, highest = _SILENCE_RANGE_DB
        silence = speech + min(max(noise + _NOISE_MARGIN_DB - speech, lowest), highest)
        return Levels(
            speech_db=speech + _LOWEST_DB,
            silence_share=int(frames_up_to[max(silence, 0)]) / frame_count,
            clipped_share=self._clipped_count(self._is_steady(speech)) / self._sample_count,
        )
