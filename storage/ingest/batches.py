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
    """The entries that become one shard."""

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
    """How many values a shard should hold, so that `total` values make work for many cores."""
    return int(min(max(total / _WANTED_SHARDS, SHARD_VALUES / 64), SHARD_VALUES / 2))


def plan(source: FeatureSource, first_number: int) -> Iterator[Batch]:
    """Cut the source into batches. The same source always gives the same ones, whoever runs them."""
    entries: list[Entry] = []
    number = first_number
    values = 0
    typical_values = 0
    with closing(PlaceReader(source.base)) as probe:
        for entry in source.entries():
            if not entry.values and isinstance(entry.features, Place):
                if len(entries) % _PROBE_EVERY == 0:
                    typical_values = _probe(entry.features, source, probe) or typical_values
                values += typical_values
            values += entry.values
            entries.append(entry)
            is_fatal = isinstance(entry.features, InputError) and not entry.key
            if len(entries) == SHARD_SLOTS or values >= (source.shard_values or SHARD_VALUES) or is_fatal:
                yield Batch(number, entries, _stamps_of(entries, source))
                entries = []
                number += 1
                values = 0
    if entries:
        yield Batch(number, entries, _stamps_of(entries, source))


def _stamps_of(entries: list[Entry], source: FeatureSource) -> dict[str, str | None]:
    """The stamps of the files that the entries point into, by path."""
    paths = set()
    for entry in entries:
        for value in (entry.features, entry.ivectors):
            place = value.recording if isinstance(value, Span) else value
            if isinstance(place, Place):
                paths.add(place.path)
    return {path: source.stamps[path] for path in sorted(paths)}


def _probe(place: Place, source: FeatureSource, probe: PlaceReader) -> int:
    """How many values the matrix at `place` holds, or 0 if it cannot be read now."""
    if source.stamps[place.path]:  # A command must run only once.
        with suppress(InputError):  # The worker reports it.
            return math.prod(load(place._replace(part=None), probe).shape)
    return 0


def fingerprint(batch: Batch, encoding: Encoding) -> str:
    """A digest of the batch's input and encoding, which changes if its shard would."""

    def describe(value: Matrix | Place | Span | InputError | None) -> object:
        if isinstance(value, np.ndarray):
            return value.shape, zlib.crc32(np.ascontiguousarray(value).data)
        return zlib.crc32(value.blob) if isinstance(value, CompressedMatrix) else value and str(value)

    entries = [(entry.key, describe(entry.features), describe(entry.ivectors)) for entry in batch.entries]
    described = (int(encoding.method), encoding.ivector_period, batch.stamps, entries)
    return hashlib.sha256(f"{described!a}{encoding.maker or ''}".encode()).hexdigest()


def check_visible(batch: Batch, encoding: Encoding) -> None:
    """Raise an InputError if this worker cannot see the batch's files or the store.

    On a cluster that is a fault of the set-up, and never one to skip.
    """
    needed = [path for path, stamp in batch.stamps.items() if stamp]
    if encoding.store:
        needed.append(encoding.store.url_of(f"{UNFINISHED}/job.json"))
    for path in needed:
        if not file_stamp(path):
            raise InputError(f"a worker cannot see {path}: use a file system that all nodes share, or s3://")


def compress_matrix(matrix: Matrix, method: Method) -> bytes:
    """The matrix's blob. One that is already compressed is checked and kept as it is."""
    if not isinstance(matrix, CompressedMatrix):
        return encode_blob(as_float32(matrix), method)
    if not matrix.is_finite:
        raise InputError("the compressed matrix decodes to NaN or infinity")
    return matrix.blob


def _measure_error(matrix: np.ndarray, blob: bytes, receipt: Receipt) -> None:
    """Add the quantisation error of the matrix's first rows to the receipt's sample."""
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
    receipt = Receipt(fingerprint)
    store = encoding.store
    with ExitStack() as files:
        places = files.enter_context(closing(PlaceReader(encoding.base)))
        ivector_places = files.enter_context(closing(PlaceReader(encoding.base)))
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
                may_skip = encoding.skip_bad  # the option `p` covers only reading
                check_key(entry.key)
                blob = compress_matrix(matrix, encoding.method)
                if entry.ivectors is not None:
                    ivectors, ivector_blob = _encode_ivectors(entry, len(matrix), encoding, ivector_places)
            except InputError as error:
                if not may_skip:
                    raise InputError(f"{entry.label}: {error}") from None
                receipt.skipped.append(f"{entry.label}: {error}")
                continue
            try:
                receipt.features.append([*_stored_shape(matrix), *shard.add(blob)])
                if entry.ivectors is not None:
                    receipt.ivectors.append([*_stored_shape(ivectors), *ivector_shard.add(ivector_blob)])
            except OSError as error:
                raise InputError(f"{entry.label}: cannot write to {store}: {error.strerror}") from error
            if isinstance(matrix, CompressedMatrix):
                receipt.passed_through += 1
            elif matrix.size and (len(receipt.kept) % _SAMPLE_EVERY == 0 or not receipt.sample_values):
                _measure_error(matrix, blob, receipt)
            receipt.kept.append(position)
    return receipt


def _stored_shape(matrix: Matrix) -> tuple[int, ...]:
    return (0, 0) if 0 in matrix.shape else matrix.shape


def _encode_ivectors(
    entry: Entry, frames: int, encoding: Encoding, places: PlaceReader
) -> tuple[Matrix, bytes]:
    """Read and check the entry's i-vectors, and return them with their blob."""
    assert entry.ivectors is not None
    try:
        ivectors = load(entry.ivectors, places)
        check_ivectors(frames, len(ivectors), encoding.ivector_period)
        return ivectors, compress_matrix(ivectors, Method.TWO_BYTE_AUTO)
    except InputError as error:
        raise InputError(f"its i-vectors: {error}") from None
