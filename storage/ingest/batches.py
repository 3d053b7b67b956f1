"""Cutting a source into batches, and turning one batch into one shard. Any process may do the latter."""

import hashlib
import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from storage.audio.spans import Span
from storage.codec.compressed import CompressedMatrix, Method, as_float32, encode_blob
from storage.errors import InputError
from storage.ingest.entries import Entry, Maker, Matrix, check_ivectors, load
from storage.ingest.sources import FeatureSource
from storage.io.folder import Folder
from storage.io.streams import file_stamp
from storage.kaldi.specifiers import Place
from storage.kaldi.tables import PlaceReader, check_key
from storage.store.index import FEATURES, IVECTORS, UNFINISHED
from storage.store.shards import SHARD_SLOTS, open_shard

SHARD_VALUES = 1 << 24  # numbers a shard, so about 16 MB
_WANTED_SHARDS = 128
_PROBE_EVERY = 64  # Of an scp file's entries, this share is read to learn how large they are.
_SAMPLE_EVERY = 512  # The quantisation error is measured on this share of the utterances.


class Batch(NamedTuple):
    number: int
    entries: list[Entry]
    stamps: dict[str, str | None]  # of the files that the entries point into


class Encoding(NamedTuple):
    """How to encode every batch of a job. With no `store`, nothing is written."""

    store: Folder | None
    method: Method
    skip_bad: bool
    ivector_period: int
    base: str  # where commands run
    maker: Maker | None = None


@dataclass
class Receipt:
    """What became of a batch. It is kept until the commit, so that a later run need not redo the shard."""

    fingerprint: str
    kept: list[int] = field(default_factory=list)  # positions in the batch
    features: list[list[int]] = field(default_factory=list)  # for each kept: rows, columns, location
    ivectors: list[list[int]] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    passed_through: int = 0
    sample_values: int = 0
    sample_error: float = 0.0  # sum of squares
    sample_spread: float = 0.0  # sum of squares about each column's mean
    largest_error: float = 0.0


def shard_values_for(total: float) -> int:
    """For a source of about so many values, each of which takes work: enough shards for many cores."""
    return int(min(max(total / _WANTED_SHARDS, SHARD_VALUES / 64), SHARD_VALUES / 2))


def plan(source: FeatureSource, first_number: int) -> Iterator[Batch]:
    """The same source always gives the same batches, whoever runs them."""
    entries: list[Entry] = []
    number, values, typical = first_number, 0, 0

    def batch() -> Batch:
        values = (value for entry in entries for value in (entry.features, entry.ivectors))
        places = (value.recording if isinstance(value, Span) else value for value in values)
        paths = {place.path for place in places if isinstance(place, Place)}
        return Batch(number, entries, {path: source.stamps[path] for path in sorted(paths)})

    with closing(PlaceReader(source.base)) as probe:
        for entry in source.entries():
            if not entry.values and isinstance(entry.features, Place):
                if len(entries) % _PROBE_EVERY == 0:
                    typical = _probe(entry.features, source, probe) or typical
                values += typical
            values += entry.values
            entries.append(entry)
            fatal = isinstance(entry.features, InputError) and not entry.key
            if len(entries) == SHARD_SLOTS or values >= (source.shard_values or SHARD_VALUES) or fatal:
                yield batch()
                entries, number, values = [], number + 1, 0
    if entries:
        yield batch()


def _probe(place: Place, source: FeatureSource, probe: PlaceReader) -> int:
    if source.stamps[place.path]:  # A command must run only once.
        with suppress(InputError):  # The worker reports it.
            return math.prod(load(place._replace(part=None), probe).shape)
    return 0


def fingerprint(batch: Batch, encoding: Encoding) -> str:
    """Changes if the shard would."""

    def describe(value: Matrix | Place | Span | InputError | None) -> object:
        if isinstance(value, np.ndarray):
            return value.shape, zlib.crc32(np.ascontiguousarray(value).data)
        return zlib.crc32(value.blob) if isinstance(value, CompressedMatrix) else value and str(value)

    entries = [(entry.key, describe(entry.features), describe(entry.ivectors)) for entry in batch.entries]
    described = (int(encoding.method), encoding.ivector_period, batch.stamps, entries)
    return hashlib.sha256(f"{described!a}{encoding.maker or ''}".encode()).hexdigest()


