"""Long recordings in pieces. A record is read and checked whole, so a chunk must not cost a long one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from runner.cluster.digests import digest_of
from runner.cluster.stage import RECORDS, Outputs, Stage
from storage.codec.compressed import CompressedMatrix, join_rows
from storage.io.folder import Folder
from storage.store.reader import Matrices, Store
from storage.store.shards import Records, write_records

PIECE_ROWS = 1024  # an utterance's last piece takes the remainder too
LONG_ROWS = 4 * PIECE_ROWS


def piece_counts(rows: np.ndarray) -> np.ndarray:
    """Count the pieces of utterances that have so many rows."""
    return np.maximum(rows // PIECE_ROWS, 1)


def piece_rows(piece: int, rows: int) -> slice:
    """Return the rows of one piece of an utterance that has so many."""
    is_last = (piece + 2) * PIECE_ROWS > rows
    return slice(piece * PIECE_ROWS, rows if is_last else (piece + 1) * PIECE_ROWS)


def pieces_holding(first: int, count: int, rows: int) -> range:
    """Return the pieces that hold `count` rows from `first`. Rows beyond an edge count as the edge's."""
    last_piece = max(rows // PIECE_ROWS, 1) - 1

    def piece_of(row: int) -> int:
        return min(max(row, 0) // PIECE_ROWS, last_piece)

    return range(piece_of(first), piece_of(first + count - 1) + 1)


@dataclass(frozen=True)
class Pieces:
    """Copies of the long matrices among a store's features or i-vectors, with the same values."""

    records: Records
    places: dict[int, tuple[int, int]]  # by utterance: its first record, and its rows

    def excerpt(self, utterance: int, first: int, count: int) -> tuple[bytes, int]:
        """Return a compressed matrix that holds these rows, and where the first lies in it."""
        first_record, rows = self.places[utterance]
        pieces = pieces_holding(first, count, rows)
        blobs = [self.records.blob(first_record + piece) for piece in pieces]
        return blobs[0] if len(blobs) == 1 else join_rows(blobs), first - pieces.start * PIECE_ROWS


def _piece_blobs(matrices: Store | Matrices, utterances: list[int], counts: list[int]) -> Iterator[bytes]:
    for utterance, count in zip(utterances, counts, strict=True):
        whole = CompressedMatrix(matrices.blob(utterance))
        for piece in range(count):
            rows = piece_rows(piece, len(whole))
            yield whole.submatrix(rows.start, rows.stop - rows.start, 0, matrices.dim).blob


def cut_long(
    matrices: Store | Matrices, store_digest: str, claim_folder: Callable[[], Folder]
) -> Pieces | None:
    """Store the long matrices in pieces. Returns None, and claims no folder, if none is long."""
    utterances = np.flatnonzero(matrices.rows > LONG_ROWS)
    if not len(utterances):
        return None
    rows = matrices.rows[utterances]
    counts = piece_counts(rows)
    folder = claim_folder()

    def write_pieces() -> Outputs:
        write_records(folder, _piece_blobs(matrices, utterances.tolist(), counts.tolist()))
        return Outputs()  # the records have their own checksums

    Stage(folder, RECORDS, digest_of(store_digest, PIECE_ROWS, LONG_ROWS)).run(write_pieces)
    places = zip((np.cumsum(counts) - counts).tolist(), rows.tolist(), strict=True)
    return Pieces(Records.open(folder), dict(zip(utterances.tolist(), places, strict=True)))
