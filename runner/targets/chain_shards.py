"""The shards of a chain store. Tasks return their records, so a cluster needs no access to any file."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from typing import NamedTuple

from components.fst.fst import Fst
from runner.cluster.stage import Notes, Outputs, Stage, map_stages
from runner.cluster.tasks import TaskRunner
from runner.targets.chain_cuts import Cutter, PendingChunk, chunks_digest
from runner.targets.chain_records import encode
from runner.targets.chain_sources import ChainSource
from storage.errors import error_context
from storage.io.folder import Folder
from storage.store import shards

CHUNKS_PER_SHARD = shards.SHARD_SLOTS


class ShardJob(NamedTuple):
    number: int
    chunks: list[PendingChunk]
    digest: str


def make_records(source: ChainSource, normalization: Fst, job: ShardJob) -> list[bytes | None]:
    """Make a record for each chunk, or None where the phone language model rejects it."""
    from components.objectives.chain.normalization import ChunkWeighter  # Numba is slow to import

    weighter = ChunkWeighter(normalization, source.constrained)
    records: list[bytes | None] = []
    last_supervision = None
    for chunk in job.chunks:
        with error_context(f"{source.table.name}: key {chunk.key}"):
            if chunk.supervision is not last_supervision:
                last_supervision = chunk.supervision
                make_numerator = source.numerators(chunk.supervision, weighter)
            numerator = make_numerator(chunk.first_frame, chunk.frames)
        records.append(encode(numerator, chunk.derivative_weights) if numerator else None)
    return records


def _write_shard(folder: Folder, job: ShardJob, records: list[bytes | None]) -> Outputs:
    locations = shards.write_shard(folder, job.number, filter(None, records))
    kept = []
    rejected = []
    for chunk, record in zip(job.chunks, records, strict=True):
        if record:
            kept += [chunk.utterance, chunk.first_frame, chunk.frames]
        else:
            rejected.append(chunk.key)
    notes = {"locations": locations.ravel().tolist(), "chunks": kept, "rejected": rejected}
    return Outputs(notes=notes, written=[shards.shard_name(job.number)])


@contextmanager
def make_shards(
    folder: Folder, cutter: Cutter, normalization: Fst, normalization_digest: bytes, runner: TaskRunner
) -> Iterator[Iterator[tuple[ShardJob, Notes]]]:
    """Make the shards that are missing or out of date, and give every shard's notes, in order."""
    chunks = cutter.chunks(runner)
    groups = iter(lambda: list(islice(chunks, CHUNKS_PER_SHARD)), [])
    jobs = (
        ShardJob(number, group, chunks_digest(group, cutter.source, normalization_digest))
        for number, group in enumerate(groups)
    )

    def stage_of(job: ShardJob) -> Stage:
        return Stage(folder, str(job.number), job.digest)

    work = partial(make_records, cutter.source, normalization)
    with map_stages(runner, work, jobs, stage_of, partial(_write_shard, folder)) as results, closing(chunks):
        yield results
