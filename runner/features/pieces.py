"""Long recordings in pieces. A record is read and checked whole, so a chunk must not cost a long one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from runner.cluster.digests import recall, remember
from storage.codec.compressed import CompressedMatrix, join_rows
from storage.io.folder import Folder
from storage.store.reader import Matrices, Store
from storage.store.shards import Records, write_records

PIECE_ROWS = 1024  # an utterance's last piece takes the remainder too
LONG_ROWS = 4 * PIECE_ROWS


def piece_counts(rows: np.ndarray) -> np.ndarray:
    return np.maximum(rows // PIECE_ROWS, 1)


def piece_rows(piece: int, rows: int) -> slice:
    """Of an utterance that has so many."""
    return slice(piece * PIECE_ROWS, rows if (piece + 2) * PIECE_ROWS > rows else (piece + 1) * PIECE_ROWS)


def pieces_holding(first: int, count: int, rows: int) -> range:
    """Rows beyond an edge count as the edge's."""
    last = max(rows // PIECE_ROWS, 1) - 1
    start, stop = (min(max(row, 0) // PIECE_ROWS, last) for row in (first, first + count - 1))
    return range(start, stop + 1)


@dataclass(frozen=True)
class Pieces:
    """Copies of the long matrices among a store's features or i-vectors, with the same values."""

    records: Records
    places: dict[int, tuple[int, int]]  # by utterance: its first record, and its rows

    def excerpt(self, utterance: int, first: int, count: int) -> tuple[bytes, int]:
        """A compressed matrix that holds these rows, and where the first lies in it."""
        record, rows = self.places[utterance]
        pieces = pieces_holding(first, count, rows)
        blobs = [self.records.blob(record + piece) for piece in pieces]
        return blobs[0] if len(blobs) == 1 else join_rows(blobs), first - pieces.start * PIECE_ROWS


def cut_long(matrices: Store | Matrices, digest: str, claim: Callable[[], Folder]) -> Pieces | None:
    """`digest` is the store's. `claim` gives a folder, which is needed only if some matrix is long."""
    long = np.flatnonzero(matrices.rows > LONG_ROWS)
    if not len(long):
        return None
    counts, folder = piece_counts(matrices.rows[long]), claim()

    def blobs() -> Iterator[bytes]:
        for utterance, count in zip(long.tolist(), counts.tolist(), strict=True):
            whole = CompressedMatrix(matrices.blob(utterance))
            for rows in (piece_rows(piece, len(whole)) for piece in range(count)):
                yield whole.submatrix(rows.start, rows.stop - rows.start, 0, matrices.dim).blob

    if not recall(folder, stamp := f"{digest} {PIECE_ROWS} {LONG_ROWS}"):
        write_records(folder, blobs())
        remember(folder, stamp)
    places = zip((np.cumsum(counts) - counts).tolist(), matrices.rows[long].tolist(), strict=True)
    return Pieces(Records.open(folder), dict(zip(long.tolist(), places, strict=True)))
