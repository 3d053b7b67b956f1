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
_AHEAD = 3


class _Kind(NamedTuple):
    """The chunks of a group that have the same extra context, and so can share a minibatch."""

    group: int
    members: np.ndarray | None  # None for all
    extra: tuple[int, int]


@dataclass
class Dataset:
    """Features with their supervision, in an order. It pickles small."""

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
    def _kinds(self) -> list[_Kind]:
        own, kinds = self.extra, []
        for index in range(len(self.chunks.groups)):
            if own.of_chunk(True, True) == own.of_chunk(False, False):
                kinds.append(_Kind(index, None, own.of_chunk(False, False)))
                continue
            is_first, is_last = self.chunks.ends(index)
            lefts, rights = np.where(is_first, own.initial, own.left), np.where(is_last, own.final, own.right)
            for left, right in itertools.product(np.unique(lefts).tolist(), np.unique(rights).tolist()):
                if len(members := np.flatnonzero((lefts == left) & (rights == right))):
                    kinds.append(_Kind(index, members, (left, right)))
        return kinds

    @cached_property
    def sampler(self) -> Sampler:
        whole = self.chunks.groups
        groups = [
            whole[group] if own is None else replace(whole[group], count=len(own))
            for group, own, _ in self._kinds
        ]
        return Sampler(groups, self.minibatch_size, self.seed)

    @property
    def frames_per_minibatch(self) -> float:
        """Input frames, on average, not counting context."""
        return self.sampler.frames_per_minibatch * self.chunks.stride

    def minibatches_in(self, epochs: float) -> int:
        return max(1, round(epochs * self.chunks.passes_per_epoch * self.sampler.per_pass))

    def subset(self, frames: float) -> range:
        """The first minibatches, up to about so many input frames and no more than one pass."""
        return range(min(self.sampler.per_pass, max(1, round(frames / self.frames_per_minibatch))))

    @cached_property
    def _normalisers(self) -> tuple[np.ndarray, np.ndarray]:
        return self.store.cmvn(self.cmvn)

    def minibatch(self, ops: Backend, draw: Draw, context: tuple[int, int], ivectors: bool) -> Minibatch:
        store, stride, (group, members, extra) = self.store, self.chunks.stride, self._kinds[draw.group]
        frames, extra = self.chunks.shape(group, extra)
        cut = self.chunks.cut(
            group, draw.chunks if members is None else members[draw.chunks], draw.live, draw.pass_number
        )
        span, size = input_span(context, frames, stride, extra), len(draw.chunks)
        if self.cmvn == "none":
            offset, scale = np.zeros((size, store.dim), np.float32), np.ones((size, store.dim), np.float32)
        else:
            assert store.speakers is not None
            offset, scale = (table[store.speakers[cut.utterances]] for table in self._normalisers)
        blobs, firsts = _excerpts(store, self.pieces, cut.utterances, cut.starts + span.start, len(span))
        inputs = {"input": ops.stage_chunks(Chunks(blobs, firsts, len(span), scale, offset))}
        if ivectors:
            luck = scramble(draw.chunks, self.seed << 32 | draw.number)
            inputs["ivector"] = self._ivectors(cut.utterances, cut.starts + span.start, luck)
        l2_count = float(draw.live.sum()) if self.l2_per_chunk else cut.l2_count
        return Minibatch(
            size, frames, stride, inputs, cut.supervision, l2_count, extra, self.derivative_margin
        )

    def _ivectors(self, utterances: np.ndarray, starts: np.ndarray, luck: np.ndarray) -> np.ndarray:
        """One for each chunk, as in Kaldi: from up to an utterance's length after its input starts.

        So a late chunk mostly gets the last one, which has heard the most, as a decoder's has.
        """
        from storage.codec.compressed import decode_rows

        ivectors, period = self.store.ivectors, self.store.ivector_period
        assert ivectors is not None and period
        counts = ivectors.rows[utterances].astype(np.int64)
        frames = starts + (luck >> 1).astype(np.int64) % self.store.rows[utterances]
        picks = np.clip(frames // period, 0, counts - 1)
        chosen = np.empty((1, len(utterances), ivectors.dim), np.float32)
        blobs, rows = _excerpts(ivectors, self.ivector_pieces, utterances, picks, 1)
        for index, (blob, row) in enumerate(zip(blobs, rows.tolist(), strict=True)):
            decode_rows(blob, row, chosen[:, index])
        return chosen


def _excerpts(
    whole: "Store | Matrices", pieces: "Pieces | None", utterances: np.ndarray, firsts: np.ndarray, count: int
) -> tuple[list[bytes], np.ndarray]:
    """For each utterance, a compressed matrix that holds the rows, and where the first lies in it."""
    found = [
        pieces.excerpt(utterance, first, count)
        if pieces and utterance in pieces.places
        else (whole.blob(utterance), first)
        for utterance, first in zip(utterances.tolist(), firsts.tolist(), strict=True)
    ]
    return [blob for blob, _ in found], np.array([first for _, first in found])


def ahead(prepare: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """`map`, with the next few results made on another thread while the caller works."""
    with ThreadPoolExecutor(1, "batches") as thread:
        coming: deque[Future[U]] = deque()
        for item in items:
            coming.append(thread.submit(prepare, item))
            if len(coming) > _AHEAD:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
