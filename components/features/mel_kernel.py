"""From samples to the energies of mel bands, with one frame in each lane of the processor's vectors.

A library's FFT takes one frame at a time, and alone costs more than all of this.
"""

from typing import Any, NamedTuple

import numpy as np

from components.backends.cpu.jit import allocating_kernel, f32, intrinsic, kernel, log
from components.backends.cpu.products.moves import SQUARE, transpose_square
from components.backends.cpu.products.vector_code import Code, inline

LANES = 16
_ROW, _POINT = 4 * LANES, 8 * LANES  # bytes


class Tables(NamedTuple):
    window: np.ndarray
    turns: np.ndarray  # cosines and sines of the first half of the circle
    places: np.ndarray  # where the transform leaves each frequency
    triangles: np.ndarray  # (bins, frequencies), over 4
    spans: np.ndarray  # of the frequencies that each bin weighs

    @classmethod
    def of(cls, window: np.ndarray, triangles: np.ndarray) -> "Tables":
        """`triangles` is (frequencies, bins), for a transform whose size is a power of two."""
        half = len(triangles) - 1
        angles, bits = np.pi * np.arange(half) / half, half.bit_length() - 1
        places = np.array([int(f"{number:0{bits}b}"[::-1], 2) for number in range(half)])
        spans = np.array([np.flatnonzero(weights)[[0, -1]] + (0, 1) for weights in triangles.T])
        turns = np.array([np.cos(angles), -np.sin(angles)], np.float32)
        return cls(window, turns, places, np.ascontiguousarray(triangles.T / 4), spans)


def _parts(code: Code, points: list) -> list:
    """The addresses of each point's real parts, one for each lane, and of its imaginary ones."""
    return [code.at(point, 4 * LANES, part) for point in points for part in range(2)]


def _turned(code: Code, real: Any, imaginary: Any, turn: list) -> tuple[Any, Any]:
    (cosine, sine), build = map(code.spread, turn), code.builder
    return (
        code.multiply_add(real, cosine, build.fneg(build.fmul(imaginary, sine))),
        code.multiply_add(real, sine, build.fmul(imaginary, cosine)),
    )


@intrinsic
def _butterfly(typing_context: Any, points: Any, turn: Any) -> Any:
    def write(code: Code, points: list, turn: list) -> None:
        places, build = _parts(code, points), code.builder
        a, b, c, d = map(code.load, places)
        values = build.fadd(a, c), build.fadd(b, d), *_turned(code, build.fsub(a, c), build.fsub(b, d), turn)
        for place, value in zip(places, values, strict=True):
            code.store(place, value)

    return inline(LANES, [points, turn], write)


@intrinsic
def _power(typing_context: Any, target: Any, points: Any, turn: Any) -> Any:
    """Four times that of a frequency, from its point and its mirror image's.

    Even samples were transformed as real parts and odd ones as imaginary. This takes them apart.
    """

    def write(code: Code, target: list, points: list, turn: list) -> None:
        (a, b, c, d), build = map(code.load, _parts(code, points)), code.builder
        odd = _turned(code, build.fadd(b, d), build.fsub(c, a), turn)
        real, imaginary = build.fadd(build.fadd(a, c), odd[0]), build.fadd(build.fsub(b, d), odd[1])
        code.store(target[0], code.multiply_add(real, real, build.fmul(imaginary, imaginary)))

    return inline(LANES, [target, points, turn], write)


@intrinsic
def _add_weighted(typing_context: Any, places: Any, weight: Any) -> Any:
    def write(code: Code, places: list, weight: list) -> None:
        code.store(
            places[0], code.multiply_add(code.load(places[1]), code.spread(weight[0]), code.load(places[0]))
        )

    return inline(LANES, [places, weight], write)


@kernel
def _transform(start: int, count: int, turns: np.ndarray) -> None:
    """Of the points at an address, in place, by decimation in frequency."""
    reach = count // 2
    while reach:
        for first in range(0, count, 2 * reach):
            upper, turn, spacing = start + first * _POINT, 0, count // reach
            for _ in range(reach):
                _butterfly((upper, upper + reach * _POINT), (turns[0, turn], turns[1, turn]))
                upper, turn = upper + _POINT, turn + spacing
        reach //= 2


