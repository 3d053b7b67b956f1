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

_WHOLE_WIDTHS = np.geomspace(16, MAX_WHOLE_FRAMES, 28).round().astype(int).tolist()  # a fifth apart

_Cut = tuple[int, np.ndarray]  # a chunk's first frame, and its frames' derivative weights


@lru_cache(maxsize=1 << 12)
def chunk_sizes(length: int, widths: tuple[int, ...]) -> tuple[int, ...]:
    """Choose the chunks that best cover an utterance: any number of the first width, and up to two others.

    A frame that is left out counts as much as two that are repeated.
    """
    fitting = [width for width in widths if width <= length]
    if not fitting:
        return (length,)
    main_width = widths[0]
    choices = []
    for other_count in range(3):
        for others in combinations_with_replacement(fitting, other_count):
            fewest = max(length - sum(others), 0) // main_width
            main_counts = (fewest, fewest + 1) if main_width <= length else (0,)
            choices += [(main_width,) * count + others for count in main_counts if count or others]
    return min(choices, key=lambda sizes: max(sum(sizes) - length, 2 * (length - sum(sizes))))


def cut_utterance(key: str, length: int, widths: tuple[int, ...]) -> list[_Cut]:
    """Cut an utterance. A frame's derivative weight is 1 over the number of chunks that hold it."""
    rotation = zlib.crc32(key.encode()) % 64 % len(chunk_sizes(length, widths))
    return _cuts(length, widths, rotation)


@lru_cache(maxsize=1 << 10)
def _cuts(length: int, widths: tuple[int, ...], rotation: int) -> list[_Cut]:
    sizes = np.roll(chunk_sizes(length, widths), rotation)
    spare_frames = length - sizes.sum()
    places = np.arange(len(sizes))
    if spare_frames >= 0:  # gaps go around the chunks
        shifts = spare_frames * (places + 1) // (len(sizes) + 1)
    else:  # and overlaps only between them
        shifts = spare_frames * places // (len(sizes) - 1)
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
    utterance: int  # its number in the feature store
    supervision: Any  # of the whole utterance, as its source reads it
    first_frame: int
    derivative_weights: np.ndarray

    @property
    def frames(self) -> int:
        return len(self.derivative_weights)


def chunks_digest(chunks: Sequence[PendingChunk], source: ChainSource, salt: bytes) -> str:
    """Digest all that the chunks' records depend on."""
    digest = hashlib.sha256(salt + source.salt)
    last_supervision = None
    for chunk in chunks:
        digest.update(np.array([chunk.utterance, chunk.first_frame, chunk.frames]).tobytes())
        digest.update(chunk.derivative_weights.tobytes())
        if chunk.supervision is not last_supervision:
            for value in source.contents(chunk.supervision):
                digest.update(np.asarray(value).tobytes())
        last_supervision = chunk.supervision
    return digest.hexdigest()


class Cutter:
    """Cuts the utterances that have both supervision and features."""

    def __init__(self, store: Store, source: ChainSource, widths: tuple[int, ...]) -> None:
        self.store = store
        self.source = source
        self.table = source.table
        self.widths = widths
        self.notes: list[str] = []  # once `chunks` has ended

    def chunks(self, runner: TaskRunner) -> Generator[PendingChunk, None, None]:
        matcher = Matcher(self.table, self.source.lengths)
        too_short = 0
        too_long = 0
        for key, utterance, supervision in matcher.with_store(self.store, self.source.read_in_tasks(runner)):
            if self.source.has_times:
                cuts = cut_utterance(key, supervision.frames, self.widths)
                if supervision.frames < min(self.widths):
                    too_short += 1
            else:
                frames = ceil_div(int(self.store.rows[utterance]), self.table.stride)
                if frames > MAX_WHOLE_FRAMES:
                    too_long += 1
                    continue
                cuts = [(0, np.ones(frames, np.float32))]
            for first_frame, weights in cuts:
                yield PendingChunk(key, utterance, supervision, first_frame, weights)
        self.notes = matcher.conclude()
        if too_short:
            self.notes.append(f"padded {too_short} utterances that are shorter than every chunk width")
        if too_long:
            limit = f"{MAX_WHOLE_FRAMES * self.table.stride} frames, the limit of a flat start"
            require(too_long < matcher.paired, f"{self.table.name}: every utterance has more than {limit}")
            self.notes.append(f"skipped {too_long} utterances that have more than {limit}")

    def layout(self) -> dict[str, Any]:
        """Return the widths that chunks are padded to, and the one that sizes a minibatch."""
        if self.source.has_times:
            return {"widths": sorted(self.widths)}
        return {"widths": _WHOLE_WIDTHS, "counted_width": self.widths[0]}
