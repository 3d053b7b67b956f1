"""MFCCs and filterbanks, a block of frames at a time."""

from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from components.features.mel_kernel import Tables, band_powers, take_logs
from components.features.mel_options import MelOptions
from storage.errors import require

_BLOCK = 512  # frames; their samples stay in the cache
_NOISE_SAMPLES = 1 << 19
_FLOOR = np.finfo(np.float32).eps


def _window(options: MelOptions) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, options.window)
    hann = 0.5 - 0.5 * np.cos(angles)
    alpha = options.blackman_coeff
    shapes = {
        "povey": hann**0.85,
        "hanning": hann,
        "hamming": 0.08 + 0.92 * hann,
        "sine": np.sin(angles / 2),
        "rectangular": np.ones_like(angles),
        "blackman": hann + (0.5 - alpha) * (np.cos(2 * angles) - 1),
    }
    return shapes[options.window_type].astype(np.float32)


def _triangles(options: MelOptions) -> np.ndarray:
    """Return the mel filters as (frequencies, bins). The last frequency, half the rate, has no weight."""

    def mel(hertz: np.ndarray | float) -> np.ndarray:
        return 1127 * np.log1p(hertz / np.float64(700))

    corners, step = np.linspace(
        mel(options.low_freq), mel(options.top_frequency), options.num_mel_bins + 2, retstep=True
    )
    mels = mel(np.fft.rfftfreq(options.padded_window, 1 / options.sample_frequency))
    weights = np.maximum(1 - np.abs(mels[:, None] - corners[1:-1]) / step, 0)
    weights[-1] = 0
    require(weights.any(axis=0).all(), "--num-mel-bins is too large: some bins hold no frequency")
    return weights.astype(np.float32)


def _cepstra(options: MelOptions) -> np.ndarray:
    """Return the DCT as (bins, cepstra), with the lifter applied."""
    bins = options.num_mel_bins
    transform = np.sqrt(2 / bins) * np.cos(
        np.pi / bins * np.outer(np.arange(bins) + 0.5, np.arange(options.num_ceps))
    )
    if lifter := options.cepstral_lifter:
        transform *= 1 + lifter / 2 * np.sin(np.pi * np.arange(options.num_ceps) / lifter)
    if not options.htk_compat:
        transform[:, 0] /= np.sqrt(2)
    return transform.astype(np.float32)


class MelFeatures:
    """Computes what Kaldi's compute-mfcc-feats or compute-fbank-feats does, with these options."""

    def __init__(self, options: MelOptions) -> None:
        self.options = options
        self._window = _window(options)
        self._triangles = _triangles(options)
        self._cepstra = _cepstra(options) if options.kind == "mfcc" else None
        suits_kernel = (
            options.use_power and options.padded_window.bit_count() == 1 and options.padded_window > 2
        )
        self._tables = Tables.of(self._window, self._triangles) if suits_kernel else None

    def __reduce__(self) -> tuple:
        return MelFeatures, (self.options,)  # arrays that come through Ray cannot be written to

    @cached_property
    def _noise(self) -> np.ndarray:
        """Every window-long stretch of a fixed pool of noise, for the dither to choose from.

        Drawing each sample anew would cost more than all the rest.
        """
        pool = np.random.default_rng(0).standard_normal(_NOISE_SAMPLES, np.float32) * self.options.dither
        return sliding_window_view(pool, self.options.window)

    def _framed(self, samples: np.ndarray) -> tuple[np.ndarray, int]:
        """Return the samples from the start of the first frame on, and how many frames they make."""
        window = self.options.window
        shift = self.options.shift
        if self.options.snip_edges or not len(samples):
            return samples, max(0, (len(samples) - window) // shift + 1)
        padded = np.pad(samples, window + shift, "symmetric")
        return padded[window + shift + shift // 2 - window // 2 :], (len(samples) + shift // 2) // shift

    def _rows(self, samples: np.ndarray, shift: int, count: int) -> np.ndarray:
        """Return a view of `count` frames, one in each row, that start `shift` samples apart."""
        return sliding_window_view(samples, self.options.window)[::shift][:count]

    def compute(self, samples: np.ndarray, seed: int = 0) -> np.ndarray:
        """Return the features of `samples`, which are at the options' rate. `seed` is for the dither."""
        options = self.options
        samples, count = self._framed(np.require(samples, np.float32, ["C", "W"]))
        rng = np.random.Generator(np.random.SFC64(seed)) if options.dither else None
        bands = np.empty((count, options.num_mel_bins), np.float32)
        energies = np.empty(count, np.float32)
        for first in range(0, count, _BLOCK):
            block = slice(first, first + _BLOCK)
            block_samples = samples[first * options.shift :]
            shift = options.shift
            size = len(bands[block])
            if rng:  # frames overlap, and each has noise of its own
                noise = self._noise[rng.integers(len(self._noise), size=size)]
                noise += self._rows(block_samples, shift, size)
                block_samples = noise.ravel()
                shift = options.window
            if self._tables:
                emphasis = np.float32(options.preemphasis_coefficient)
                band_powers(
                    block_samples, shift, self._tables, options.remove_dc_offset, emphasis, bands[block]
                )
            else:
                bands[block] = self._plain_bands(self._rows(block_samples, shift, size))
            if options.use_energy:
                frames = self._centred(self._rows(block_samples, shift, size))
                measured = frames if options.raw_energy else self._shaped(frames)
                np.einsum("ij,ij->i", measured, measured, out=energies[block])
        return self._finished(bands, energies)

    def _centred(self, frames: np.ndarray) -> np.ndarray:
        """Subtract each frame's mean, if the options ask for that."""
        if not self.options.remove_dc_offset:
            return frames
        return frames - np.einsum("ij->i", frames)[:, None] / frames.shape[1]

    def _shaped(self, frames: np.ndarray) -> np.ndarray:
        """Apply pre-emphasis and the window."""
        earlier = np.hstack([frames[:, :1], frames[:, :-1]])
        return (frames - self.options.preemphasis_coefficient * earlier) * self._window

    def _plain_bands(self, frames: np.ndarray) -> np.ndarray:
        """Return the mel energies with NumPy: as the kernel does, but for any size and for magnitudes too."""
        spectra = np.abs(np.fft.rfft(self._shaped(self._centred(frames)), self.options.padded_window))
        return (np.square(spectra) if self.options.use_power else spectra) @ self._triangles

    def _finished(self, bands: np.ndarray, energies: np.ndarray) -> np.ndarray:
        """Turn mel energies and frame energies into features: logarithms, DCT and column order."""
        options = self.options
        if options.use_log_fbank:
            take_logs(bands.reshape(-1), _FLOOR)
        features = bands if self._cepstra is None else bands @ self._cepstra
        if options.use_energy:
            column = np.log(np.maximum(energies, max(_FLOOR, np.float32(options.energy_floor))))
            features = np.column_stack([column, features if self._cepstra is None else features[:, 1:]])
        has_energy_or_c0 = options.use_energy or self._cepstra is not None
        return np.roll(features, -1, axis=1) if options.htk_compat and has_energy_or_c0 else features
