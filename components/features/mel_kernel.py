"""From samples to the energies of mel bands, with one frame in each lane of the processor's vectors.

A library's FFT takes one frame at a time, and alone costs more than all of this.
"""

from typing import Any, NamedTuple

import numpy as np

from components.backends.cpu.jit import allocating_kernel, f32, intrinsic, kernel, log
from components.backends.cpu.products.moves import SQUARE, transpose_square
from components.backends.cpu.products.vector_code import Code, inline

LANES = 16
_ROW = 4 * LANES  # bytes
_POINT = 8 * LANES  # bytes: a row of real parts, and a row of imaginary ones


class Tables(NamedTuple):
    """The constants that `band_powers` needs for one window and one set of mel filters."""

    window: np.ndarray
    twiddles: np.ndarray  # cosines and sines of the first half of the circle
    bit_reversed: np.ndarray  # where the transform leaves each frequency
    triangles: np.ndarray  # (bins, frequencies), over 4
    spans: np.ndarray  # of the frequencies that each bin weighs

    @classmethod
    def of(cls, window: np.ndarray, triangles: np.ndarray) -> "Tables":
        """Build the tables from the filters as (frequencies, bins), for an FFT of a power of two."""
        half = len(triangles) - 1
        angles = np.pi * np.arange(half) / half
        bits = half.bit_length() - 1
        bit_reversed = np.array([int(f"{number:0{bits}b}"[::-1], 2) for number in range(half)])
        spans = np.array([np.flatnonzero(weights)[[0, -1]] + (0, 1) for weights in triangles.T])
        twiddles = np.array([np.cos(angles), -np.sin(angles)], np.float32)
        return cls(window, twiddles, bit_reversed, np.ascontiguousarray(triangles.T / 4), spans)


def _parts(code: Code, points: list) -> list:
    """Return the addresses of each point's real parts, one for each lane, and of its imaginary ones."""
    return [code.at(point, 4 * LANES, part) for point in points for part in range(2)]


def _twiddled(code: Code, real: Any, imaginary: Any, twiddle: list) -> tuple[Any, Any]:
    """Return the real and imaginary parts of a point times a twiddle factor."""
    cosine, sine = map(code.spread, twiddle)
    build = code.builder
    return (
        code.multiply_add(real, cosine, build.fneg(build.fmul(imaginary, sine))),
        code.multiply_add(real, sine, build.fmul(imaginary, cosine)),
    )


@intrinsic
def _butterfly(typing_context: Any, points: Any, twiddle: Any) -> Any:
    """Replace two points by their sum, and by their difference times a twiddle factor."""

    def write(code: Code, points: list, twiddle: list) -> None:
        addresses = _parts(code, points)
        build = code.builder
        a, b, c, d = map(code.load, addresses)
        values = (
            build.fadd(a, c),
            build.fadd(b, d),
            *_twiddled(code, build.fsub(a, c), build.fsub(b, d), twiddle),
        )
        for place, value in zip(addresses, values, strict=True):
            code.store(place, value)

    return inline(LANES, [points, twiddle], write)


@intrinsic
def _power(typing_context: Any, target: Any, points: Any, twiddle: Any) -> Any:
    """Store four times the power at a frequency, from its point and its mirror image's.

    Even samples were transformed as real parts and odd ones as imaginary. This takes them apart.
    """

    def write(code: Code, target: list, points: list, twiddle: list) -> None:
        a, b, c, d = map(code.load, _parts(code, points))
        build = code.builder
        odd = _twiddled(code, build.fadd(b, d), build.fsub(c, a), twiddle)
        real = build.fadd(build.fadd(a, c), odd[0])
        imaginary = build.fadd(build.fsub(b, d), odd[1])
        code.store(target[0], code.multiply_add(real, real, build.fmul(imaginary, imaginary)))

    return inline(LANES, [target, points, twiddle], write)


@intrinsic
def _add_weighted(typing_context: Any, addresses: Any, weight: Any) -> Any:
    """Add `weight` times the row at the second address to the row at the first."""

    def write(code: Code, addresses: list, weight: list) -> None:
        code.store(
            addresses[0],
            code.multiply_add(code.load(addresses[1]), code.spread(weight[0]), code.load(addresses[0])),
        )

    return inline(LANES, [addresses, weight], write)


@kernel
def _transform(start: int, count: int, twiddles: np.ndarray) -> None:
    """Take the FFT of `count` points at the address `start`, in place, by decimation in frequency."""
    reach = count // 2
    while reach:
        for first in range(0, count, 2 * reach):
            upper = start + first * _POINT
            twiddle = 0
            spacing = count // reach
            for _ in range(reach):
                _butterfly((upper, upper + reach * _POINT), (twiddles[0, twiddle], twiddles[1, twiddle]))
                upper = upper + _POINT
                twiddle = twiddle + spacing
        reach //= 2


