"""What tells one utterance's audio from another's: its exact samples, and the shape of its loudness."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

# Two takes of one word by one speaker reach 0.8. A copy at another speed, or in another codec, is near 1.
LIKELY_COPY = 0.85
CLEAR_COPY = 0.97

_CONTOUR_POINTS = 64
_STEPS_PER_SECOND = 1000
_MAX_STEPS = 1 << 20  # about 17 minutes. A longer recording takes longer steps
_LOUDNESS_FLOOR = 0.01  # of the mean energy, so that what a codec does to pauses plays no part
_DIGEST_BYTES = 12
_FINE_STEPS_PER_SECOND = 200
_FINE_REACH = 8


class Fingerprint(NamedTuple):
    digest: str  # of the samples
    contour: str  # in hexadecimal: the changes of loudness from each part to the next


class Fingerprinter:
    """Takes an utterance's samples a block at a time."""

    def __init__(self, rate: int) -> None:
        self._step = max(1, rate // _STEPS_PER_SECOND)
        self._digest = hashlib.sha256()
        self._energies: list[np.ndarray] = []  # of each step
        self._step_count = 0
        self._held = np.zeros(0, np.float32)  # the samples of a step that is not yet whole

    def add(self, block: np.ndarray) -> None:
        self._digest.update(np.ascontiguousarray(block, np.float32).data)
        samples = np.concatenate([self._held, block])
        whole = len(samples) // self._step * self._step
        steps = samples[:whole].reshape(-1, self._step)
        self._energies.append(np.einsum("ij,ij->i", steps, steps))
        self._held = samples[whole:]
        self._step_count += len(steps)
        if self._step_count > _MAX_STEPS:
            self._double_step()

    def _double_step(self) -> None:
        merged = np.add.reduceat(np.concatenate(self._energies), np.arange(0, self._step_count, 2))
        self._energies = [merged]
        self._step_count = len(merged)
        self._step *= 2

    def _contour(self) -> np.ndarray:
        """The parts are shares of the length and the changes are ratios, so speed and volume cancel out."""
        running_energy = np.cumsum(np.concatenate([[0.0], *self._energies]))
        edges = np.linspace(0, len(running_energy) - 1, _CONTOUR_POINTS + 1)
        energies = np.diff(np.interp(edges, np.arange(len(running_energy)), running_energy))
        changes = np.diff(np.log(energies + _LOUDNESS_FLOOR * energies.mean() + 1e-9))
        changes -= changes.mean()
        return np.rint(127 * changes / max(np.abs(changes).max(), 1e-9)).astype(np.int8)

    def result(self) -> Fingerprint:
        return Fingerprint(self._digest.digest()[:_DIGEST_BYTES].hex(), self._contour().tobytes().hex())


def certain_likeness(text: str) -> float:
    """Return the similarity from which two utterances of this normalised text are surely copies."""
    # Among thousands of takes of a single word, some are alike by chance.
    return CLEAR_COPY if " " in text else np.inf


def _unit_rows(contours: Iterable[str]) -> np.ndarray:
    values = np.frombuffer(bytes.fromhex("".join(contours)), np.int8)
    rows = values.reshape(-1, _CONTOUR_POINTS - 1).astype(np.float32)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)


def similarities(first: Iterable[str], second: Iterable[str]) -> np.ndarray:
    """Correlate each of the `first` contours, by row, with each of the `second`."""
    return _unit_rows(first) @ _unit_rows(second).T


def loudness_changes(samples: np.ndarray, rate: int) -> np.ndarray:
    """Return how the loudness changes over 40 ms, every 5 ms. No two takes of a sentence share that."""
    edges = np.arange(0, len(samples), rate / _FINE_STEPS_PER_SECOND).astype(np.int64)
    energies = np.add.reduceat(np.square(samples, dtype=np.float64), edges)
    smoothed = np.convolve(energies, np.hanning(_FINE_REACH + 2))
    loudness = np.log(smoothed + _LOUDNESS_FLOOR * smoothed.mean() + 1e-9)
    return loudness[_FINE_REACH:] - loudness[:-_FINE_REACH]


def shifted_likeness(first: np.ndarray, second: np.ndarray) -> float:
    """Correlate two `loudness_changes` at their best shift, where they share half of the shorter or more."""
    from scipy.signal import fftconvolve

    def sums(of_first: np.ndarray, of_second: np.ndarray) -> np.ndarray:
        return fftconvolve(of_first, of_second[::-1])

    first_energy = sums(first**2, np.ones(len(second)))
    second_energy = sums(np.ones(len(first)), second**2)
    shares = np.maximum(first_energy / (first @ first + 1e-9), second_energy / (second @ second + 1e-9))
    shared_steps = sums(np.ones(len(first)), np.ones(len(second)))
    is_enough = (shares >= 0.5) & (shared_steps >= min(len(first), len(second)) / 2)
    likeness = sums(first, second) / np.sqrt(np.abs(first_energy * second_energy) + 1e-9)
    return float(likeness[is_enough].max(initial=0.0))
