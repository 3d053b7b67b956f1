"""Where a chain store's numerators come from, and the source that is a table of Kaldi's supervision."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from components.formats.supervision import Supervision, read_supervision
from components.objectives.chain.numerator import Trellis
from runner.cluster.digests import table_stamp
from runner.cluster.tasks import TaskRunner
from runner.targets.chain_records import Numerator
from runner.targets.matching import LengthRule, TargetTable, advise_stride
from storage.errors import InputError
from storage.kaldi.tables import read_table

if TYPE_CHECKING:
    from components.objectives.chain.normalization import Normalizer

LENGTH_TOLERANCE = 2  # input frames, beyond the rounding that subsampling needs
MISFITS_TO_STOP = 20

# Takes a chunk's first frame and its frames. Gives None if the phone model rejects the chunk.
NumeratorMaker = Callable[[int, int], Numerator | None]


def lengths_fit(rows: int, frames: int, stride: int) -> bool:
    return abs(frames * stride - rows) < stride + LENGTH_TOLERANCE


class ChainSource(ABC):
    """It travels to the tasks, where it opens no file. An utterance is anything that has output `frames`."""

    table: TargetTable
    lengths: LengthRule
    salt: bytes = b""  # of all that its numerators depend on, beside each utterance
    constrained: bool = True
    has_times: bool = True  # if not, utterances stay whole, and `frames` is only the fewest that one can take
    most_rejected: float = 1  # a share of the chunks that is too many to drop

    @abstractmethod
    def stamp(self, *others: object) -> str | None:
        """As `table_stamp`."""

    @abstractmethod
    def read(self) -> Iterator[tuple[str, Any]]: ...

    def read_all(self, runner: TaskRunner) -> Iterator[tuple[str, Any]]:
        """The same as `read`, where it is worth having tasks help."""
        return self.read()

    @abstractmethod
    def contents(self, utterance: Any) -> Iterable[Any]:
        """Its numbers and arrays, for a digest."""

    @abstractmethod
    def numerators(self, utterance: Any, normalizer: "Normalizer") -> NumeratorMaker: ...


def _advise(factor: int, stride: int) -> str:
    return f"{advise_stride(factor, stride)}, or give chain-get-supervision the factor to train at"


class SupervisionTable(ChainSource):
    lengths = LengthRule(lengths_fit, _advise, MISFITS_TO_STOP)

    def __init__(self, table: TargetTable) -> None:
        self.table = table

    def stamp(self, *others: object) -> str | None:
        return table_stamp(self.table.name, *others)

    def read(self) -> Iterator[tuple[str, Supervision]]:
        table = self.table
        for key, supervision in read_table(table.name, read_supervision, allow_commands=table.allow_commands):
            if supervision.has_loops:
                raise InputError(
                    f"{table.name}: key {key}: flat-start supervision has no times to cut it into chunks by"
                )
            if supervision.pdf_count != table.output_dim:
                raise InputError(
                    f"{table.name}: key {key}: the supervision has {supervision.pdf_count} pdfs and the"
                    f" network's output has {table.output_dim}: they were built from different trees,"
                    " or chain-get-supervision was given --convert-to-pdfs=false."
                    " In place of it, you can give the folder of lattices"
                )
            yield key, supervision

    def contents(self, utterance: Supervision) -> Iterable[Any]:
        return utterance.weight, *vars(utterance.fst).values()

    def numerators(self, utterance: Supervision, normalizer: "Normalizer") -> NumeratorMaker:
        whole = Trellis.from_supervision(utterance)
        return lambda first, frames: normalizer.numerator(whole.excerpt(first, frames), frames, whole.weight)
