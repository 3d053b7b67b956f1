"""A folder of lattices as the source of chain supervision."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from components.formats.files import load_transition_model
from components.objectives.chain.normalization import ChunkWeighter
from components.rounding import ceil_div
from components.supervision.lattice import Lattice, prune, read_lattice
from components.supervision.lattice_options import LatticeOptions
from components.supervision.phone_lattice import PhoneFinder
from components.supervision.timed_paths import TimedPaths
from runner.cluster.digests import files_digest
from runner.cluster.tasks import TaskRunner
from runner.targets.chain_records import Numerator
from runner.targets.chain_sources import MAX_MISMATCHES, ChainSource, NumeratorMaker, lengths_fit
from runner.targets.job_folders import job_files, parse_jobs, read_jobs
from runner.targets.matching import LengthRule, Matcher, TargetTable
from runner.targets.tree_folder import TreeFolder
from storage.errors import InputError, error_context
from storage.io.folder import Folder

EXPECTED = "a folder of lattices, as steps/align_fmllr_lats.sh makes, or a table of chain supervision"


class _LatticeSupervision(NamedTuple):
    lattice: Lattice
    frames: int  # of output


def _advise(subsampling: int, factor: int, stride: int) -> str:
    fitting_subsampling, remainder = divmod(stride * subsampling, factor)
    return "" if remainder else f"pass --alignment-subsampling-factor {fitting_subsampling}"


class LatticeFolder(ChainSource):
    """Only the lattices' phones and times are used, so their model may have another tree and topology."""

    max_rejected_share = 0.5

    def __init__(self, table: TargetTable, folder: Folder, tree: TreeFolder, options: LatticeOptions) -> None:
        self.table = table
        self.constrained = options.constrained
        self._options = options
        self._paths = job_files(folder, "lat", EXPECTED)
        tree.check_phones(folder)
        model_path = folder.url_of("final.mdl")
        with error_context(model_path):
            self._finder = PhoneFinder(load_transition_model(model_path))
        self._hmms = tree.hmms
        self.salt = str(files_digest([model_path, tree.tree_path, tree.model_path], options)).encode()
        advise = partial(_advise, options.tolerance.subsampling)
        self.lengths = LengthRule(lengths_fit, advise, max_mismatches=MAX_MISMATCHES, noun="lattices")

    def digest(self, *values: object) -> str | None:
        return files_digest(self._paths, self.salt, *values)

    def read(self) -> Iterator[tuple[str, _LatticeSupervision]]:
        return self._with_lengths((key, lattice) for _, key, lattice in read_jobs(self._paths, read_lattice))

    def read_in_tasks(self, runner: TaskRunner) -> Iterator[tuple[str, _LatticeSupervision]]:
        return self._with_lengths(parse_jobs(self._paths, read_lattice, runner))

    def _with_lengths(
        self, lattices: Iterable[tuple[str, Lattice | None]]
    ) -> Iterator[tuple[str, _LatticeSupervision]]:
        for key, lattice in lattices:
            if lattice:  # an empty one counts as missing
                frames = ceil_div(lattice.frames, self._options.tolerance.subsampling)
                yield key, _LatticeSupervision(lattice, frames)

    def check_some(self, rows: Mapping[str, int] | None) -> None:
        """Try the first few lattices. `rows` has the features' lengths, if they can be looked up."""
        matcher = Matcher(self.table, self.lengths)
        with_features = (
            (key, supervision) for key, supervision in self.read() if rows is None or key in rows
        )
        count = 0
        for key, supervision in islice(with_features, MAX_MISMATCHES):
            with error_context(f"{self.table.name}: key {key}"):
                self._timed_paths(supervision.lattice)
            if rows is not None:
                matcher.fits(key, rows[key], supervision.frames)
            count += 1
        matcher.check_lengths()
        if not count:
            example = next((f"its first key is {key}" for key, _ in self.read()), "it has no lattice")
            raise InputError(f"{self.table.name}: none of its keys is among the features' keys: {example}")

    def contents(self, supervision: _LatticeSupervision) -> Iterable[Any]:
        return vars(supervision.lattice).values()

    def _timed_paths(self, lattice: Lattice) -> TimedPaths | None:
        options = self._options
        if options.beam is not None:
            lattice = prune(lattice, options.beam, options.acoustic_scale)
        return TimedPaths.of(self._finder.in_lattice(lattice), self._hmms, options.tolerance)

    def numerators(self, supervision: _LatticeSupervision, weighter: ChunkWeighter) -> NumeratorMaker:
        paths = self._timed_paths(supervision.lattice)

        def make_numerator(first_frame: int, frames: int) -> Numerator | None:
            if not paths:
                return None
            return weighter.numerator(paths.chunk(first_frame, frames, self.constrained), frames)

        return make_numerator