@intrinsic
def _emphasise(typing_context: Any, places: Any, factors: Any) -> Any:
    """Of a sample, the one before it and the mean; and of the pre-emphasis and the window."""

    def write(code: Code, places: list, factors: list) -> None:
        (own, earlier, mean), (emphasis, weight), build = (
            map(code.load, places),
            map(code.spread, factors),
            code.builder,
        )
        emphasised = code.multiply_add(build.fsub(mean, earlier), emphasis, build.fsub(own, mean))
        code.store(places[0], build.fmul(emphasised, weight))

    return inline(LANES, [places, factors], write)


@allocating_kernel
def band_powers(
    samples: np.ndarray, shift: int, tables: Tables, centres: bool, emphasis: np.float32, bands: np.ndarray
) -> None:
    """Fill in `bands`, which is (frames, bins) and contiguous. A frame starts every `shift` samples."""
    window, turns, places, triangles, spans = tables
    half, width, bins = len(places), len(window), len(spans)
    # Rows of one value a lane: the samples, which become the points; the powers; the bands; the mean.
    room = np.zeros((3 * half + SQUARE + bins + 2) * LANES, f32)
    skipped = -np.int64(room.ctypes.data) % _ROW // 4  # so that no row spans two cache lines
    rows = room[skipped : skipped + len(room) - LANES].reshape(-1, LANES)
    points, stretch = np.int64(rows.ctypes.data), np.zeros(LANES * shift + width + SQUARE, f32)
    powers, first_sum = points + half * _POINT, len(rows) - bins - 1
    sums, mean = points + first_sum * _ROW, points + (len(rows) - 1) * _ROW
    for first in range(0, len(bands), LANES):
        own = samples[first * shift :][: len(stretch)]
        for at in range(len(own)):  # the last lanes may lie past the end of the samples
            stretch[at] = own[at]
        for at in range(0, width, SQUARE):
            for lane in range(0, LANES, SQUARE):
                source = np.int64(stretch.ctypes.data) + 4 * (lane * shift + at)
                transpose_square((points + at * _ROW + 4 * lane, _ROW), (source, 4 * shift))
        for stale in (rows[width : 2 * half].ravel(), rows[first_sum:].ravel()):
            for at in range(len(stale)):  # Numba fills a slice one value at a time
                stale[at] = 0
        for lane in range(LANES * centres):
            frame, total = stretch[lane * shift :], f32(0)
            for at in range(width):
                total += frame[at]
            rows[-1, lane] = total / f32(width)
        for at in range(width - 1, -1, -1):
            _emphasise((points + at * _ROW, points + max(at - 1, 0) * _ROW, mean), (emphasis, window[at]))
        _transform(points, half, turns)
        for at in range(half):
            pair = points + places[at] * _POINT, points + places[-at] * _POINT
            _power((powers + at * _ROW,), pair, (turns[0, at], turns[1, at]))
        for band in range(bins):
            weights, low = triangles[band, spans[band, 0] : spans[band, 1]], powers + spans[band, 0] * _ROW
            for at in range(len(weights)):
                _add_weighted((sums + band * _ROW, low + at * _ROW), (weights[at],))
        whole = bins // SQUARE * SQUARE if first + LANES <= len(bands) else 0
        for band in range(0, whole, SQUARE):
            for lane in range(0, LANES, SQUARE):
                target = np.int64(bands.ctypes.data) + 4 * ((first + lane) * bins + band)
                transpose_square((target, 4 * bins), (sums + band * _ROW + 4 * lane, _ROW))
        for lane in range(min(LANES, len(bands) - first)):
            for band in range(whole, bins):
                bands[first + lane, band] = rows[first_sum + band, lane]


@kernel
def take_logs(values: np.ndarray, floor: np.float32) -> None:
    """In place. Without AVX-512, NumPy's logarithm costs half as much as `band_powers`."""
    for at in range(len(values)):
        values[at] = log(floor if values[at] < floor else values[at])
