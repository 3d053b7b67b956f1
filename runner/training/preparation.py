"""All that is read, checked and chosen before the first round."""

import hashlib
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any

from components.network.network import Network
from components.training.rehearsal import Rehearsal
from runner.cluster.placement import Placement, Placer
from runner.data.dataset import Dataset
from runner.events import Listener, Notice
from runner.inference.feeding import Features, Feeding
from runner.inference.usual_input import usual_mean
from runner.runs.run_folder import Record
from runner.runs.scratch import Scratch
from runner.schedule import minibatches_a_job
from runner.settings import Settings
from runner.training import defaults, fine_tuning, resuming
from runner.training.datasets import Split
from runner.training.defaults import Choices
from runner.training.initial_model import InitialModel
from runner.training.outputs import HOLDOUT_FILE, Files, check_room, decoding_files
from runner.training.sizing import size_run
from runner.workers.pool import ReplicaPool
from runner.workers.replica import ReplicaSpec
from runner.workers.scoring import Scoring
from storage.ingest.utterances import read_utterances
from storage.io.folder import Folder


@dataclass(frozen=True)
class PreparedRun:
    settings: Settings
    folder: Folder
    placement: Placement
    initial: InitialModel
    choices: Choices
    features: Features  # for training
    normalises_first: bool  # whether CMVN came before compression
    decoding_files: Files
    by_products: Files  # left beside the model, unless files of their names are there
    datasets: Mapping[str, Dataset]  # as a ReplicaSpec takes them
    rates: dict[str, float]  # factors, by component
    identity: Mapping[str, Any]  # what a resumed run may not change
    earlier: Record | None  # run.json, if this run goes on from one

    @property
    def minibatches(self) -> int:
        return self.datasets["train"].minibatches_in(self.settings.epochs)

    @property
    def joining_pace(self) -> float:
        """Rounds from one worker's joining to the next one's. With 0, all start at once."""
        if self.earlier:
            return self.earlier["facts"].get("joining-pace", 0.0)
        per_job = minibatches_a_job(
            self.choices.frames_per_round, self.datasets["train"].frames_per_minibatch
        )
        return defaults.joining_pace(self.minibatches / per_job, self.placement.most)

    def _rehearsal(self, network: Network) -> Rehearsal | None:
        if not (self.settings.rehearsal and self.initial.folder):
            return None
        return Rehearsal(
            self.settings.rehearsal, usual_mean(network, self.initial.folder, self.features.cmvn.mode)
        )

    def replica_spec(self, network: Network) -> ReplicaSpec:
        settings = self.settings
        return ReplicaSpec(
            fine_tuning.with_frozen_statistics(
                settings.training_objective.trainable(network),
                self.rates,
                everywhere=bool(settings.rehearsal),
            ),
            self.datasets,
            self.placement.device,
            settings.precision,
            self.placement.threads,
            settings.momentum,
            settings.natural_gradient,
            self.rates,
            settings.backstitch_interval,
            self._rehearsal(network),
        )

    def scoring(self, pool: ReplicaPool, spec: ReplicaSpec) -> Scoring:
        return Scoring(
            pool, spec, self.placement.least, self.minibatches * self.datasets["train"].frames_per_minibatch
        )


def _splits(
    settings: Settings, initial: InitialModel, earlier: Record | None, scratch: Scratch, listener: Listener
) -> tuple[Feeding, Split, Split | None]:
    feeding = Feeding(
        initial.network,
        initial.folder,
        settings.cmvn,
        settings.allow_commands,
        settings.allow_other_ivectors,
        lambda text: listener(Notice(text)),
        settings.online_cmvn_options,
    )
    split = partial(Split, network=initial.network, settings=settings, scratch=scratch, listener=listener)
    # Format 1 always stored the statistics, and they are part of its features' digest.
    features = feeding.features(
        settings.train, bool(earlier and earlier["facts"].get("reads-statistics", True)), settings.ivector_dir
    )
    train = split("train", features, settings.train_targets)
    if not settings.valid:
        return feeding, train, None
    alike = replace(feeding, cmvn=features.cmvn.mode, note=lambda text: None, online=features.online)
    held_out = alike.features(settings.valid, features.reads_statistics, settings.valid_ivector_dir)
    feeding.check_extractors({features.name: features.extractor_id, held_out.name: held_out.extractor_id})
    return feeding, train, split("valid", held_out, str(settings.valid_targets))


def prepare(
    settings: Settings,
    folder: Folder,
    initial: InitialModel,
    placer: Placer,
    earlier: Record | None,
    scratch: Scratch,
    listener: Listener,
) -> PreparedRun:
    """The caller holds the folder's lock. Each check comes as early as it can, since the steps are long."""
    network, rates = initial.network, fine_tuning.rate_factors(initial.network, settings)
    feeding, train, valid = _splits(settings, initial, earlier, scratch, listener)
    identity: dict[str, Any] = {
        "the network": initial.digest,
        **{f"--{name}": settings.as_dict()[name] for name in resuming.FIXED_SETTINGS},
        "--cmvn": train.features.cmvn.mode,
        "--frame-subsampling-factor": settings.stride,
    }
    if any(extra := astuple(settings.extra_context(network))):
        identity["the extra context"] = list(extra)
    if train.features.online:
        identity["the online CMVN"] = train.features.online.digest
    resuming.check_unchanged(folder, earlier, identity)
    files = decoding_files(initial, train.features, settings.stride)
    if not (earlier and (earlier["result"] or earlier["format"] == 1)):
        check_room(folder, files)
    groundwork = settings.training_objective.lay_ground(scratch.claim, listener)

    store, valid_store = train.store(must_stay=bool(earlier)), valid.store() if valid else None
    frames, context = int(store.rows.sum()), sum(network.context()) + sum(extra[:2])
    placement, choices = size_run(settings, network, frames, context, placer, earlier, listener)
    identity |= {
        "the training features": store.digest,
        "--chunk-width": list(choices.chunk_width),
        "--minibatch-size": choices.minibatch_size,
    }
    resuming.check_unchanged(folder, earlier, identity)
    # A resume has the same features, so they need no second look.
    if (normalises_first := earlier["facts"].get("normalises-first") if earlier else None) is None:
        normalises_first = train.survey(store)
        feeding.test_guess(train.features, read_utterances(store.url, None))
    valid_normalises_first = bool(valid and valid_store and valid.survey(valid_store))

    alike = choices, placement.device, groundwork.folder
    datasets, by_products = train.datasets(store, normalises_first, *alike), dict(groundwork.files)
    if valid and valid_store:
        datasets["valid"] = valid.datasets(valid_store, valid_normalises_first, *alike)["probe"]
    identity["the training targets"] = datasets["train"].chunks.digest
    if side := datasets["train"].chunks.side:
        by_products[HOLDOUT_FILE] = keys = "".join(
            f"{store.key(n)}\n" for n in side.held_out.tolist()
        ).encode()
        identity["the held-out utterances"] = hashlib.sha256(keys).hexdigest()
    resuming.check_unchanged(folder, earlier, identity)
    return PreparedRun(
        settings,
        folder,
        placement,
        initial,
        choices,
        train.features,
        normalises_first,
        files,
        by_products,
        datasets,
        rates,
        identity,
        earlier,
    )
