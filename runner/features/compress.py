"""The bulk compression job: a source is cut into batches, and threads or Ray tasks write a shard each."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from runner.cluster.connection import cluster_address
from runner.cluster.cores import local_cores
from runner.cluster.tasks import Processes, RayTasks, TaskRunner, Threads, Work, map_tasks
from storage.codec.compressed import parse_method
from storage.errors import InputError, require
from storage.ingest.batches import Batch, Encoding, Receipt, check_visible, encode_batch, fingerprint, plan
from storage.ingest.catalogue import Catalogue
from storage.ingest.sources import FeatureSource
from storage.ingest.writer import Transaction, keep_receipt
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.io.streams import file_stamp
from storage.store import arrays
from storage.store.index import EXTRACTOR_ID, Manifest, content_digest, read_manifest
from storage.store.reader import Store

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


class SourceChangedError(InputError):
    """A store that was to be reused holds other content."""


class _Task(NamedTuple):
    batch: Batch
    fingerprint: str


def _write_shard(encoding: Encoding, core: AbstractContextManager | None, task: _Task) -> Receipt:
    receipt = encode_batch(task.batch, encoding, task.fingerprint, core)
    if encoding.store:
        keep_receipt(encoding.store, task.batch.number, receipt)
    return receipt


def _write_shard_remotely(encoding: Encoding, task: _Task) -> Receipt:
    check_visible(task.batch, encoding)
    return _write_shard(encoding, None, task)


def _runner_and_work(encoding: Encoding, address: str | None, workers: int | None) -> tuple[TaskRunner, Work]:
    """Choose where the shards are written, and the function that writes one there."""
    if address:
        return RayTasks(address, workers), partial(_write_shard_remotely, encoding)
    if encoding.maker:  # much of that work holds the interpreter's lock
        return Processes(workers), partial(_write_shard, encoding, None)
    workers = workers or min(local_cores(), DEFAULT_THREADS)
    # Only `workers` threads encode at once. The others wait for the disk, or stand ready.
    return Threads(2 * workers + 1), partial(_write_shard, encoding, threading.Semaphore(workers))


def _gather(
    receipts: Iterator[tuple[_Task, Receipt]],
    catalogue: Catalogue,
    summary: Summary,
    progress: Callable[[Summary], None] | None,
) -> None:
    """Add each shard's receipt to the catalogue and the summary, and report progress."""
    sample_values = 0
    squared_error = 0.0
    squared_spread = 0.0
    for task, receipt in receipts:
        catalogue.add(task.batch.entries, receipt)
        summary.shards += 1
        summary.utterances += len(receipt.kept)
        summary.frames += sum(record[0] for record in receipt.features)
        summary.passed_through += receipt.passed_through
        summary.dim = catalogue.dim
        summary.skipped = catalogue.skipped
        if receipt.sample_values:
            sample_values += receipt.sample_values
            squared_error += receipt.sample_error
            squared_spread += receipt.sample_spread
            summary.rms_error = math.sqrt(squared_error / sample_values)
            summary.relative_error = math.sqrt(squared_error / squared_spread) if squared_spread else None
            summary.largest_error = max(summary.largest_error or 0.0, receipt.largest_error)
        if progress:
            progress(summary)


def _conclude(summary: Summary, manifest: Manifest, before: Manifest | None) -> Summary:
    """Fill in the summary's totals from the manifest, less those from `before` an append."""
    summary.dim = manifest.dim
    summary.total_utterances = manifest.utterances
    summary.digest = manifest.digest
    summary.utterances = manifest.utterances - (before.utterances if before else 0)
    summary.frames = manifest.frames - (before.frames if before else 0)
    summary.stored_bytes = manifest.stored_bytes - (before.stored_bytes if before else 0)
    return summary


def _is_unchanged(folder: Folder, manifest: Manifest, job: dict[str, Any]) -> bool:
    """Whether the store came from these very files, going by their sizes and times."""
    provenance = arrays.read_attributes(folder / manifest.index) or {}
    return provenance.get("job") == job and all(
        stamp == (file_stamp(path) or "absent") for path, stamp in provenance["files"].items()
    )


def _extractor_attribute(inputs: FeatureSource, base: Store | None) -> dict[str, str]:
    """The index's attribute that names the i-vectors' extractor. An append must not change it."""
    old = base.extractor_id if base else None
    new = inputs.extractor_id
    require(
        not old or new in (old, None), "the store's i-vectors and the new ones come from different extractors"
    )
    extractor_id = old or new
    return {EXTRACTOR_ID: extractor_id} if extractor_id else {}


def compress(
    source: str | Path | Sequence[str | Path] | FeatureSource,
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

    It runs on the cluster at `address`, or that of a submitted job, unless `local`. Otherwise it runs here.
    With `reuse`, a finished store of the same content is left as it is, and one of other content is a
    SourceChangedError. That takes one `stat` a file, or a pass over a pipe or a touched source.
    `progress` is called after each shard.
    """
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"--workers must be 1 to {MAX_WORKERS}, not {workers}")
    folder = open_folder(store)
    inputs = (
        source if isinstance(source, FeatureSource) else FeatureSource(source, allow_commands=allow_commands)
    )
    inputs.leave_to_tasks()
    period = inputs.companions.ivector_period
    encoding = Encoding(folder, parse_method(method), skip_bad, period, inputs.base, inputs.maker)
    job = {"sources": inputs.names, "method": int(encoding.method), "folder": inputs.base}
    job |= inputs.changes
    address = None if local else cluster_address(address)
    summary = Summary(folder.url)

    def new_catalogue(base: Store | None) -> Catalogue:
        return Catalogue(base, inputs.companions, skip_bad, inputs.speaker_names, inputs.cmvn_statistics)

    def encode(encoding: Encoding, catalogue: Catalogue, transaction: Transaction | None) -> None:
        def finished(task: _Task) -> Receipt | None:
            receipt = transaction.finished(task.batch, task.fingerprint, skip_bad) if transaction else None
            if receipt is not None:
                summary.resumed_shards += 1
            return receipt

        batches = plan(inputs, transaction.first_shard if transaction else 0)
        tasks = (_Task(batch, fingerprint(batch, encoding)) for batch in batches)
        runner, work = _runner_and_work(encoding, address, workers)
        with map_tasks(runner, work, tasks, finished) as receipts:
            _gather(receipts, catalogue, summary, progress)

    if reuse and (manifest := read_manifest(folder)):
        if not _is_unchanged(folder, manifest, job):
            catalogue = new_catalogue(None)
            encode(encoding._replace(store=None), catalogue, None)
            if content_digest(catalogue.finish(), period) != manifest.digest:
                raise SourceChangedError(
                    f"{' '.join(inputs.names)} has changed since it was compressed into {folder}"
                )
        summary.reused = True
        return _conclude(summary, manifest, None)

    with Transaction.begin(folder, {"sources": inputs.names}, append, overwrite) as transaction:
        base = transaction.base
        catalogue = new_catalogue(base)
        extractor = _extractor_attribute(inputs, base)
        transaction.start()
        encode(encoding, catalogue, transaction)
        provenance = {} if base else {"job": job, "files": inputs.stamps}
        manifest = transaction.commit(
            catalogue, transaction.first_shard + summary.shards, provenance | extractor
        )
    return _conclude(summary, manifest, base.manifest if base else None)
