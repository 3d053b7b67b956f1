"""The shards of a chain store. Tasks return their records, so a cluster needs no access to any file."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from components.fst.files import Fst
from runner.cluster.tasks import TaskRunner, map_tasks
from runner.targets.chain_cuts import Cutter, PendingChunk, fingerprint
from runner.targets.chain_records import encode
from runner.targets.chain_sources import ChainSource
from storage.errors import DamageError, error_context
from storage.io.folder import Folder
from storage.io.json_files import read_json, write_json
from storage.store import shards

CHUNKS_A_SHARD = shards.SHARD_SLOTS

ShardReceipt = dict[str, Any]


class _Task(NamedTuple):
    number: int
    chunks: list[PendingChunk]
    made_from: str

    @property
    def receipt_name(self) -> str:
        return f"receipts/{self.number}.json"


def make_records(source: ChainSource, normalization: Fst, task: _Task) -> list[bytes | None]:
    """A record for each chunk, or None if it is rejected."""
    from components.objectives.chain.normalization import Normalizer

    records: list[bytes | None] = []
    normalizer, last = Normalizer(normalization, source.constrained), None
    for chunk in task.chunks:
        with error_context(f"{source.table.name}: key {chunk.key}"):
            if chunk.supervision is not last:
                last, make = chunk.supervision, source.numerators(chunk.supervision, normalizer)
            numerator = make(chunk.first, len(chunk.derivative_weights))
        records.append(encode(numerator, chunk.derivative_weights) if numerator else None)
    return records


def _kept_receipt(folder: Folder, task: _Task) -> ShardReceipt | None:
    with suppress(FileNotFoundError, DamageError):
        receipt, size = read_json(folder, task.receipt_name), folder.size(shards.shard_name(task.number))
        if receipt.get("made_from") == task.made_from and receipt.get("bytes") == size:
            return receipt
    return None


def _write_shard(folder: Folder, task: _Task, records: list[bytes | None]) -> ShardReceipt:
    folder.delete(task.receipt_name)
    locations = shards.write_shard(folder, task.number, filter(None, records))
    kept = [chunk for chunk, record in zip(task.chunks, records, strict=True) if record]
    receipt = {
        "made_from": task.made_from,
        "bytes": folder.size(shards.shard_name(task.number)),
        "locations": locations.ravel().tolist(),
        "chunks": [
            n for chunk in kept for n in (chunk.utterance, chunk.first, len(chunk.derivative_weights))
        ],
        "rejected": [chunk.key for chunk, record in zip(task.chunks, records, strict=True) if not record],
    }
    write_json(folder, task.receipt_name, receipt)
    return receipt


@contextmanager
def make_shards(
    folder: Folder, cutter: Cutter, normalization: Fst, salt: bytes, runner: TaskRunner
) -> Iterator[Iterator[tuple[Any, ShardReceipt]]]:
    """Make those that are missing or out of date. Every shard's receipt comes, in order.

    `salt` is a digest of `normalization`, so that another graph outdates every shard.
    """
    remaining = cutter.chunks(runner)
    groups = iter(lambda: list(islice(remaining, CHUNKS_A_SHARD)), [])
    tasks = (
        _Task(number, chunks, fingerprint(chunks, cutter.source, salt))
        for number, chunks in enumerate(groups)
    )
    work = partial(make_records, cutter.source, normalization)
    finished, keep = partial(_kept_receipt, folder), partial(_write_shard, folder)
    with map_tasks(runner, work, tasks, finished, keep) as receipts, closing(remaining):
        yield receipts
