"""The order of the data. Minibatch n of a run is a function of the seed and n, so it can be made anywhere."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from components.rounding import ceil_div
from runner.data.chunks import Group


def scramble(numbers: np.ndarray, key: int) -> np.ndarray:
    """Return a 64-bit hash of each number and the key (SplitMix64's finaliser)."""
    bits = numbers.astype(np.uint64) + np.uint64(key * 0x9E3779B97F4A7C15 % (1 << 64))
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> 31


def permute(positions: np.ndarray, count: int, key: int) -> np.ndarray:
    """Return the elements at `positions` of a shuffle of range(count).

    The shuffle is never stored: it is a cycle-walking Feistel network.
    """
    half = max(1, ceil_div((count - 1).bit_length(), 2))
    mask = np.uint64((1 << half) - 1)
    result: np.ndarray = positions.astype(np.uint64)
    pending = np.arange(len(result), dtype=np.int64)
    while len(pending):
        left = result[pending] >> half
        right = result[pending] & mask
        for turn in range(4):
            left, right = right, left ^ scramble(right, 4 * key + turn) & mask
        result[pending] = left << half | right
        pending = pending[result[pending] >= count]
    return result.astype(np.int64)


@dataclass(frozen=True)
class Draw:
    """The chunks of minibatch `number`, as their numbers within one group."""

    number: int
    pass_number: int
    group: int
    chunks: np.ndarray
    live: np.ndarray  # false for the chunks that only fill up a group's last minibatch

    def halves(self) -> list["Draw"]:
        """Split it in two, leaving out a half with no live chunk. A draw of an odd size stays whole."""
        middle = len(self.chunks) // 2
        if not middle or len(self.chunks) % 2:
            return [self]
        halves = [
            Draw(self.number, self.pass_number, self.group, self.chunks[part], self.live[part])
            for part in (slice(middle), slice(middle, None))
        ]
        return [half for half in halves if half.live.any()]


class Sampler:
    """Chooses the chunks of each minibatch.

    Each pass takes every chunk once, shuffled across the whole corpus, in minibatches of one group.
    """

    def __init__(self, groups: Sequence[Group], size: int, seed: int) -> None:
        self.groups = groups
        self.size = size
        self.seed = seed
        # Before they are shuffled, a pass's minibatches lie group by group, from these slots.
        minibatch_counts = [ceil_div(group.count, group.minibatch_size(size)) for group in groups]
        self._firsts = np.cumsum([0, *minibatch_counts])
        self.per_pass = int(self._firsts[-1])

    @property
    def frames_per_minibatch(self) -> float:
        """The mean number of output frames in a minibatch."""
        return sum(group.frames * group.count for group in self.groups) / self.per_pass

    def draws(self, numbers: range) -> list[Draw]:
        """Return the draws of these minibatches, in order. Their numbers run on from pass to pass."""
        draws: list[Draw] = []
        for pass_number in range(numbers.start // self.per_pass, ceil_div(numbers.stop, self.per_pass)):
            draws += self._draws_in_pass(numbers, pass_number)
        return sorted(draws, key=lambda draw: draw.number)

    def _draws_in_pass(self, numbers: range, pass_number: int) -> Iterator[Draw]:
        """Yield the draws of those `numbers` that lie in one pass, group by group."""
        first = pass_number * self.per_pass
        within = np.arange(max(numbers.start, first), min(numbers.stop, first + self.per_pass))
        key = (self.seed << 24 | pass_number) * (len(self.groups) + 1)
        slots = permute(within - first, self.per_pass, key)
        group_of_slot = np.searchsorted(self._firsts, slots, side="right") - 1
        for index, group in enumerate(self.groups):
            in_group = group_of_slot == index
            if not in_group.any():
                continue
            size = group.minibatch_size(self.size)
            positions = (slots[in_group, None] - self._firsts[index]) * size + np.arange(size)
            chunks = permute(positions.ravel() % group.count, group.count, key + index + 1).reshape(-1, size)
            live = positions < group.count
            for row, number in enumerate(within[in_group].tolist()):
                yield Draw(number, pass_number, index, chunks[row], live[row])
