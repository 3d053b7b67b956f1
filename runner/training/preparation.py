"""All that is read, checked and chosen before the first round."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from components.graph.network import Network
from runner.cluster.placement import Placement
from runner.data.dataset import Dataset
from runner.data.features import choose_cmvn
from runner.events import Listener
from runner.settings import Settings
from runner.training import defaults, fine_tuning
from runner.training.datasets import open_chunks, open_features, scoring_size
from runner.training.defaults import Choices
from runner.training.initial_model import InitialModel
from runner.training.run_folder import Record, read_run
from runner.workers.replica import ReplicaSpec
from storage.errors import InputError
from storage.io.folder import Folder
from storage.store.reader import Store

# A run's position in its data means nothing if any of these changes.
_FIXED_SETTINGS = ("objective", "epochs", "seed", "freeze", "natural-gradient")


@dataclass(frozen=True)
class PreparedRun:
    settings: Settings
    folder: Folder
    placement: Placement
    initial: InitialModel
    choices: Choices
    cmvn: str
    cmvn_reason: str
    datasets: Mapping[str, Dataset]  # as a ReplicaSpec takes them
    rates: dict[str, float]  # factors, by component
    identity: Mapping[str, Any]  # what a resumed run may not change
    earlier: Record | None  # run.json, if this run goes on from one

    @property
    def minibatches(self) -> int:
        return self.datasets["train"].minibatches_in(self.settings.epochs)

    def replica_spec(self, network: Network) -> ReplicaSpec:
        settings = self.settings
        return ReplicaSpec(
            fine_tuning.with_frozen_statistics(settings.training_objective.trainable(network), self.rates),
            self.datasets,
            self.placement.device,
            settings.precision,
            self.placement.threads,
            settings.momentum,
            settings.natural_gradient,
            self.rates,
            settings.backstitch_interval,
        )


def prepare(
    settings: Settings, folder: Folder, initial: InitialModel, placement: Placement, tell: Listener
) -> PreparedRun:
    """The caller holds the folder's lock. Each check comes as early as it can, since the steps are long."""
    network, data, earlier = initial.network, folder / "data", _earlier_run(folder)
    rates = fine_tuning.rate_factors(network, settings)
    identity: dict[str, Any] = {"the network": initial.digest}
    _check_unchanged(folder, earlier, identity)

    train = open_features(settings.train, data / "train", network, settings, bool(earlier), tell)
    valid = (
        open_features(settings.valid, data / "valid", network, settings, False, tell)
        if settings.valid
        else None
    )
    cmvn, cmvn_reason = choose_cmvn(settings.cmvn, settings.init, train.has_cmvn, settings.train)
    if valid is not None:
        choose_cmvn(cmvn, None, valid.has_cmvn, str(settings.valid))
    frames, context = int(train.rows.sum()), sum(network.context())
    choices = defaults.choose(
        _cut_as_before(settings, earlier), frames, context, placement.device, placement.expected
    )
    identity |= {
        "the training features": train.digest,
        **{f"--{name}": settings.as_dict()[name] for name in _FIXED_SETTINGS},
        "--cmvn": cmvn,
        "--chunk-width": list(choices.chunk_width),
        "--minibatch-size": choices.minibatch_size,
        "--frame-subsampling-factor": settings.stride,
    }
    _check_unchanged(folder, earlier, identity)

    def open_sets(name: str, store: Store, targets: str) -> tuple[Dataset, Dataset]:
        training, scoring = open_chunks(
            targets, store, data / f"{name}-targets", network, settings, choices.chunk_width, tell
        )
        return (
            Dataset(store, cmvn, training, choices.minibatch_size, settings.seed),
            Dataset(store, cmvn, scoring, scoring_size(scoring, placement.device), settings.seed),
        )

    datasets = {}
    datasets["train"], datasets["probe"] = open_sets("train", train, settings.train_targets)
    if valid is not None:
        _, datasets["valid"] = open_sets("valid", valid, str(settings.valid_targets))
    identity["the training targets"] = datasets["train"].chunks.digest
    _check_unchanged(folder, earlier, identity)
    return PreparedRun(
        settings, folder, placement, initial, choices, cmvn, cmvn_reason, datasets, rates, identity, earlier
    )


def _earlier_run(folder: Folder) -> Record | None:
    earlier = read_run(folder)
    if not earlier and (existing := [name for name in folder.names() if name.startswith("final.")]):
        raise InputError(
            f"{folder} already holds {existing[0]}, and is not a Descant run; choose another --out"
        )
    if earlier and not earlier["result"] and not (folder / "checkpoints").names():
        return None  # it never finished a round, so there is nothing to keep to
    return earlier


def _cut_as_before(settings: Settings, earlier: Record | None) -> Settings:
    """The cut of the data was perhaps derived from a device or a release that has since changed."""
    if not earlier:
        return settings
    widths = settings.chunk_width or tuple(earlier["chosen"]["chunk-width"])
    size = settings.minibatch_size or earlier["chosen"]["minibatch-size"]
    return settings.model_copy(update={"chunk_width": widths, "minibatch_size": size})


def _check_unchanged(folder: Folder, earlier: Record | None, identity: Mapping[str, Any]) -> None:
    for name, value in identity.items():
        if earlier and (old := earlier["identity"].get(name, value)) != value:
            change = f"{name} {old}, not {value}" if name.startswith("--") else f"something else as {name}"
            raise InputError(f"{folder} was started with {change}; restore it, or choose another --out")
