"""The bulk compression job: a source is cut into batches, and threads or Ray tasks write a shard each."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from runner.cluster import cluster_address
from storage.codec.compressed import parse_method
from storage.errors import InputError
from storage.ingest.batches import Batch, Encoding, Receipt, encode_batch, fingerprint, plan
from storage.ingest.catalogue import Catalogue
from storage.ingest.sources import FeatureSource
from storage.ingest.writer import Transaction, keep_receipt
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.io.streams import file_stamp
from storage.store import arrays
from storage.store.index import Manifest, content_digest, read_manifest

MAX_WORKERS = 4096
DEFAULT_THREADS = 8  # Beyond this, the disk and the GIL are the limit, and each thread holds a batch.


@dataclass
class Summary:
    """A job's progress, and at the end its result. Counts leave out what the store held before."""

    store: str
    utterances: int = 0
    frames: int = 0
    dim: int = 0
    stored_bytes: int = 0
    passed_through: int = 0  # utterances that were already compressed
    shards: int = 0
    resumed_shards: int = 0  # finished by an earlier run
    reused: bool = False  # the store was already finished, and nothing was written
    total_utterances: int = 0  # in the store, at the end
    digest: str = ""  # of the store's content, at the end
    rms_error: float | None = None  # of a sample of the matrices that this job quantised
    relative_error: float | None = None  # the same, over the spread of the sample's columns
    largest_error: float | None = None
    skipped: list[str] = field(default_factory=list)

    @property
    def ratio(self) -> float:
        """How many times smaller than float32."""
        return 4 * self.frames * self.dim / self.stored_bytes if self.stored_bytes else 0.0


class Pool(NamedTuple):
    submit: Callable[[Batch, Encoding, str], Callable[[], Receipt]]  # returns a wait for the result
    window: int  # how many batches may be under way


def write_batch(
    batch: Batch, encoding: Encoding, fingerprint: str, core: AbstractContextManager | None = None
) -> Receipt:
    receipt = encode_batch(batch, encoding, fingerprint, core)
    if encoding.store:
        keep_receipt(encoding.store, batch.number, receipt)
    return receipt


@contextmanager
def _threads(workers: int | None) -> Iterator[Pool]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = workers or min(cores, DEFAULT_THREADS)
    # Only `workers` threads encode at once. The others wait for the disk, or stand ready.
    executor, core = ThreadPoolExecutor(2 * workers + 1), threading.Semaphore(workers)

    def submit(batch: Batch, encoding: Encoding, fingerprint: str) -> Callable[[], Receipt]:
        return executor.submit(write_batch, batch, encoding, fingerprint, core).result

    try:
        yield Pool(submit, 2 * workers + 1)
    finally:
        executor.shutdown(cancel_futures=True)


def _pool(address: str | None, workers: int | None) -> AbstractContextManager[Pool]:
    if address is None:
        return _threads(workers)
    from runner.compress_ray import ray_tasks

    return ray_tasks(address, workers)


def _receipts(
    source: FeatureSource, encoding: Encoding, pool: Pool, transaction: Transaction | None, summary: Summary
) -> Iterator[tuple[Batch, Receipt]]:
    """Each batch with its receipt, in the source's order, so that timing never shapes the store."""
    waiting: deque[tuple[Batch, Receipt | Callable[[], Receipt]]] = deque()

    def oldest() -> tuple[Batch, Receipt]:
        batch, result = waiting.popleft()
        return batch, result if isinstance(result, Receipt) else result()

    for batch in plan(source, transaction.first_shard if transaction else 0):
        mark = fingerprint(batch, encoding)
        done = transaction.finished(batch, mark, encoding.skip_bad) if transaction else None
        summary.resumed_shards += done is not None
        waiting.append((batch, done or pool.submit(batch, encoding, mark)))
        if len(waiting) >= pool.window:
            yield oldest()
    while waiting:
        yield oldest()


