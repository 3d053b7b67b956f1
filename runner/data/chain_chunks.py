"""Chunks with chain supervision. Numerators are made once, and features are never copied."""

from functools import cached_property
from typing import Any

import numpy as np

from components.backends.chain_arguments import Coefficients, Numerators
from components.objectives.chain.numerator import Trellis, merge_numerators
from components.objectives.chain.objective import Chain, frame_posteriors
from components.objectives.cross_entropy import Labels
from runner.data.chunks import ChunkSet, Cut, Group, Side
from runner.targets.chain_records import decode
from runner.targets.chain_store import FIRST, FRAMES, UTTERANCE, load_denominator
from storage.io.folder import Folder
from storage.store import arrays
from storage.store.shards import Records


class ChainChunks(ChunkSet):
    """The chunks whose numerators `store_supervision` wrote to a folder.

    Utterances shorter than every width are padded to the narrowest, and the padding gets no weight.
    """

    def __init__(
        self,
        folder: Folder,
        manifest: dict[str, Any],
        coefficients: Coefficients,
        derivative_weights: bool = False,
        side: Side | None = None,
    ) -> None:
        self.folder = folder
        self.manifest = manifest
        self.side = side
        self.coefficients = coefficients
        self.derivative_weights = derivative_weights
        self.stride = self.passes_per_epoch = manifest["stride"]
        self.digest = manifest["digest"]
        self.notes = tuple(manifest["notes"])

    def __reduce__(self) -> tuple:
        """Pickle the arguments alone, and not the cached arrays or the open records."""
        return ChainChunks, (
            self.folder,
            self.manifest,
            self.coefficients,
            self.derivative_weights,
            self.side,
        )

    def utterances(self) -> np.ndarray:
        return np.unique(self._chunks[:, UTTERANCE])

    def only(self, side: Side) -> "ChainChunks":
        return ChainChunks(self.folder, self.manifest, self.coefficients, self.derivative_weights, side)

    @cached_property
    def _chunks(self) -> np.ndarray:
        """A row for each record, with the columns UTTERANCE, FIRST and FRAMES."""
        return arrays.read_array(self.folder / "chunks")

    @cached_property
    def _records(self) -> Records:
        return Records.open(self.folder)

    @cached_property
    def _members(self) -> dict[int, np.ndarray]:
        """For each width in use, the numbers of its records on this side of the held-out set."""
        widths = np.array(self.manifest["widths"])
        padded = widths[np.searchsorted(widths, self._chunks[:, FRAMES])]
        is_used = self.side.has(self._chunks[:, UTTERANCE]) if self.side else np.ones(len(padded), bool)
        return {
            int(width): np.flatnonzero(is_used & (padded == width)) for width in np.unique(padded[is_used])
        }

    @cached_property
    def groups(self) -> tuple[Group, ...]:  # type: ignore[override]
        counted = self.manifest.get("counted_width")
        return tuple(Group(width, len(members), counted) for width, members in self._members.items())

    @cached_property
    def _objective(self) -> Chain:
        return Chain(load_denominator(self.folder, self.manifest["pdf_count"]), self.coefficients)

    def objective(self) -> Chain:
        return self._objective

    def ends(self, group: int) -> tuple[np.ndarray, np.ndarray]:
        chunks = self._chunks
        numbers = self._members[self.groups[group].frames]
        stops = chunks[:, FIRST] + chunks[:, FRAMES]
        utterance_lengths = np.zeros(chunks[:, UTTERANCE].max() + 1, stops.dtype)
        np.maximum.at(utterance_lengths, chunks[:, UTTERANCE], stops)
        is_first = chunks[numbers, FIRST] == 0
        is_last = stops[numbers] == utterance_lengths[chunks[numbers, UTTERANCE]]
        return is_first, is_last

    def cut(self, group: int, chunks: np.ndarray, live: np.ndarray, pass_number: int) -> Cut:
        frames = self.groups[group].frames
        numbers = self._members[frames][chunks]
        trellises: list[Trellis | None] = [None] * len(numbers)
        weights = np.zeros((frames, len(numbers)), np.float32)
        for index in np.flatnonzero(live):
            trellises[index], chunk_weights = decode(self._records.blob(numbers[index]))
            weights[: len(chunk_weights), index] = chunk_weights
        numerators = merge_numerators(trellises, frames, weights if self.derivative_weights else None)
        shift = (pass_number + self.stride // 2) % self.stride - self.stride // 2  # 0, +1, -1 for stride 3
        rows = self._chunks[numbers].astype(np.int64)
        starts = rows[:, FIRST] * self.stride + shift
        return Cut(rows[:, UTTERANCE], starts, numerators, float(np.count_nonzero(live)))

    def frame_labels(self, supervision: Numerators) -> Labels:
        return frame_posteriors(supervision)
