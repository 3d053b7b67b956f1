"""A chain training set in one small file, which needs neither Zarr nor a store to be read.

    python -m benchmarks.gpu_trial.carried_set BUILD_DIR FILE

BUILD_DIR is the --out of a finished `descant build`. FILE gets its first utterances, in about 12 MB.
"""

import argparse
import io
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from components.backends.chain_arguments import Coefficients, Numerators
from components.fst.fst import Fst
from components.fst.reading import read_acceptor
from components.fst.writing import vector_bytes
from components.objectives.chain.denominator import denominator_from_fst
from components.objectives.chain.numerator import Trellis, merge_numerators
from components.objectives.chain.objective import Chain, frame_posteriors
from components.objectives.cross_entropy import Labels
from runner.data.chunks import ChunkSet, Cut, Group, Side
from runner.pipeline.presets import INPUT_DIM
from runner.targets import chain_records
from storage.codec.compressed import CompressedMatrix
from storage.kaldi.wire import Reader

STRIDE = 3
WIDTH = 47  # output frames of a chunk
PACKED_FRAMES = 250_000


@dataclass(frozen=True)
class CarriedSet(ChunkSet):
    """It stands for both the feature store and the chunks of a `Dataset`."""

    source: str
    features: list[bytes]  # a CompressedMatrix for each utterance, with CMVN applied
    records: list[bytes]  # a numerator for each chunk
    places: np.ndarray  # each chunk's utterance and first output frame
    den_fst: bytes
    pdf_count: int

    dim = INPUT_DIM
    stride = passes_per_epoch = STRIDE

    def blob(self, utterance: int) -> bytes:
        return self.features[utterance]

    @property
    def groups(self) -> tuple[Group, ...]:
        return (Group(WIDTH, len(self.records)),)

    @cached_property
    def _objective(self) -> Chain:
        fst = read_acceptor(Reader(io.BytesIO(self.den_fst), True))
        return Chain(denominator_from_fst(fst, self.pdf_count), Coefficients())

    def objective(self) -> Chain:
        return self._objective

    def utterances(self) -> np.ndarray:
        return np.unique(self.places[:, 0])

    def only(self, side: Side) -> "CarriedSet":
        kept = np.flatnonzero(side.has(self.places[:, 0]))
        return replace(self, records=[self.records[chunk] for chunk in kept], places=self.places[kept])

    def ends(self, group: int) -> tuple[np.ndarray, np.ndarray]:
        is_new = np.diff(self.places[:, 0]) != 0
        return np.append(True, is_new), np.append(is_new, True)

    def cut(self, group: int, chunks: np.ndarray, live: np.ndarray, pass_number: int) -> Cut:
        trellises = [
            chain_records.decode(self.records[chunk])[0] if is_live else None
            for chunk, is_live in zip(chunks, live, strict=True)
        ]
        utterances, firsts = self.places[chunks].T
        starts = firsts * STRIDE + pass_number % STRIDE - 1
        return Cut(utterances, starts, merge_numerators(trellises, WIDTH), float(live.sum()))

    def frame_labels(self, supervision: Numerators) -> Labels:
        return frame_posteriors(supervision)

    def save(self, path: Path) -> None:
        blobs = [self.den_fst, *self.features, *self.records]
        with path.open("wb") as stream:
            np.savez(
                stream,
                source=self.source,
                blobs=np.frombuffer(b"".join(blobs), np.uint8),
                ends=np.cumsum([len(blob) for blob in blobs]),
                places=self.places,
                pdf_count=self.pdf_count,
            )

    @classmethod
    def load(cls, path: Path) -> "CarriedSet":
        with np.load(path, allow_pickle=False) as saved:
            den_fst, *blobs = (part.tobytes() for part in np.split(saved["blobs"], saved["ends"][:-1]))
            places = saved["places"]
            features = blobs[: -len(places)]
            records = blobs[-len(places) :]
            return cls(str(saved["source"]), features, records, places, den_fst, int(saved["pdf_count"]))


def from_build(run: Path) -> CarriedSet:
    from runner.targets.chain_store import FRAMES, UTTERANCE, read_manifest
    from storage.io.locations import open_folder
    from storage.store import arrays
    from storage.store.reader import Store
    from storage.store.shards import Records

    store = Store(str(run / "data/train"))
    targets = open_folder(str(run / "data/train-targets"))
    utterances = int(np.searchsorted(np.cumsum(store.rows), PACKED_FRAMES))
    chunks = arrays.read_array(targets / "chunks")
    kept = np.flatnonzero((chunks[:, UTTERANCE] < utterances) & (chunks[:, FRAMES] == WIDTH))
    records = Records.open(targets)
    return CarriedSet(
        f"speech, from the build {run.name}",
        [bytes(store.blob(utterance)) for utterance in range(utterances)],
        [bytes(records.blob(chunk)) for chunk in kept],
        chunks[kept, :FRAMES].astype(np.int64),
        targets.read("den.fst"),
        read_manifest(targets)["pdf_count"],
    )


def synthetic(chunks: int, pdf_count: int = 48) -> CarriedSet:
    """Each utterance is one chunk: a walk through a ring of pdfs, each of which has a mean of its own."""
    rng = np.random.default_rng(0)
    means = 0.25 * rng.standard_normal((pdf_count, INPUT_DIM))
    moves = np.arange(4)
    sources = np.repeat(np.arange(pdf_count), len(moves))
    targets = (sources + np.tile(moves, pdf_count)) % pdf_count
    cost = np.log(len(moves))
    graph = Fst.acceptor(0, np.zeros(pdf_count), sources, targets, targets + 1, np.full(len(sources), cost))
    times = np.arange(WIDTH)
    features = []
    records = []
    for _ in range(chunks):
        pdfs = (rng.integers(pdf_count) + np.cumsum(rng.choice(moves, WIDTH))) % pdf_count
        rows = np.repeat(means[pdfs], STRIDE, axis=0) + rng.standard_normal((STRIDE * WIDTH, INPUT_DIM))
        features.append(CompressedMatrix.encode(rows).blob)
        arcs = np.stack([times, times, times + 1, pdfs], axis=1).astype(np.int32)
        trellis = Trellis(arcs, np.full(WIDTH, cost, np.float32))
        records.append(chain_records.encode(trellis, np.ones(WIDTH, np.float32)))
    places = np.stack([np.arange(chunks), np.zeros(chunks, np.int64)], axis=1)
    return CarriedSet("synthetic", features, records, places, vector_bytes(graph), pdf_count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("file", type=Path)
    options = parser.parse_args()
    from_build(options.run).save(options.file)