def _run(
    receipts: Iterator[tuple[Batch, Receipt]],
    catalogue: Catalogue,
    summary: Summary,
    progress: Callable[[Summary], None] | None,
) -> None:
    values, error, spread = 0, 0.0, 0.0
    for batch, receipt in receipts:
        catalogue.add(batch.entries, receipt)
        summary.shards += 1
        summary.utterances += len(receipt.kept)
        summary.frames += sum(record[0] for record in receipt.features)
        summary.passed_through += receipt.passed_through
        summary.dim, summary.skipped = catalogue.dim, catalogue.skipped
        if receipt.sample_values:
            values += receipt.sample_values
            error, spread = error + receipt.sample_error, spread + receipt.sample_spread
            summary.rms_error = math.sqrt(error / values)
            summary.relative_error = math.sqrt(error / spread) if spread else None
            summary.largest_error = max(summary.largest_error or 0.0, receipt.largest_error)
        if progress:
            progress(summary)


def _conclude(summary: Summary, manifest: Manifest, before: Manifest | None) -> Summary:
    summary.dim, summary.total_utterances, summary.digest = manifest.dim, manifest.utterances, manifest.digest
    for name in ("utterances", "frames", "stored_bytes"):
        setattr(summary, name, getattr(manifest, name) - getattr(before, name, 0))
    return summary


def _is_unchanged(folder: Folder, manifest: Manifest, job: dict[str, Any]) -> bool:
    """Whether the store came from these very files, going by their sizes and times."""
    made = arrays.read_attributes(folder / manifest.index) or {}
    return made.get("job") == job and all(
        stamp == (file_stamp(path) or "absent") for path, stamp in made["files"].items()
    )


def compress(
    source: str | Path | Sequence[str | Path],
    store: str | Path,
    *,
    method: str | int = "auto",
    workers: int | None = None,
    append: bool = False,
    overwrite: bool = False,
    reuse: bool = False,
    skip_bad: bool = False,
    allow_commands: bool = False,
    address: str | None = None,
    local: bool = False,
    progress: Callable[[Summary], None] | None = None,
) -> Summary:
    """Compress `source` into `store`, going on from the finished shards of an interrupted run.

    It runs on the cluster at `address`, or that of a submitted job, unless `local`; otherwise in threads.
    With `reuse`, a finished store of the same content is left as it is, and one of other content is an
    InputError. That takes one `stat` a file, or a pass over the source if it is a pipe or was touched.
    `progress` is called after each shard.
    """
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"--workers must be 1 to {MAX_WORKERS}, not {workers}")
    folder, inputs = open_folder(store), FeatureSource(source, allow_commands=allow_commands)
    period = inputs.companions.ivector_period
    encoding = Encoding(folder, parse_method(method), skip_bad, period, inputs.base)
    job = {"sources": inputs.names, "method": int(encoding.method), "folder": inputs.base}
    address, summary = None if local else cluster_address(address), Summary(folder.url)
    speakers = inputs.speaker_names, inputs.cmvn_statistics

    if reuse and (manifest := read_manifest(folder)):
        if not _is_unchanged(folder, manifest, job):
            catalogue = Catalogue(None, inputs.companions, skip_bad, *speakers)
            with _pool(address, workers) as pool:
                receipts = _receipts(inputs, encoding._replace(store=None), pool, None, summary)
                _run(receipts, catalogue, summary, progress)
            if content_digest(catalogue.finish(), period) != manifest.digest:
                raise InputError(
                    f"{' '.join(inputs.names)} has changed since it was compressed into {folder}"
                )
        summary.reused = True
        return _conclude(summary, manifest, None)

    with Transaction.begin(folder, {"sources": inputs.names}, append, overwrite) as transaction:
        base = transaction.base
        catalogue = Catalogue(base, inputs.companions, skip_bad, *speakers)
        transaction.start()
        with _pool(address, workers) as pool:
            _run(_receipts(inputs, encoding, pool, transaction, summary), catalogue, summary, progress)
        provenance = {} if base else {"job": job, "files": inputs.stamps}
        manifest = transaction.commit(catalogue, transaction.first_shard + summary.shards, provenance)
    return _conclude(summary, manifest, base.manifest if base else None)
