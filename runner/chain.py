"""Chain supervision as a source of chunks. Numerators are made once, and features are never copied."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from components.backends.chain_arguments import Coefficients, Numerators
from components.formats.fst import load_fst, read_fst
from components.objectives.chain.denominator import denominator_from_fst
from components.objectives.chain.numerator import Trellis, merge_numerators
from components.objectives.chain.objective import Chain, frame_posteriors
from components.objectives.cross_entropy import Labels
from runner import chain_store
from runner.chain_cuts import Cutter
from runner.chain_records import decode
from runner.chain_store import FIRST, FRAMES, UTTERANCE
from runner.chunks import ChunkSource, Cut, Group
from storage.errors import blame, require
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.io.streams import is_command, is_s3, open_input
from storage.kaldi.specifiers import parse_rspecifier
from storage.kaldi.wire import Reader
from storage.store import arrays
from storage.store.reader import Store
from storage.store.shards import Records

MAX_WIDTHS = 16


@dataclass(frozen=True)
class ChainOptions:
    leaky_hmm: float = 0.1
    xent_regularize: float = 0.1  # must be 0 for a network with no output-xent
    output_l2: float = 0.0
    out_of_range: float = 0.01
    derivative_weights: bool = False


def load_objective(den_fst: str, pdf_count: int, options: ChainOptions) -> Chain:
    fst = load_fst(den_fst)
    with blame(den_fst):
        graph = denominator_from_fst(fst, pdf_count)
    coefficients = options.leaky_hmm, options.xent_regularize, options.output_l2, options.out_of_range
    return Chain(graph, Coefficients(*coefficients))


class ChainChunks(ChunkSource):
    """Utterances shorter than every width are padded to the narrowest, and the padding gets no weight."""

    def __init__(self, folder: Folder, manifest: dict[str, Any], options: ChainOptions) -> None:
        self.folder, self.manifest, self.options = folder, manifest, options
        self.stride = self.passes_per_epoch = manifest["stride"]
        self.digest, self.notes = manifest["digest"], tuple(manifest["notes"])

    def __reduce__(self) -> tuple:
        return ChainChunks, (self.folder, self.manifest, self.options)

    @cached_property
    def _chunks(self) -> np.ndarray:
        return arrays.read_array(self.folder / "chunks")

    @cached_property
    def _records(self) -> Records:
        return Records.open(self.folder)

    @cached_property
    def _members(self) -> dict[int, np.ndarray]:
        """The record numbers of each width in use."""
        widths = np.array(self.manifest["widths"])
        padded = widths[np.searchsorted(widths, self._chunks[:, FRAMES])]
        return {int(width): np.flatnonzero(padded == width) for width in np.unique(padded)}

    @cached_property
    def groups(self) -> tuple[Group, ...]:  # type: ignore[override]
        return tuple(Group(width, len(members)) for width, members in self._members.items())

    @cached_property
    def _objective(self) -> Chain:
        return load_objective(self.folder.url_of("den.fst"), self.manifest["pdf_count"], self.options)

    def objective(self) -> Chain:
        return self._objective

    def cut(self, group: int, chunks: np.ndarray, live: np.ndarray, pass_number: int) -> Cut:
        frames = self.groups[group].frames
        numbers = self._members[frames][chunks]
        trellises: list[Trellis | None] = [None] * len(numbers)
        weights = np.zeros((frames, len(numbers)), np.float32)
        for index in np.flatnonzero(live):
            trellises[index], own = decode(self._records.blob(numbers[index]))
            weights[: len(own), index] = own
        numerators = merge_numerators(trellises, frames, weights if self.options.derivative_weights else None)
        shift = (pass_number + self.stride // 2) % self.stride - self.stride // 2  # 0, +1, -1 for stride 3
        rows = self._chunks[numbers].astype(np.int64)
        starts = rows[:, FIRST] * self.stride + shift
        return Cut(rows[:, UTTERANCE], starts, numerators, float(np.count_nonzero(live)))

    def frame_labels(self, supervision: Numerators) -> Labels:
        return frame_posteriors(supervision)


def _read_graph(chain_dir: str, name: str, pdf_count: int) -> bytes:
    path = open_folder(chain_dir).url_of(name)
    with open_input(path) as stream, blame(path):
        data = stream.read()
        fst = read_fst(Reader(io.BytesIO(data), True))
        require(len(fst.labels) and fst.labels.min() > 0, "expected arcs, and no epsilons")
        require(
            fst.labels.max() <= pdf_count,
            f"the graph uses {fst.labels.max()} pdfs and the network's output has {pdf_count}:"
            " they were built from different trees",
        )
    return data


def _stamp(source: str, *others: object) -> str | None:
    """Names all the inputs without parsing them. None if only reading the table can tell what it holds."""
    is_script, name, permissive = parse_rspecifier(source)
    if is_script or is_command(name):
        return None
    if is_s3(name):
        from storage.io.s3 import stat

        content: object = stat(name)
    elif name != "-" and Path(name).is_file():
        with Path(name).open("rb") as stream:
            content = hashlib.file_digest(stream, "sha256").hexdigest()
    else:
        return None
    return hashlib.sha256(repr((content, permissive, others)).encode()).hexdigest()


def prepare_chain(
    store: Store,
    source: str,
    folder: Folder,
    *,
    chain_dir: str,
    widths: Sequence[int],
    stride: int,
    pdf_count: int,
    options: ChainOptions,
    address: str | None = None,
) -> ChunkSource:
    """Cut and normalise the supervision in `source` into `folder`, unless that is already done.

    `widths` count input frames, and the first is preferred. With an `address`, Ray tasks do the work.
    """
    frames = tuple(dict.fromkeys(-(-int(width) // stride) for width in widths))
    require(
        0 < len(frames) <= MAX_WIDTHS and min(frames) > 0, f"give 1 to {MAX_WIDTHS} positive chunk widths"
    )
    denominator, normalization = (
        _read_graph(chain_dir, n, pdf_count) for n in ("den.fst", "normalization.fst")
    )
    graphs = hashlib.sha256(denominator + normalization).hexdigest()
    stamp = _stamp(source, graphs, store.digest, frames, stride, pdf_count)
    manifest = chain_store.read_manifest(folder)
    if not (manifest and stamp and manifest.get("stamp") == stamp):
        load_objective(
            open_folder(chain_dir).url_of("den.fst"), pdf_count, options
        )  # a bad graph stops it now
        cutter = Cutter(store, source, frames, stride, pdf_count)
        with folder.lock():
            manifest = chain_store.build(folder, cutter, denominator, normalization, stamp, address)
    return ChainChunks(folder, manifest, options)
