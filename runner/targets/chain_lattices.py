"""A folder of lattices as the source of chain supervision."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from components.formats.files import load_transition_model
from components.hmm.expansion import Hmms
from components.objectives.chain.normalization import Normalizer
from components.rounding import ceil_div
from components.supervision.lattice import Lattice, prune, read_lattice
from components.supervision.lattice_options import LatticeOptions
from components.supervision.phone_lattice import PhoneFinder
from components.supervision.timed_paths import TimedPaths
from runner.cluster.digests import files_stamp
from runner.cluster.tasks import TaskRunner
from runner.targets.chain_sources import MISFITS_TO_STOP, ChainSource, NumeratorMaker, lengths_fit
from runner.targets.job_folders import job_files, parse_jobs, read_jobs
from runner.targets.matching import LengthRule, Matcher, TargetTable
from runner.targets.tree_folder import TreeFolder
from storage.errors import InputError, error_context
from storage.io.folder import Folder

EXPECTED = "a folder of lattices, as steps/align_fmllr_lats.sh makes, or a table of chain supervision"


class _Utterance(NamedTuple):
    lattice: Lattice
    frames: int  # of output


def _advise(subsampling: int, factor: int, stride: int) -> str:
    fitting, rest = divmod(stride * subsampling, factor)
    return "" if rest else f"pass --alignment-subsampling-factor {fitting}"


class LatticeFolder(ChainSource):
    """Only their phones and times are used, so their model may have another tree and topology."""

    most_rejected = 0.5

    def __init__(self, table: TargetTable, folder: Folder, tree: TreeFolder, options: LatticeOptions) -> None:
        self.table, self.constrained, self._options = table, options.constrained, options
        self._paths, model = job_files(folder, "lat", EXPECTED), folder.url_of("final.mdl")
        tree.check_phones(folder)
        with error_context(model):
            self._finder = PhoneFinder(load_transition_model(model))
        self._hmms: Hmms = tree.hmms
        self.salt = str(files_stamp([model, *tree.paths], options)).encode()
        advise = partial(_advise, options.tolerance.subsampling)
        self.lengths = LengthRule(lengths_fit, advise, MISFITS_TO_STOP, "lattices")

    def stamp(self, *others: object) -> str | None:
        return files_stamp(self._paths, self.salt, *others)

    def read(self) -> Iterator[tuple[str, _Utterance]]:
        return self._utterances((key, lattice) for _, key, lattice in read_jobs(self._paths, read_lattice))

    def read_all(self, runner: TaskRunner) -> Iterator[tuple[str, _Utterance]]:
        return self._utterances(parse_jobs(self._paths, read_lattice, runner))

    def _utterances(self, lattices: Iterable[tuple[str, Lattice | None]]) -> Iterator[tuple[str, _Utterance]]:
        for key, lattice in lattices:
            if lattice:  # an empty one counts as missing
                yield key, _Utterance(lattice, ceil_div(lattice.frames, self._options.tolerance.subsampling))

    def check_some(self, rows: Mapping[str, int] | None) -> None:
        """Try the first few. `rows` has the features' lengths, if they can be looked up."""
        matcher, count = Matcher(self.table, self.lengths), 0
        wanted = ((key, own) for key, own in self.read() if rows is None or key in rows)
        for key, utterance in islice(wanted, MISFITS_TO_STOP):
            with error_context(f"{self.table.name}: key {key}"):
                self._timed_paths(utterance)
            if rows is not None:
                matcher.fits(key, rows[key], utterance.frames)
            count += 1
        matcher.check_lengths()
        if not count:
            found = next((f"its first key is {key}" for key, _ in self.read()), "it has no lattice")
            raise InputError(f"{self.table.name}: none of its keys is among the features' keys: {found}")

    def contents(self, utterance: _Utterance) -> Iterable[Any]:
        return vars(utterance.lattice).values()

    def _timed_paths(self, utterance: _Utterance) -> TimedPaths | None:
        lattice, options = utterance.lattice, self._options
        if options.beam is not None:
            lattice = prune(lattice, options.beam, options.acoustic_scale)
        return TimedPaths.of(self._finder.in_lattice(lattice), self._hmms, options.tolerance)

    def numerators(self, utterance: _Utterance, normalizer: Normalizer) -> NumeratorMaker:
        if not (paths := self._timed_paths(utterance)):
            return lambda first, frames: None
        return lambda first, frames: normalizer.numerator(
            paths.excerpt(first, frames, self.constrained), frames
        )
