"""Where utterances are cut into chunks, and which utterances can be used. Lengths are in output frames."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement

import numpy as np

from components.formats.supervision import Supervision, read_supervision
from storage.errors import InputError
from storage.kaldi.tables import read_table
from storage.store.reader import Store

LENGTH_TOLERANCE = 2  # input frames, beyond the rounding that subsampling needs
_MISMATCHES_TO_STOP = 20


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
    sizes = np.roll(chunk_sizes(length, widths), zlib.crc32(key.encode()) % 64)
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
class Piece:
    """A chunk whose numerator is still to be made."""

    key: str
    utterance: int
    supervision: Supervision  # of the whole utterance
    first: int
    derivative_weights: np.ndarray


def fingerprint(pieces: Sequence[Piece], salt: bytes) -> str:
    """Of all that the pieces' records depend on."""
    digest, last = hashlib.sha256(salt), None
    for piece in pieces:
        digest.update(np.array([piece.utterance, piece.first, len(piece.derivative_weights)]).tobytes())
        digest.update(piece.derivative_weights.tobytes())
        if (supervision := piece.supervision) is not last:
            for value in (supervision.weight, *vars(supervision.fst).values()):
                digest.update(np.asarray(value).tobytes())
        last = supervision
    return digest.hexdigest()


class Cutter:
    """Matches supervision with features, and keeps count of what does not match."""

    def __init__(
        self, store: Store, source: str, widths: tuple[int, ...], stride: int, pdf_count: int
    ) -> None:
        self.store, self.source, self.widths, self.stride, self.pdf_count = (
            store,
            source,
            widths,
            stride,
            pdf_count,
        )
        self._seen = np.zeros(len(store), bool)
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def pieces(self) -> Iterator[Piece]:
        for key, supervision in read_table(self.source, read_supervision):
            if (utterance := self._match(key, supervision)) is not None:
                self._counts["used"] += 1
                self._counts["short"] += supervision.frames < min(self.widths)
                for first, weights in cut_utterance(key, supervision.frames, self.widths):
                    yield Piece(key, utterance, supervision, first, weights)
        self._check_rate(1)
        if not self._counts["used"]:
            found = f"its first key is {self._examples['absent']}" if self._examples else "it is empty"
            raise InputError(f"{self.source} has no key in common with the features: {found}")

    def _match(self, key: str, supervision: Supervision) -> int | None:
        if supervision.pdf_count != self.pdf_count:
            raise InputError(
                f"{self.source}: key {key}: the supervision has {supervision.pdf_count} pdfs and the"
                f" network's output has {self.pdf_count}: they were built from different trees,"
                " or chain-get-supervision was given --convert-to-pdfs=false"
            )
        if key not in self.store:
            self._skip("absent", key)
            return None
        utterance = self.store.index(key)
        if self._seen[utterance]:
            raise InputError(f"{self.source}: key {key} appears twice")
        self._seen[utterance] = True
        rows = int(self.store.rows[utterance])
        if abs(supervision.frames * self.stride - rows) < self.stride + LENGTH_TOLERANCE:
            return utterance
        ratio = f"a factor of {rows / supervision.frames:.1f}"
        self._skip(
            "length", f"{key} has {rows} frames of features and {supervision.frames} of supervision, {ratio}"
        )
        self._check_rate(_MISMATCHES_TO_STOP)
        return None

    def _skip(self, why: str, example: str) -> None:
        self._counts[why] += 1
        self._examples.setdefault(why, example)

    def _check_rate(self, enough: int) -> None:
        if self._counts["length"] >= max(enough, self._counts["used"] + 1):
            raise InputError(
                f"{self.source}: the supervision is at the wrong frame rate for --frame-subsampling-factor"
                f" {self.stride}: {self._examples['length']}. Give chain-get-supervision the same factor"
            )

    def notes(self) -> list[str]:
        counts, examples, unseen = self._counts, self._examples, np.flatnonzero(~self._seen)
        notes = []
        if len(unseen):
            first = self.store.key(unseen[0])
            notes.append(f"skipped {len(unseen)} utterances with no supervision, such as {first}")
        if counts["absent"]:
            notes.append(
                f"skipped {counts['absent']} utterances with no features, such as {examples['absent']}"
            )
        if counts["length"]:
            notes.append(f"skipped {counts['length']} utterances whose lengths differ: {examples['length']}")
        if counts["short"]:
            notes.append(f"padded {counts['short']} utterances that are shorter than every chunk width")
        return notes