def check_visible(batch: Batch, encoding: Encoding) -> None:
    """On a cluster, a file that a worker cannot see is a fault of the set-up, and never one to skip."""
    needed = [path for path, stamp in batch.stamps.items() if stamp]
    if encoding.store:
        needed.append(encoding.store.url_of(f"{UNFINISHED}/job.json"))
    for path in needed:
        if not file_stamp(path):
            raise InputError(f"a worker cannot see {path}: use a file system that all nodes share, or s3://")


def compress_matrix(matrix: Matrix, method: Method) -> bytes:
    if not isinstance(matrix, CompressedMatrix):
        return encode_blob(as_float32(matrix), method)
    if not matrix.is_finite:
        raise InputError("the compressed matrix decodes to NaN or infinity")
    return matrix.blob


def _measure(matrix: np.ndarray, blob: bytes, receipt: Receipt) -> None:
    sample = matrix[:2000].astype(np.float64)
    error = CompressedMatrix(blob).block(0, len(sample), 0, sample.shape[1]) - sample
    receipt.sample_values += sample.size
    receipt.sample_error += float(np.square(error).sum())
    receipt.sample_spread += float(sample.var(axis=0).sum() * len(sample))
    receipt.largest_error = max(receipt.largest_error, float(np.abs(error).max()))


def encode_batch(
    batch: Batch, encoding: Encoding, fingerprint: str = "", core: AbstractContextManager | None = None
) -> Receipt:
    """Write the batch's shard. Doing so twice is harmless.

    `core` is held while encoding, and not while the shard is flushed to the disk or uploaded.
    """
    receipt, store = Receipt(fingerprint), encoding.store
    with ExitStack() as files:
        places, ivector_places = (files.enter_context(closing(PlaceReader(encoding.base))) for _ in range(2))
        if encoding.ivector_period:
            ivector_shard = files.enter_context(open_shard(store and store / IVECTORS, batch.number))
        shard = files.enter_context(open_shard(store and store / FEATURES, batch.number))
        files.enter_context(core or nullcontext())
        entries: Iterable[Entry] = batch.entries
        if encoding.maker:
            entries = files.enter_context(closing(encoding.maker(batch.entries)))
        for position, entry in enumerate(entries):
            may_skip = encoding.skip_bad or entry.permissive
            try:
                matrix = load(entry.features, places)
                may_skip = encoding.skip_bad
                check_key(entry.key)
                blob = compress_matrix(matrix, encoding.method)
                if entry.ivectors is not None:
                    ivectors, ivector_blob = _ivectors(entry, len(matrix), encoding, ivector_places)
            except InputError as error:
                if not may_skip:
                    raise InputError(f"{entry.label}: {error}") from None
                receipt.skipped.append(f"{entry.label}: {error}")
                continue
            try:
                receipt.features.append([*_shape(matrix), *shard.add(blob)])
                if entry.ivectors is not None:
                    receipt.ivectors.append([*_shape(ivectors), *ivector_shard.add(ivector_blob)])
            except OSError as error:
                raise InputError(f"{entry.label}: cannot write to {store}: {error.strerror}") from error
            if isinstance(matrix, CompressedMatrix):
                receipt.passed_through += 1
            elif matrix.size and (len(receipt.kept) % _SAMPLE_EVERY == 0 or not receipt.sample_values):
                _measure(matrix, blob, receipt)
            receipt.kept.append(position)
    return receipt


def _shape(matrix: Matrix) -> tuple[int, ...]:
    return (0, 0) if 0 in matrix.shape else matrix.shape


def _ivectors(entry: Entry, frames: int, encoding: Encoding, places: PlaceReader) -> tuple[Matrix, bytes]:
    assert entry.ivectors is not None
    try:
        ivectors = load(entry.ivectors, places)
        check_ivectors(frames, len(ivectors), encoding.ivector_period)
        return ivectors, compress_matrix(ivectors, Method.TWO_BYTE_AUTO)
    except InputError as error:
        raise InputError(f"its i-vectors: {error}") from None
