"""Where a chain store's numerators come from, and the source that is a table of Kaldi's supervision."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from components.formats.supervision import Supervision, read_supervision
from components.fst.fst import Fst
from components.objectives.chain.numerator import Trellis
from runner.cluster.digests import table_digest
from runner.cluster.tasks import TaskRunner
from runner.targets.chain_records import Numerator
from runner.targets.matching import LengthRule, TargetTable, advise_stride
from storage.errors import InputError
from storage.kaldi.tables import read_table

if TYPE_CHECKING:
    from components.objectives.chain.normalization import ChunkWeighter

LENGTH_TOLERANCE = 2  # input frames, beyond the rounding that subsampling needs
MAX_MISMATCHES = 20

# Takes a chunk's first frame and its frames. Gives None if the phone model rejects the chunk.
NumeratorMaker = Callable[[int, int], Numerator | None]


def lengths_fit(rows: int, frames: int, stride: int) -> bool:
    return abs(frames * stride - rows) < stride + LENGTH_TOLERANCE


def acceptor_contents(fst: Fst) -> tuple[Any, ...]:
    """Return an acceptor's numbers, in the order in which a run's digest takes them."""
    return fst.start, fst.finals, fst.sources(), fst.targets, fst.labels, fst.costs


class ChainSource(ABC):
    """Reads each utterance's supervision, which is anything with output `frames`, and makes its numerators.

    The source travels to the tasks, where it opens no file.
    """

    table: TargetTable
    lengths: LengthRule
    salt: bytes = b""  # a digest of all that the numerators depend on, beside each utterance's supervision
    constrained: bool = True
    has_times: bool = True  # if not, utterances stay whole, and `frames` is only the fewest that one can take
    max_rejected_share: float = 1  # of the chunks

    @abstractmethod
    def digest(self, *values: object) -> str | None:
        """Digest the source's files without parsing them, together with other values."""

    @abstractmethod
    def read(self) -> Iterator[tuple[str, Any]]:
        """Yield each key with its supervision."""

    def read_in_tasks(self, runner: TaskRunner) -> Iterator[tuple[str, Any]]:
        """Do as `read` does, with the help of tasks where that pays."""
        return self.read()

    @abstractmethod
    def contents(self, supervision: Any) -> Iterable[Any]:
        """Return the numbers and arrays of one utterance's supervision, for a digest."""

    @abstractmethod
    def numerators(self, supervision: Any, weighter: "ChunkWeighter") -> NumeratorMaker:
        """Return a function that makes the numerator of any chunk of one utterance."""


def _advise(factor: int, stride: int) -> str:
    return f"{advise_stride(factor, stride)}, or give chain-get-supervision the factor to train at"


class SupervisionTable(ChainSource):
    """The output of chain-get-supervision."""

    lengths = LengthRule(lengths_fit, _advise, max_mismatches=MAX_MISMATCHES)

    def __init__(self, table: TargetTable) -> None:
        self.table = table

    def digest(self, *values: object) -> str | None:
        return table_digest(self.table.name, *values)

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

    def contents(self, supervision: Supervision) -> Iterable[Any]:
        return supervision.weight, *acceptor_contents(supervision.fst)

    def numerators(self, supervision: Supervision, weighter: "ChunkWeighter") -> NumeratorMaker:
        whole = Trellis.from_supervision(supervision)

        def make_numerator(first_frame: int, frames: int) -> Numerator | None:
            return weighter.numerator(whole.chunk(first_frame, frames), frames, whole.weight)

        return make_numerator
