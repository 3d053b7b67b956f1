"""The order of the data. Minibatch n of a run is a function of the seed and n, so it can be made anywhere."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from components.rounding import ceil_div
from runner.data.chunks import Group


def scramble(numbers: np.ndarray, key: int) -> np.ndarray:
    """A 64-bit hash of each number (SplitMix64's finaliser)."""
    bits = numbers.astype(np.uint64) + np.uint64(key * 0x9E3779B97F4A7C15 % (1 << 64))
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> 31


def permute(positions: np.ndarray, count: int, key: int) -> np.ndarray:
    """Elements of a shuffle of range(count) that is never stored: a cycle-walking Feistel network."""
    half = max(1, ceil_div((count - 1).bit_length(), 2))
    mask = np.uint64((1 << half) - 1)
    result: np.ndarray = positions.astype(np.uint64)
    pending = np.arange(len(result), dtype=np.int64)
    while len(pending):
        left, right = result[pending] >> half, result[pending] & mask
        for turn in range(4):
            left, right = right, left ^ scramble(right, 4 * key + turn) & mask
        result[pending] = left << half | right
        pending = pending[result[pending] >= count]
    return result.astype(np.int64)


@dataclass(frozen=True)
class Draw:
    number: int
    pass_number: int
    group: int
    chunks: np.ndarray
    live: np.ndarray  # false for the chunks that only fill up a group's last minibatch

    def halves(self) -> list["Draw"]:
        middle = len(self.chunks) // 2
        if not middle or len(self.chunks) % 2:
            return [self]
        parts = (slice(middle), slice(middle, None))
        halves = [
            Draw(self.number, self.pass_number, self.group, self.chunks[p], self.live[p]) for p in parts
        ]
        return [half for half in halves if half.live.any()]


class Sampler:
    """Each pass takes every chunk once, shuffled across the whole corpus, in minibatches of one group."""

    def __init__(self, groups: Sequence[Group], size: int, seed: int) -> None:
        self.groups, self.size, self.seed = groups, size, seed
        self._firsts = np.cumsum([0, *(ceil_div(own.count, own.minibatch_size(size)) for own in groups)])
        self.per_pass = int(self._firsts[-1])

    @property
    def frames_per_minibatch(self) -> float:
        """Output frames, on average."""
        return sum(group.frames * group.count for group in self.groups) / self.per_pass

    def draws(self, numbers: range) -> list[Draw]:
        draws: list[Draw] = []
        for pass_number in range(numbers.start // self.per_pass, ceil_div(numbers.stop, self.per_pass)):
            first = pass_number * self.per_pass
            within = np.arange(max(numbers.start, first), min(numbers.stop, first + self.per_pass))
            key = (self.seed << 24 | pass_number) * (len(self.groups) + 1)
            slots = permute(within - first, self.per_pass, key)
            owners = np.searchsorted(self._firsts, slots, side="right") - 1
            for index, group in enumerate(self.groups):
                mine, size = owners == index, group.minibatch_size(self.size)
                if mine.any():
                    positions = (slots[mine, None] - self._firsts[index]) * size + np.arange(size)
                    chunks = permute(positions.ravel() % group.count, group.count, key + index + 1)
                    rows = zip(within[mine].tolist(), chunks.reshape(-1, size), positions, strict=True)
                    draws += [Draw(n, pass_number, index, row, at < group.count) for n, row, at in rows]
        return sorted(draws, key=lambda draw: draw.number)
