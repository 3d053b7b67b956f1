"""From samples to the energies of mel bands, with one frame in each lane of the processor's vectors.

A library's FFT takes one frame at a time, and alone costs more than all of this.
"""

from typing import NamedTuple

import numpy as np

from components.backends.cpu.jit import f32, kernel

LANES = 32


class Tables(NamedTuple):
    window: np.ndarray
    turns: np.ndarray  # cosines and sines of the first half of the circle
    places: np.ndarray  # where the transform leaves each frequency
    triangles: np.ndarray  # (bins, frequencies)
    spans: np.ndarray  # of the frequencies that each bin weighs

    @classmethod
    def of(cls, window: np.ndarray, triangles: np.ndarray) -> "Tables":
        """`triangles` is (frequencies, bins), for a transform whose size is a power of two."""
        half = len(triangles) - 1
        angles, bits = np.pi * np.arange(half) / half, half.bit_length() - 1
        places = np.array([int(f"{number:0{bits}b}"[::-1], 2) for number in range(half)])
        spans = np.array([np.flatnonzero(weights)[[0, -1]] + (0, 1) for weights in triangles.T])
        turns = np.array([np.cos(angles), -np.sin(angles)], np.float32)
        return cls(window, turns, places, np.ascontiguousarray(triangles.T), spans)


@kernel
def _butterfly(upper: np.ndarray, lower: np.ndarray, cosine: np.float32, sine: np.float32) -> None:
    """Each has the lanes' real parts, and then their imaginary ones."""
    for lane in range(LANES):
        a, b, c, d = upper[lane], upper[LANES + lane], lower[lane], lower[LANES + lane]
        upper[lane], upper[LANES + lane] = a + c, b + d
        lower[lane], lower[LANES + lane] = (
            (a - c) * cosine - (b - d) * sine,
            (a - c) * sine + (b - d) * cosine,
        )


@kernel
def _transform(points: np.ndarray, turns: np.ndarray) -> None:
    """In place, by decimation in frequency."""
    reach = len(points) // 2
    while reach:
        for first in range(0, len(points), 2 * reach):
            for step in range(reach):
                turn = step * (len(points) // reach)
                _butterfly(points[first + step], points[first + step + reach], turns[0, turn], turns[1, turn])
        reach //= 2


@kernel
def _powers(points: np.ndarray, tables: Tables, powers: np.ndarray) -> None:
    """Even samples were transformed as real parts and odd ones as imaginary. This takes them apart."""
    for frequency in range(len(points)):
        own, mirror = points[tables.places[frequency]], points[tables.places[-frequency]]
        cosine, sine, out = tables.turns[0, frequency], tables.turns[1, frequency], powers[frequency]
        for lane in range(LANES):
            odd_real, odd_imaginary = own[LANES + lane] + mirror[LANES + lane], mirror[lane] - own[lane]
            real = own[lane] + mirror[lane] + odd_real * cosine - odd_imaginary * sine
            imaginary = own[LANES + lane] - mirror[LANES + lane] + odd_real * sine + odd_imaginary * cosine
            out[lane] = f32(0.25) * (real * real + imaginary * imaginary)


@kernel
def _shape(
    frame: np.ndarray, window: np.ndarray, centres: bool, emphasis: np.float32, out: np.ndarray
) -> None:
    mean = f32(0)
    for sample in frame:
        mean += sample
    mean *= f32(centres / len(frame))
    out[0] = (frame[0] - mean) * (f32(1) - emphasis) * window[0]
    later, earlier, weights, rest = frame[1:], frame[:-1], window[1:], out[1:]
    for at in range(len(later)):
        rest[at] = ((later[at] - mean) - emphasis * (earlier[at] - mean)) * weights[at]


@kernel
def band_powers(
    samples: np.ndarray, shift: int, tables: Tables, centres: bool, emphasis: np.float32, bands: np.ndarray
) -> None:
    """Fill in `bands`, which is (frames, bins). A frame starts every `shift` samples."""
    half, width = len(tables.places), len(tables.window)
    shaped, by_sample = np.zeros((LANES, width), f32), np.empty((2 * half, LANES), f32)
    points, powers, sums = (
        by_sample.reshape(half, 2 * LANES),
        np.empty((half, LANES), f32),
        np.empty(LANES, f32),
    )
    for first in range(0, len(bands), LANES):
        count = min(LANES, len(bands) - first)
        for lane in range(count):
            _shape(samples[(first + lane) * shift :][:width], tables.window, centres, emphasis, shaped[lane])
        for sample in range(width):
            for lane in range(LANES):
                by_sample[sample, lane] = shaped[lane, sample]
        by_sample[width:] = 0
        _transform(points, tables.turns)
        _powers(points, tables, powers)
        for band in range(bands.shape[1]):
            sums[:] = 0
            for frequency in range(tables.spans[band, 0], tables.spans[band, 1]):
                weight, own = tables.triangles[band, frequency], powers[frequency]
                for lane in range(LANES):
                    sums[lane] += weight * own[lane]
            for lane in range(count):
                bands[first + lane, band] = sums[lane]
