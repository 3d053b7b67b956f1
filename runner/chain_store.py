"""Building the store of chunk numerators. It is the same however the work is spread.

c.N, locations, zarr.json   the records (storage/shards.py)
receipts/N.json             what shard N was made from, so that an unfinished job can keep it
chunks/                     a row for each record: utterance, first output frame, frames
den.fst                     a copy, for workers that cannot see the chain folder
chain.json                  the manifest, written last
"""

import hashlib
import io
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from components.formats.fst import Fst, read_fst
from runner.chain_cuts import Cutter, Piece, fingerprint
from runner.chain_records import make_records
from runner.cluster import connect
from storage.errors import InputError
from storage.io.folder import Folder
from storage.io.json_files import read_json, write_json
from storage.kaldi.wire import Reader
from storage.store import arrays, shards

FORMAT = 1
MANIFEST = "chain.json"
UTTERANCE, FIRST, FRAMES = range(3)  # the columns of `chunks`
CHUNKS_A_SHARD = shards.SHARD_SLOTS

_RETRIES = 5

Pool = tuple[Callable[[list[Piece]], Callable[[], Any]], int]  # starts a task; how many may be under way


def read_manifest(folder: Folder) -> dict[str, Any] | None:
    if not folder.exists(MANIFEST):
        return None
    manifest = read_json(folder, MANIFEST)
    if manifest.get("format") != FORMAT:
        raise InputError(
            f"{folder} has format {manifest.get('format')}, and this Descant reads format {FORMAT}"
        )
    return manifest


@contextmanager
def _processes(normalization: Fst) -> Iterator[Pool]:
    """kaldifst holds the interpreter's lock, so threads would gain nothing."""
    import loky

    workers, executor = loky.cpu_count(), None

    def start(pieces: list[Piece]) -> Callable[[], Any]:
        nonlocal executor
        if workers == 1 or len(pieces) < CHUNKS_A_SHARD:  # the last task, and for a small corpus the only one
            return partial(make_records, pieces, normalization)
        executor = executor or loky.ProcessPoolExecutor(workers)
        return executor.submit(make_records, pieces, normalization).result

    try:
        yield start, workers + 1
    finally:
        if executor:
            executor.shutdown(kill_workers=True)


@contextmanager
def _ray_tasks(normalization: Fst, address: str) -> Iterator[Pool]:
    """Tasks return their records, so the cluster needs no access to any file."""
    with connect(address):
        import ray

        remote, shared = ray.remote(num_cpus=1, max_retries=_RETRIES)(make_records), ray.put(normalization)
        window = 2 * int(ray.cluster_resources().get("CPU", 0)) + 2
        yield lambda pieces: partial(ray.get, remote.remote(pieces, shared)), window


def _kept_receipt(folder: Folder, number: int, made_from: str) -> dict[str, Any] | None:
    with suppress(FileNotFoundError, InputError):
        receipt = read_json(folder, f"receipts/{number}.json")
        if receipt.get("made_from") == made_from and receipt.get("bytes") == folder.size(
            shards.shard_name(number)
        ):
            return receipt
    return None


def _write_shard(
    folder: Folder, number: int, made_from: str, pieces: list[Piece], result: Callable[[], Any], source: str
) -> dict[str, Any]:
    if isinstance(records := result(), InputError):
        raise InputError(f"{source}: {records}")
    folder.delete(f"receipts/{number}.json")
    locations = shards.write_shard(folder, number, filter(None, records))
    kept = [piece for piece, record in zip(pieces, records, strict=True) if record]
    receipt = {
        "made_from": made_from,
        "bytes": folder.size(shards.shard_name(number)),
        "locations": locations.ravel().tolist(),
        "chunks": [
            n for piece in kept for n in (piece.utterance, piece.first, len(piece.derivative_weights))
        ],
        "rejected": [piece.key for piece, record in zip(pieces, records, strict=True) if not record],
    }
    write_json(folder, f"receipts/{number}.json", receipt)
    return receipt


def _receipts(
    folder: Folder, cutter: Cutter, salt: bytes, pool: AbstractContextManager[Pool]
) -> Iterator[dict[str, Any]]:
    pending: deque[Callable[[], dict[str, Any]]] = deque()
    remaining = cutter.pieces()
    with pool as (start, window):
        for number, pieces in enumerate(iter(lambda: list(islice(remaining, CHUNKS_A_SHARD)), [])):
            made_from = fingerprint(pieces, salt)
            if receipt := _kept_receipt(folder, number, made_from):
                pending.append(receipt.copy)
            else:
                pending.append(
                    partial(_write_shard, folder, number, made_from, pieces, start(pieces), cutter.source)
                )
            if len(pending) >= window:
                yield pending.popleft()()
        while pending:
            yield pending.popleft()()


def build(
    folder: Folder,
    cutter: Cutter,
    denominator: bytes,
    normalization: bytes,
    stamp: str | None,
    address: str | None,
) -> dict[str, Any]:
    """Make the shards that are missing or out of date, and return the manifest. The caller holds the lock."""
    folder.delete(MANIFEST)
    fst = read_fst(Reader(io.BytesIO(normalization), True))
    pool = _ray_tasks(fst, address) if address else _processes(fst)
    digest = hashlib.sha256(denominator + repr((cutter.widths, cutter.stride)).encode())
    locations, chunks, rejected = [], [], []
    for receipt in _receipts(folder, cutter, hashlib.sha256(normalization).digest(), pool):
        digest.update(receipt["made_from"].encode())
        locations.append(np.array(receipt["locations"], np.int64).reshape(-1, 4))
        chunks.append(np.array(receipt["chunks"], np.int32).reshape(-1, 3))
        rejected += receipt["rejected"]
    table, notes = np.concatenate(chunks), cutter.notes()
    if not len(table):
        raise InputError(
            f"{cutter.source}: normalization.fst rejects all {len(rejected)} chunks:"
            " it and the supervision were built from different trees"
        )
    if rejected:
        notes.append(
            f"dropped {len(rejected)} of {len(table) + len(rejected)} chunks that the phone language model"
            f" rejects, such as one of {rejected[0]}"
        )
    shards.commit_records(folder, locations)
    arrays.write_array(folder / "chunks", table)
    folder.write("den.fst", denominator)
    manifest = {
        "format": FORMAT,
        "stamp": stamp,
        "digest": digest.hexdigest(),
        "widths": sorted(cutter.widths),
        "stride": cutter.stride,
        "pdf_count": cutter.pdf_count,
        "notes": notes,
    }
    write_json(folder, MANIFEST, manifest)
    return manifest
