"""A folder of training graphs as the source of chain supervision, for a start with no alignments."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from components.formats.files import load_transition_model
from components.fst.files import Fst, read_input_side
from components.objectives.chain.normalization import Normalizer
from components.rounding import ceil_div
from components.supervision.training_graph import fewest_frames, in_pdfs
from runner.cluster.digests import files_stamp
from runner.targets.chain_sources import MISFITS_TO_STOP, ChainSource, NumeratorMaker
from runner.targets.job_folders import job_files, read_jobs
from runner.targets.matching import LengthRule, TargetTable
from runner.targets.tree_folder import TreeFolder
from storage.errors import require
from storage.io.folder import Folder
from storage.kaldi.wire import Reader

_EXPECTED = "a folder of training graphs, as steps/nnet3/chain/e2e/prepare_e2e.sh makes"


class _Utterance(NamedTuple):
    graph: Fst  # of pdf + 1
    frames: int  # the fewest that it can take


def _has_room(rows: int, frames: int, stride: int) -> bool:
    return 0 < frames <= ceil_div(rows, stride)


class GraphFolder(ChainSource):
    constrained, has_times, most_rejected = False, False, 0.5
    lengths = LengthRule(_has_room, lambda factor, stride: "", MISFITS_TO_STOP, "phones")

    def __init__(self, table: TargetTable, folder: Folder, tree: TreeFolder) -> None:
        self.table, self._paths = table, job_files(folder, "fst", _EXPECTED, "ark")
        self._model = load_transition_model(path := folder.url_of("final.mdl"))
        is_alike = self._model.structure() == tree.hmms.model.structure()
        require(is_alike, f"{path} and {tree.paths[1]} were built from different trees")
        self.salt = self._model.structure().encode()

    def stamp(self, *others: object) -> str | None:
        return files_stamp(self._paths, self.salt, *others)

    def _read_graph(self, reader: Reader) -> _Utterance:
        graph = in_pdfs(read_input_side(reader), self._model)
        return _Utterance(graph, fewest_frames(graph))

    def read(self) -> Iterator[tuple[str, _Utterance]]:
        return ((key, utterance) for _, key, utterance in read_jobs(self._paths, self._read_graph))

    def contents(self, utterance: _Utterance) -> Iterable[Any]:
        return vars(utterance.graph).values()

    def numerators(self, utterance: _Utterance, normalizer: Normalizer) -> NumeratorMaker:
        return lambda first, frames: normalizer.numerator(utterance.graph, frames)
