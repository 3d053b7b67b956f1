"""A run's features and targets, stored and checked."""

from dataclasses import dataclass
from functools import partial

from components.graph.network import Network
from components.rounding import ceil_div
from runner.cluster.connection import cluster_address
from runner.data.chunks import ChunkSet
from runner.data.dataset import Dataset
from runner.data.features import check_features
from runner.events import Listener, Notice, begin_stage
from runner.inference.feeding import Features
from runner.jobs.compress import SourceChangedError, compress
from runner.jobs.matching import TargetTable
from runner.jobs.pieces import cut_long
from runner.jobs.survey import Survey
from runner.objectives.base import ChunkRequest
from runner.settings import Settings
from runner.training.defaults import Choices
from runner.training.scratch import Scratch
from storage.errors import require
from storage.io.streams import check_readable, file_stamp
from storage.kaldi.specifiers import existing_folder, parse_rspecifier
from storage.store.reader import Store, is_store

_SCORING_FRAMES = {"cpu": 2400, "cuda": 9600}


def check_targets_exist(settings: Settings) -> None:
    """Compressing may take hours, so a mistyped name is caught first."""
    for source in filter(None, (settings.train_targets, settings.valid_targets)):
        if settings.objective != "cross-entropy" or not existing_folder(source):
            check_readable(parse_rspecifier(source).name, f"a table of {settings.objective} targets")


def scoring_size(chunks: ChunkSet, device: str) -> int:
    """Chunks a minibatch. It is small enough that filling up each width's last minibatch costs little."""
    widest = max(group.frames for group in chunks.groups) * chunks.stride
    count = sum(group.count for group in chunks.groups)
    return max(1, min(_SCORING_FRAMES[device] // widest, ceil_div(count, 8)))


@dataclass(frozen=True)
class Split:
    """The training data or the validation data, on its way to a Dataset."""

    name: str
    features: Features
    targets: str
    network: Network
    settings: Settings
    scratch: Scratch
    tell: Listener

    def _compress(self, name: str, must_stay: bool, normalised_first: bool = False) -> Store:
        folder = self.scratch.claim(name)
        meter = begin_stage(self.tell, f"compressing {self.features.name}")
        job = partial(
            compress, address=self.settings.address, progress=lambda so_far: meter(so_far.utterances)
        )
        source = self.features.name
        can_reread = existing_folder(source) or file_stamp(parse_rspecifier(source).name)
        try:
            job(
                self.features.source(normalised_first),
                folder.url,
                reuse=must_stay or bool(can_reread),
                overwrite=True,
            )
        except SourceChangedError:
            if must_stay:
                raise
            job(self.features.source(normalised_first), folder.url, overwrite=True)
        return Store(folder)

    def store(self, must_stay: bool = False) -> Store:
        """The store that the features are, or that they are compressed into once."""
        source = self.features.name
        store = Store(source) if is_store(source) else self._compress(self.name, must_stay)
        check_features(self.network, source, store.dim, store.ivectors.dim if store.ivectors else None)
        return store

    def survey(self, store: Store) -> bool:
        """Refuse wild values. Returns whether CMVN must come before compression."""
        source, mode = self.features.name, self.features.cmvn.mode
        survey = Survey.of(store, begin_stage(self.tell, f"checking {source}", len(store)))
        if wild := survey.wild_values(mode, "ivector" in self.network.inputs):
            complaint = "\n  ".join([f"{source} has wild values, which can spoil a model:", *wild])
            advice = "Mend them or leave them out, or pass --allow-wild-values"
            require(self.settings.allow_wild_values, f"{complaint}\n{advice}")
            self.tell(Notice(complaint, "wild-values"))
        return mode == "mean-var" and survey.blurs_a_column()

    def datasets(
        self, store: Store, normalise_first: bool, choices: Choices, device: str
    ) -> tuple[Dataset, Dataset]:
        """To train on, and to score."""
        settings, claim = self.settings, self.scratch.claim
        if normalise_first:
            store = self._compress(f"{self.name}-normalised", must_stay=False, normalised_first=True)
        pieces = cut_long(store, store.digest, partial(claim, f"{self.name}-pieces"))
        ivectors = store.ivectors if "ivector" in self.network.inputs else None
        ivector_pieces = (
            cut_long(ivectors, store.digest, partial(claim, f"{self.name}-ivector-pieces"))
            if ivectors
            else None
        )
        request = ChunkRequest(
            store,
            TargetTable(self.targets, self.network.dims["output"], settings.stride, settings.allow_commands),
            self.network,
            claim(f"{self.name}-targets"),
            choices.chunk_width,
            settings.seed,
            cluster_address(settings.address),
            begin_stage(self.tell, f"reading {self.targets}", len(store)),
        )
        training, scoring = settings.training_objective.chunks(request)
        for note in training.notes:
            self.tell(Notice(note))
        dataset = partial(
            Dataset,
            store,
            self.features.cmvn.mode,
            seed=settings.seed,
            pieces=pieces,
            ivector_pieces=ivector_pieces,
        )
        return dataset(training, choices.minibatch_size), dataset(scoring, scoring_size(scoring, device))
