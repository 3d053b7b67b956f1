"""Minibatches, cut from the store on the fly and prepared ahead of the step."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from components.backends.arguments import Chunks
from components.backends.reference import Backend
from components.planner.minibatch import Minibatch, input_span
from runner.data.chunks import ChunkSet
from runner.data.context import ExtraContext
from runner.data.sampling import Draw, Sampler, scramble

if TYPE_CHECKING:
    from runner.features.pieces import Pieces
    from storage.store.reader import Matrices, Store

T = TypeVar("T")
U = TypeVar("U")
_AHEAD = 3  # results that are prepared before they are asked for


class _Subgroup(NamedTuple):
    """The chunks of a group that have the same extra context, and so can share a minibatch."""

    group: int
    members: np.ndarray | None  # None for all
    extra: tuple[int, int]


@dataclass
class Dataset:
    """Features with their supervision, as a numbered sequence of minibatches. It pickles small."""

    store: "Store"
    cmvn: str
    chunks: ChunkSet
    minibatch_size: int
    seed: int
    pieces: "Pieces | None" = None
    ivector_pieces: "Pieces | None" = None
    extra: ExtraContext = field(default_factory=ExtraContext)
    derivative_margin: int | None = None
    l2_per_chunk: bool = False

    @cached_property
    def _subgroups(self) -> list[_Subgroup]:
        """The groups of chunks, split wherever an utterance's ends get another extra context."""
        extra = self.extra
        inside = extra.of_chunk(is_first=False, is_last=False)
        groups = range(len(self.chunks.groups))
        if extra.of_chunk(is_first=True, is_last=True) == inside:
            return [_Subgroup(group, None, inside) for group in groups]
        subgroups = []
        for group in groups:
            is_first, is_last = self.chunks.ends(group)
            lefts = np.where(is_first, extra.initial, extra.left)
            rights = np.where(is_last, extra.final, extra.right)
            for left, right in itertools.product(np.unique(lefts).tolist(), np.unique(rights).tolist()):
                members = np.flatnonzero((lefts == left) & (rights == right))
                if len(members):
                    subgroups.append(_Subgroup(group, members, (left, right)))
        return subgroups

    @cached_property
    def sampler(self) -> Sampler:
        """The order of the chunks. Its draws are what `minibatch` takes."""
        whole_groups = self.chunks.groups
        groups = [
            whole_groups[group] if members is None else replace(whole_groups[group], count=len(members))
            for group, members, _ in self._subgroups
        ]
        return Sampler(groups, self.minibatch_size, self.seed)

    @property
    def frames_per_minibatch(self) -> float:
        """The mean number of input frames in a minibatch, not counting context."""
        return self.sampler.frames_per_minibatch * self.chunks.stride

    def minibatches_in(self, epochs: float) -> int:
        """Return how many minibatches make so many epochs."""
        return max(1, round(epochs * self.chunks.passes_per_epoch * self.sampler.per_pass))

    def subset(self, frames: float) -> range:
        """Return the numbers of the first minibatches that hold about `frames`, and at most one pass."""
        return range(min(self.sampler.per_pass, max(1, round(frames / self.frames_per_minibatch))))

    @cached_property
    def _speaker_cmvn(self) -> tuple[np.ndarray, np.ndarray]:
        return self.store.cmvn(self.cmvn)

    def _cmvn_of(self, utterances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return CMVN's offsets and scales, with a row for each utterance."""
        if self.cmvn == "none":
            shape = (len(utterances), self.store.dim)
            return np.zeros(shape, np.float32), np.ones(shape, np.float32)
        assert self.store.speakers is not None
        speakers = self.store.speakers[utterances]
        offsets, scales = self._speaker_cmvn
        return offsets[speakers], scales[speakers]

    def minibatch(self, ops: Backend, draw: Draw, context: tuple[int, int], ivectors: bool) -> Minibatch:
        """Read a draw's features and supervision, for a network with this left and right `context`."""
        group, members, extra = self._subgroups[draw.group]
        frames, extra = self.chunks.shape(group, extra)
        chunk_numbers = draw.chunks if members is None else members[draw.chunks]
        cut = self.chunks.cut(group, chunk_numbers, draw.live, draw.pass_number)

        span = input_span(context, frames, self.chunks.stride, extra)
        input_starts = cut.starts + span.start
        offset, scale = self._cmvn_of(cut.utterances)
        blobs, firsts = _excerpts(self.store, self.pieces, cut.utterances, input_starts, len(span))
        inputs = {"input": ops.stage_chunks(Chunks(blobs, firsts, len(span), scale, offset))}
        if ivectors:
            random_bits = scramble(draw.chunks, self.seed << 32 | draw.number)
            inputs["ivector"] = self._ivectors(cut.utterances, input_starts, random_bits)
        return Minibatch(
            size=len(draw.chunks),
            frames=frames,
            stride=self.chunks.stride,
            inputs=inputs,
            supervision=cut.supervision,
            l2_count=float(draw.live.sum()) if self.l2_per_chunk else cut.l2_count,
            extra_context=extra,
            derivative_margin=self.derivative_margin,
        )

    def _ivectors(self, utterances: np.ndarray, starts: np.ndarray, random_bits: np.ndarray) -> np.ndarray:
        """Return an i-vector for each chunk, as a (1, batch, dim) array.

        As in Kaldi, it is that of a random frame, up to an utterance's length after the chunk's input starts.
        So a late chunk mostly gets the last one, which has heard the most, as a decoder's has.
        """
        from storage.codec.compressed import decode_rows

        ivectors = self.store.ivectors
        period = self.store.ivector_period
        assert ivectors is not None and period
        counts = ivectors.rows[utterances].astype(np.int64)
        frames = starts + (random_bits >> 1).astype(np.int64) % self.store.rows[utterances]
        picks = np.clip(frames // period, 0, counts - 1)
        chosen = np.empty((1, len(utterances), ivectors.dim), np.float32)
        blobs, rows = _excerpts(ivectors, self.ivector_pieces, utterances, picks, 1)
        for index, (blob, row) in enumerate(zip(blobs, rows.tolist(), strict=True)):
            decode_rows(blob, row, chosen[:, index])
        return chosen


def _excerpts(
    whole: "Store | Matrices", pieces: "Pieces | None", utterances: np.ndarray, firsts: np.ndarray, count: int
) -> tuple[list[bytes], np.ndarray]:
    """Return a compressed matrix for each utterance that holds `count` rows from its entry in `firsts`.

    The second result says where those rows begin in each matrix.
    """
    excerpts = []
    for utterance, first in zip(utterances.tolist(), firsts.tolist(), strict=True):
        if pieces and utterance in pieces.places:
            excerpts.append(pieces.excerpt(utterance, first, count))
        else:
            excerpts.append((whole.blob(utterance), first))
    return [blob for blob, _ in excerpts], np.array([first for _, first in excerpts])


def ahead(prepare: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """Yield `prepare(item)` for each item. Another thread makes the next few while the caller works."""
    with ThreadPoolExecutor(1, "batches") as thread:
        coming: deque[Future[U]] = deque()
        for item in items:
            coming.append(thread.submit(prepare, item))
            if len(coming) > _AHEAD:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
