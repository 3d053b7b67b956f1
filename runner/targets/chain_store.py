"""Building the store of chunk numerators. It is the same however the work is spread.

c.N, locations, zarr.json   the records (storage/store/shards.py)
receipts/N.json             what shard N was made from, so that an unfinished job can keep it
chunks/                     a row for each record: utterance, first output frame, frames
den.fst                     a copy, for workers that cannot see the chain folder
chain.json                  the manifest, written last
"""

import hashlib
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from components.backends.chain_arguments import Denominator
from components.fst.files import Fst, load_fst, read_fst
from components.objectives.chain.denominator import check_pdf_labels, denominator_from_fst
from components.rounding import ceil_div
from runner.cluster.tasks import TaskRunner
from runner.events import Meter, no_meter
from runner.targets.chain_cuts import Cutter
from runner.targets.chain_shards import make_shards
from runner.targets.chain_sources import ChainSource
from storage.errors import DamageError, InputError, error_context, require
from storage.io.folder import Folder
from storage.io.json_files import read_json, write_json
from storage.io.streams import open_input
from storage.kaldi.wire import Reader
from storage.store import arrays, shards
from storage.store.reader import Store

FORMAT = 2  # 1 is the same, but that none of its records has loops
MANIFEST = "chain.json"
UTTERANCE, FIRST, FRAMES = range(3)  # the columns of `chunks`

MAX_WIDTHS = 16


class _Graph(NamedTuple):
    data: bytes
    fst: Fst


def read_manifest(folder: Folder) -> dict[str, Any] | None:
    try:
        manifest = read_json(folder, MANIFEST)
    except (FileNotFoundError, DamageError):
        return None
    if manifest.get("format") not in (1, FORMAT):
        raise InputError(
            f"{folder} has format {manifest.get('format')}, and this Descant reads up to format {FORMAT}"
        )
    return manifest


def load_denominator(folder: Folder, pdf_count: int) -> Denominator:
    fst = load_fst(path := folder.url_of("den.fst"))
    with error_context(path):
        return denominator_from_fst(fst, pdf_count)


def store_supervision(
    store: Store,
    source: ChainSource,
    folder: Folder,
    graphs: Folder,
    widths: Sequence[int],
    runner: TaskRunner,
    meter: Meter = no_meter,
) -> dict[str, Any]:
    """Cut and normalise the supervision into `folder`, unless that is already done. Returns the manifest.

    `graphs` holds den.fst and normalization.fst. `widths` count input frames, and the first is preferred.
    """
    table = source.table
    frames = tuple(dict.fromkeys(ceil_div(int(width), table.stride) for width in widths))
    require(
        0 < len(frames) <= MAX_WIDTHS and min(frames) > 0, f"give 1 to {MAX_WIDTHS} positive chunk widths"
    )
    denominator = _read_graph(graphs.url_of("den.fst"), table.output_dim)
    normalization = _read_graph(graphs.url_of("normalization.fst"), table.output_dim)
    both = hashlib.sha256(denominator.data + normalization.data).hexdigest()
    stamp = source.stamp(both, store.digest, frames, table.stride, table.output_dim)
    if (manifest := read_manifest(folder)) and stamp and manifest.get("stamp") == stamp:
        if not folder.exists("den.fst") or folder.read("den.fst") != denominator.data:
            folder.write("den.fst", denominator.data)
        return manifest
    with error_context(graphs.url_of("den.fst")):
        denominator_from_fst(denominator.fst, table.output_dim)  # a bad graph stops it now
    with folder.lock():
        return _build(
            folder, Cutter(store, source, frames), denominator.data, normalization, stamp, runner, meter
        )


def _read_graph(path: str, pdf_count: int) -> _Graph:
    with open_input(path, "an FST") as stream, error_context(path):
        data = stream.read()
        fst = read_fst(Reader(io.BytesIO(data), True))
        check_pdf_labels(fst, pdf_count)
    return _Graph(data, fst)


def _build(
    folder: Folder,
    cutter: Cutter,
    denominator: bytes,
    normalization: _Graph,
    stamp: str | None,
    runner: TaskRunner,
    meter: Meter,
) -> dict[str, Any]:
    """Returns the manifest. The caller holds the lock."""
    folder.delete(MANIFEST)
    digest = hashlib.sha256(denominator + repr((cutter.widths, cutter.table.stride)).encode())
    locations, chunks, rejected, done = [], [], [], set()
    salt = hashlib.sha256(normalization.data).digest()
    with make_shards(folder, cutter, normalization.fst, salt, runner) as receipts:
        for _, receipt in receipts:
            digest.update(receipt["made_from"].encode())
            locations.append(np.array(receipt["locations"], np.int64).reshape(-1, 4))
            chunks.append(np.array(receipt["chunks"], np.int32).reshape(-1, 3))
            rejected += receipt["rejected"]
            done.update(chunks[-1][:, UTTERANCE].tolist())  # an utterance may lie in two shards
            meter(len(done))
    table, notes = np.concatenate(chunks), cutter.notes
    if len(rejected) >= cutter.source.most_rejected * (len(table) + len(rejected)):
        share = f"{len(rejected)} of {len(table) + len(rejected)}" if len(table) else f"all {len(rejected)}"
        raise InputError(
            f"{cutter.table.name}: normalization.fst rejects {share} chunks, such as one of {rejected[0]}:"
            " it and the supervision were built from different trees, or from different phones"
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
        **cutter.layout(),
        "stride": cutter.table.stride,
        "pdf_count": cutter.table.output_dim,
        "notes": notes,
    }
    write_json(folder, MANIFEST, manifest)
    return manifest
