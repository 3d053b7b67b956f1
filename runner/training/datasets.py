"""A run's features and targets, stored and checked."""

from dataclasses import dataclass
from functools import partial

from components.network.network import Network
from components.rounding import ceil_div
from runner.cluster.connection import cluster_address
from runner.data import holdout
from runner.data.chunks import ChunkSet, Side
from runner.data.dataset import Dataset
from runner.data.features import check_features
from runner.events import Listener, Notice, start_progress
from runner.features.compress import SourceChangedError, compress
from runner.features.pieces import cut_long
from runner.features.survey import Survey
from runner.inference.feeding import Features
from runner.objectives.base import ChunkRequest
from runner.runs.scratch import Scratch
from runner.settings import Settings
from runner.targets.matching import TargetTable
from runner.training.defaults import Choices
from storage.errors import require
from storage.io.folder import Folder
from storage.io.streams import file_stamp
from storage.kaldi.specifiers import existing_folder, parse_rspecifier
from storage.store.reader import Store

_SCORING_FRAMES = {"cpu": 2400, "cuda": 9600}


def _table(targets: str, network: Network, settings: Settings) -> TargetTable:
    return TargetTable(targets, network.dims["output"], settings.stride, settings.allow_commands)


def check_targets(settings: Settings, network: Network) -> None:
    for features, targets in (
        (settings.train, settings.train_targets),
        (settings.valid, settings.valid_targets),
    ):
        if features and targets:
            settings.training_objective.check_targets(_table(targets, network, settings), features)
    if settings.holdout:
        holdout.originals(settings.train)


def scoring_size(chunks: ChunkSet, device: str) -> int:
    """Chunks a minibatch. It is small enough that filling up each width's last minibatch costs little."""
    widest = max(group.counted_frames or group.frames for group in chunks.groups) * chunks.stride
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
    listener: Listener

    def _compress(self, name: str, must_stay: bool, normalised_first: bool = False) -> Store:
        folder = self.scratch.claim(name)
        meter = start_progress(self.listener, f"compressing {self.features.name}")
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
        store = Store(source) if self.features.is_stored else self._compress(self.name, must_stay)
        check_features(self.network, source, store.dim, store.ivectors.dim if store.ivectors else None)
        return store

    def survey(self, store: Store) -> bool:
        """Refuse wild values. Returns whether CMVN must come before compression."""
        source, mode = self.features.name, self.features.later_cmvn
        survey = Survey.of(store, start_progress(self.listener, f"checking {source}", len(store)))
        if wild := survey.wild_values(mode, "ivector" in self.network.inputs):
            complaint = "\n  ".join([f"{source} has wild values, which can spoil a model:", *wild])
            advice = "Mend them or leave them out, or pass --allow-wild-values"
            require(self.settings.allow_wild_values, f"{complaint}\n{advice}")
            self.listener(Notice(complaint, "wild-values"))
        return mode == "mean-var" and survey.blurs_a_column()

    def datasets(
        self, store: Store, normalise_first: bool, choices: Choices, device: str, groundwork: Folder | None
    ) -> dict[str, Dataset]:
        """To `train` on, to score as a `probe`, and any that is held out as `valid`."""
        settings, claim = self.settings, self.scratch.claim
        find_original = holdout.originals(self.features.name) if settings.holdout else None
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
            _table(self.targets, self.network, settings),
            self.network,
            claim(f"{self.name}-targets"),
            choices.chunk_width,
            settings.seed,
            cluster_address(settings.address),
            start_progress(self.listener, f"reading {self.targets}", len(store)),
            groundwork,
        )
        training, scoring = settings.training_objective.chunks(request)
        for note in training.notes:
            self.listener(Notice(note))
        parts = {"train": training, "probe": scoring}
        if find_original:
            numbers = training.utterances().tolist()
            held = holdout.choose({n: find_original(store.key(n)) for n in numbers}, settings.holdout)
            self.listener(Notice(f"holding out {len(held)} of {len(numbers)} utterances"))
            if len(held):
                parts = {name: part.only(Side(held, False)) for name, part in parts.items()}
                parts["valid"] = scoring.only(Side(held, True))
        return {
            name: Dataset(
                store,
                self.features.later_cmvn,
                part,
                choices.minibatch_size if name == "train" else scoring_size(part, device),
                settings.seed,
                pieces,
                ivector_pieces,
                settings.extra_context(self.network),
                settings.deriv_truncate_margin,
                settings.l2_per_chunk,
            )
            for name, part in parts.items()
        }
