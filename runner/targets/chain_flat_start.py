"""A folder of training graphs as the source of chain supervision, for a start with no alignments."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from components.formats.files import load_transition_model
from components.fst.fst import Fst
from components.fst.reading import read_fst
from components.objectives.chain.normalization import ChunkWeighter
from components.rounding import ceil_div
from components.supervision.training_graph import fewest_frames, pdf_acceptor
from runner.cluster.digests import files_digest
from runner.targets.chain_sources import MAX_MISMATCHES, ChainSource, NumeratorMaker, acceptor_contents
from runner.targets.job_folders import job_files, read_jobs
from runner.targets.matching import LengthRule, TargetTable
from runner.targets.tree_folder import TreeFolder
from storage.errors import require
from storage.io.folder import Folder
from storage.kaldi.wire import Reader

_EXPECTED = "a folder of training graphs, as steps/nnet3/chain/e2e/prepare_e2e.sh makes"


class _GraphSupervision(NamedTuple):
    graph: Fst  # of pdf + 1
    frames: int  # the fewest that it can take


def _has_room(rows: int, frames: int, stride: int) -> bool:
    return 0 < frames <= ceil_div(rows, stride)


class TrainingGraphFolder(ChainSource):
    constrained = False
    has_times = False
    max_rejected_share = 0.5
    lengths = LengthRule(
        _has_room, advise=lambda factor, stride: "", max_mismatches=MAX_MISMATCHES, noun="phones"
    )

    def __init__(self, table: TargetTable, folder: Folder, tree: TreeFolder) -> None:
        self.table = table
        self._paths = job_files(folder, "fst", _EXPECTED, "ark")
        model_path = folder.url_of("final.mdl")
        self._model = load_transition_model(model_path)
        is_same_tree = self._model.structure() == tree.hmms.model.structure()
        require(is_same_tree, f"{model_path} and {tree.model_path} were built from different trees")
        self.salt = self._model.structure().encode()

    def digest(self, *values: object) -> str | None:
        return files_digest(self._paths, self.salt, *values)

    def _read_graph(self, reader: Reader) -> _GraphSupervision:
        graph = pdf_acceptor(read_fst(reader), self._model)
        return _GraphSupervision(graph, fewest_frames(graph))

    def read(self) -> Iterator[tuple[str, _GraphSupervision]]:
        return ((key, supervision) for _, key, supervision in read_jobs(self._paths, self._read_graph))

    def contents(self, supervision: _GraphSupervision) -> Iterable[Any]:
        return acceptor_contents(supervision.graph)

    def numerators(self, supervision: _GraphSupervision, weighter: ChunkWeighter) -> NumeratorMaker:
        return lambda first_frame, frames: weighter.numerator(supervision.graph, frames)