@intrinsic
def _emphasise(typing_context: Any, addresses: Any, factors: Any) -> Any:
    """Centre a row of samples, and apply pre-emphasis and the window, in place.

    `addresses` has the row, the row before it and the means. `factors` has the pre-emphasis and the window's
    weight.
    """

    def write(code: Code, addresses: list, factors: list) -> None:
        sample, earlier, mean = map(code.load, addresses)
        emphasis, weight = map(code.spread, factors)
        build = code.builder
        emphasised = code.multiply_add(build.fsub(mean, earlier), emphasis, build.fsub(sample, mean))
        code.store(addresses[0], build.fmul(emphasised, weight))

    return inline(LANES, [addresses, factors], write)


@allocating_kernel
def band_powers(
    samples: np.ndarray, shift: int, tables: Tables, centres: bool, emphasis: np.float32, bands: np.ndarray
) -> None:
    """Fill in each frame's mel energies in `bands`, which is (frames, bins) and contiguous.

    A frame starts every `shift` samples. If `centres`, its mean is removed.
    """
    window, twiddles, bit_reversed, triangles, spans = tables
    half = len(bit_reversed)
    width = len(window)
    bins = len(spans)
    # Rows of one value a lane: the samples, which become the points; the powers; the bands; the mean.
    buffer = np.zeros((3 * half + SQUARE + bins + 2) * LANES, f32)
    skipped = -np.int64(buffer.ctypes.data) % _ROW // 4  # so that no row spans two cache lines
    rows = buffer[skipped : skipped + len(buffer) - LANES].reshape(-1, LANES)
    points = np.int64(rows.ctypes.data)
    stretch = np.zeros(LANES * shift + width + SQUARE, f32)
    powers = points + half * _POINT
    first_sum = len(rows) - bins - 1
    sums = points + first_sum * _ROW
    mean = points + (len(rows) - 1) * _ROW
    for first in range(0, len(bands), LANES):
        remaining = samples[first * shift :][: len(stretch)]
        for index in range(len(remaining)):  # the last lanes may lie past the end of the samples
            stretch[index] = remaining[index]
        for index in range(0, width, SQUARE):
            for lane in range(0, LANES, SQUARE):
                source = np.int64(stretch.ctypes.data) + 4 * (lane * shift + index)
                transpose_square((points + index * _ROW + 4 * lane, _ROW), (source, 4 * shift))
        for stale in (rows[width : 2 * half].ravel(), rows[first_sum:].ravel()):
            for index in range(len(stale)):  # Numba fills a slice one value at a time
                stale[index] = 0
        if centres:
            for lane in range(LANES):
                frame = stretch[lane * shift :]
                total = f32(0)
                for index in range(width):
                    total += frame[index]
                rows[-1, lane] = total / f32(width)
        for index in range(width - 1, -1, -1):
            _emphasise(
                (points + index * _ROW, points + max(index - 1, 0) * _ROW, mean), (emphasis, window[index])
            )
        _transform(points, half, twiddles)
        for index in range(half):
            pair = points + bit_reversed[index] * _POINT, points + bit_reversed[-index] * _POINT
            _power((powers + index * _ROW,), pair, (twiddles[0, index], twiddles[1, index]))
        for band in range(bins):
            weights = triangles[band, spans[band, 0] : spans[band, 1]]
            low = powers + spans[band, 0] * _ROW
            for index in range(len(weights)):
                _add_weighted((sums + band * _ROW, low + index * _ROW), (weights[index],))
        transposed_bins = bins // SQUARE * SQUARE if first + LANES <= len(bands) else 0
        for band in range(0, transposed_bins, SQUARE):
            for lane in range(0, LANES, SQUARE):
                target = np.int64(bands.ctypes.data) + 4 * ((first + lane) * bins + band)
                transpose_square((target, 4 * bins), (sums + band * _ROW + 4 * lane, _ROW))
        for lane in range(min(LANES, len(bands) - first)):
            for band in range(transposed_bins, bins):
                bands[first + lane, band] = rows[first_sum + band, lane]


@kernel
def take_logs(values: np.ndarray, floor: np.float32) -> None:
    """Replace each value by its logarithm, after raising it to `floor`.

    Without AVX-512, NumPy's logarithm costs half as much as `band_powers`.
    """
    for index in range(len(values)):
        values[index] = log(floor if values[index] < floor else values[index])
