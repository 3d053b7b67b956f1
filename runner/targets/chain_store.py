"""Building the store of chunk numerators. It is the same however the work is spread.

c.N, locations, zarr.json   the records (storage/store/shards.py)
receipts/                   what each shard, and the whole, was made from (runner/cluster/stage.py)
chunks/                     a row for each record: utterance, first output frame, frames
den.fst                     a copy, for workers that cannot see the chain folder
chain.json                  the manifest
"""

import hashlib
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from components.backends.chain_arguments import Denominator
from components.fst.fst import Fst
from components.fst.reading import load_acceptor, read_acceptor
from components.objectives.chain.denominator import check_pdf_labels, denominator_from_fst
from components.rounding import ceil_div
from runner.cluster.stage import RECORDS, Outputs, Stage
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


class _GraphFile(NamedTuple):
    data: bytes
    fst: Fst


def read_manifest(folder: Folder) -> dict[str, Any] | None:
    """Read a finished store's manifest. Returns None if it has none, or a damaged one."""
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
    path = folder.url_of("den.fst")
    fst = load_acceptor(path)
    with error_context(path):
        return denominator_from_fst(fst, pdf_count)


def _read_graph(path: str, pdf_count: int) -> _GraphFile:
    with open_input(path, "an FST") as stream, error_context(path):
        data = stream.read()
        fst = read_acceptor(Reader(io.BytesIO(data), True))
        check_pdf_labels(fst, pdf_count)
    return _GraphFile(data, fst)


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
    output_widths = tuple(dict.fromkeys(ceil_div(int(width), table.stride) for width in widths))
    require(
        0 < len(output_widths) <= MAX_WIDTHS and min(output_widths) > 0,
        f"give 1 to {MAX_WIDTHS} positive chunk widths",
    )
    denominator = _read_graph(graphs.url_of("den.fst"), table.output_dim)
    normalization = _read_graph(graphs.url_of("normalization.fst"), table.output_dim)
    read_manifest(folder)  # a newer release's store is not replaced

    def make() -> Outputs:
        with error_context(graphs.url_of("den.fst")):
            denominator_from_fst(denominator.fst, table.output_dim)  # a bad graph stops it now
        with folder.lock():
            _build(
                folder, Cutter(store, source, output_widths), denominator.data, normalization, runner, meter
            )
        return Outputs(written=[MANIFEST, "den.fst"])  # the records have their own checksums

    graphs_digest = hashlib.sha256(denominator.data + normalization.data).hexdigest()
    inputs = source.digest(graphs_digest, store.digest, output_widths, table.stride, table.output_dim)
    Stage(folder, RECORDS, inputs).run(make)
    return read_json(folder, MANIFEST)


def _note_rejections(cutter: Cutter, rejected_keys: list[str], kept_count: int) -> list[str]:
    """Return a note of the chunks that were dropped, or stop if they are too many."""
    count = len(rejected_keys)
    total = count + kept_count
    if count >= cutter.source.max_rejected_share * total:
        how_many = f"{count} of {total}" if kept_count else f"all {count}"
        raise InputError(
            f"{cutter.table.name}: normalization.fst rejects {how_many} chunks,"
            f" such as one of {rejected_keys[0]}:"
            " it and the supervision were built from different trees, or from different phones"
        )
    if not count:
        return []
    return [
        f"dropped {count} of {total} chunks that the phone language model rejects,"
        f" such as one of {rejected_keys[0]}"
    ]


def _build(
    folder: Folder,
    cutter: Cutter,
    denominator: bytes,
    normalization: _GraphFile,
    runner: TaskRunner,
    meter: Meter,
) -> None:
    folder.delete(MANIFEST)
    digest = hashlib.sha256(denominator + repr((cutter.widths, cutter.table.stride)).encode())
    locations = []
    chunk_tables = []
    rejected_keys = []
    utterances = set()  # one may lie in two shards
    normalization_digest = hashlib.sha256(normalization.data).digest()
    with make_shards(folder, cutter, normalization.fst, normalization_digest, runner) as results:
        for job, notes in results:
            digest.update(job.digest.encode())
            locations.append(np.array(notes["locations"], np.int64).reshape(-1, 4))
            chunk_tables.append(np.array(notes["chunks"], np.int32).reshape(-1, 3))
            rejected_keys += notes["rejected"]
            utterances.update(chunk_tables[-1][:, UTTERANCE].tolist())
            meter(len(utterances))
    chunks = np.concatenate(chunk_tables)
    manifest = {
        "format": FORMAT,
        "digest": digest.hexdigest(),
        **cutter.layout(),
        "stride": cutter.table.stride,
        "pdf_count": cutter.table.output_dim,
        "notes": cutter.notes + _note_rejections(cutter, rejected_keys, len(chunks)),
    }
    shards.commit_records(folder, locations)
    arrays.write_array(folder / "chunks", chunks)
    folder.write("den.fst", denominator)
    write_json(folder, MANIFEST, manifest)
