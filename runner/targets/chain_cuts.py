"""Where utterances are cut into chunks for chain training. Lengths are in output frames."""

import hashlib
import zlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from components.rounding import ceil_div
from runner.cluster.tasks import TaskRunner
from runner.targets.chain_sources import ChainSource
from runner.targets.matching import Matcher
from storage.errors import require
from storage.store.reader import Store

MAX_WHOLE_FRAMES = 2000  # a whole utterance's numerator grows with the square of its length

_BUCKETS = np.geomspace(16, MAX_WHOLE_FRAMES, 28).round().astype(int).tolist()  # a fifth apart


@lru_cache(maxsize=1 << 12)
def chunk_sizes(length: int, widths: tuple[int, ...]) -> tuple[int, ...]:
    """Any number of the first width and at most two others. A frame left out is as bad as two repeated."""
    fitting = [width for width in widths if width <= length]
    if not fitting:
        return (length,)
    choices = []
    for count in range(3):
        for others in combinations_with_replacement(fitting, count):
            fewest = max(length - sum(others), 0) // widths[0]
            repeats = (fewest, fewest + 1) if widths[0] <= length else (0,)
            choices += [(widths[0],) * repeat + others for repeat in repeats if repeat or others]
    return min(choices, key=lambda sizes: max(sum(sizes) - length, 2 * (length - sum(sizes))))


def cut_utterance(key: str, length: int, widths: tuple[int, ...]) -> list[tuple[int, np.ndarray]]:
    """Each chunk's first frame, and its frames' derivative weights: 1 over how many chunks hold each."""
    turn = zlib.crc32(key.encode()) % 64 % len(chunk_sizes(length, widths))
    return _cuts(length, widths, turn)


@lru_cache(maxsize=1 << 10)
def _cuts(length: int, widths: tuple[int, ...], turn: int) -> list[tuple[int, np.ndarray]]:
    sizes = np.roll(chunk_sizes(length, widths), turn)
    spare, places = length - sizes.sum(), np.arange(len(sizes))
    # Gaps go around the chunks, and overlaps only between them.
    shifts = spare * (places + 1) // (len(sizes) + 1) if spare >= 0 else spare * places // (len(sizes) - 1)
    firsts = np.clip(np.cumsum(sizes) - sizes + shifts, 0, length - sizes)
    coverage = np.zeros(length, np.float32)
    for first, size in zip(firsts, sizes, strict=True):
        coverage[first : first + size] += 1
    return [
        (int(first), 1 / coverage[first : first + size]) for first, size in zip(firsts, sizes, strict=True)
    ]


@dataclass(frozen=True)
class PendingChunk:
    """A chunk whose numerator is still to be made."""

    key: str
    utterance: int
    supervision: Any  # of the whole utterance, as its source reads it
    first: int
    derivative_weights: np.ndarray


def fingerprint(chunks: Sequence[PendingChunk], source: ChainSource, salt: bytes) -> str:
    """Of all that the chunks' records depend on."""
    digest, last = hashlib.sha256(salt + source.salt), None
    for chunk in chunks:
        digest.update(np.array([chunk.utterance, chunk.first, len(chunk.derivative_weights)]).tobytes())
        digest.update(chunk.derivative_weights.tobytes())
        if (supervision := chunk.supervision) is not last:
            for value in source.contents(supervision):
                digest.update(np.asarray(value).tobytes())
        last = supervision
    return digest.hexdigest()


class Cutter:
    """Cuts the utterances that have both supervision and features."""

    def __init__(self, store: Store, source: ChainSource, widths: tuple[int, ...]) -> None:
        self.store, self.source, self.table, self.widths = store, source, source.table, widths
        self.notes: list[str] = []  # once `chunks` has ended

    def _whole(self, utterance: int) -> list[tuple[int, np.ndarray]]:
        frames = ceil_div(int(self.store.rows[utterance]), self.table.stride)
        return [(0, np.ones(frames, np.float32))] * (frames <= MAX_WHOLE_FRAMES)

    def chunks(self, runner: TaskRunner) -> Generator[PendingChunk, None, None]:
        matcher, short, long = Matcher(self.table, self.source.lengths), 0, 0
        for key, utterance, supervision in matcher.with_store(self.store, self.source.read_all(runner)):
            if self.source.has_times:
                cuts = cut_utterance(key, supervision.frames, self.widths)
                short += supervision.frames < min(self.widths)
            else:
                long += not (cuts := self._whole(utterance))
            for first, weights in cuts:
                yield PendingChunk(key, utterance, supervision, first, weights)
        self.notes = matcher.conclude()
        if short:
            self.notes.append(f"padded {short} utterances that are shorter than every chunk width")
        if long:
            limit = f"{MAX_WHOLE_FRAMES * self.table.stride} frames, the limit of a flat start"
            require(long < matcher.paired, f"{self.table.name}: every utterance has more than {limit}")
            self.notes.append(f"skipped {long} utterances that have more than {limit}")

    def layout(self) -> dict[str, Any]:
        """For the manifest: the widths that chunks are padded to, and the one that sizes a minibatch."""
        if self.source.has_times:
            return {"widths": sorted(self.widths)}
        return {"widths": _BUCKETS, "counted_width": self.widths[0]}
