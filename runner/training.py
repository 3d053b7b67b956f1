"""A training run from its settings to its final model. The same settings and folder resume it."""

import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import Any

from components.backends.devices import gpu_count
from components.formats.files import model_bytes
from components.formats.nnet3 import Model
from components.graph.network import Network
from components.graph.weights import Weights
from runner import defaults, fine_tuning, outputs, preparation
from runner.checkpoint import Checkpoints, State
from runner.cluster import cluster_address, connect
from runner.driver import Driver, FaultLog
from runner.events import Event, Listener, Notice, RunError, Stage, Started
from runner.features import choose_cmvn
from runner.placement import Placement, place_locally, place_on_cluster
from runner.pool import LocalPool, Pool
from runner.replica import ReplicaSpec
from runner.run_folder import MetricsWriter, Record, read_run, write_run
from runner.schedule import DropoutSchedule
from runner.settings import Settings
from runner.version import code_version
from storage.errors import InputError, require
from storage.io.folder import Folder
from storage.io.local_folder import LocalFolder
from storage.io.locations import open_folder

# A run's position in its data means nothing if any of these changes.
_FIXED_SETTINGS = ("objective", "epochs", "seed", "freeze", "natural-gradient")


def train(settings: Settings, listener: Listener) -> Record:
    """Returns the run's record, as in run.json."""
    folder = open_folder(settings.out)
    require(
        not (isinstance(folder, LocalFolder) and "runtime_resources" in folder.path.parts),
        f"--out {settings.out} is inside the Ray job's temporary folder, which is deleted when the job ends;"
        " give an absolute path on a shared disk, or s3://",
    )
    metrics = MetricsWriter(folder)

    def announce(event: Event) -> None:
        metrics(event)
        listener(event)

    start = preparation.read_start(settings)
    preparation.check_output(settings, preparation.trainable(settings, start.network))
    preparation.check_targets_exist(settings)
    with ExitStack() as stack:
        placement = _place(settings, stack)
        stack.enter_context(folder.lock())
        return _Run(settings, folder, start, placement, FaultLog(announce)).run()


def _place(settings: Settings, stack: ExitStack) -> Placement:
    if not (address := cluster_address(settings.address)):
        return place_locally(settings, 0 if settings.device == "cpu" else gpu_count())
    stack.enter_context(connect(address))
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return place_on_cluster(settings, nodes, ray.available_resources())


class _Run:
    def __init__(
        self,
        settings: Settings,
        folder: Folder,
        start: preparation.Start,
        placement: Placement,
        tell: FaultLog,
    ) -> None:
        self.folder, self.start, self.placement, self.tell = folder, start, placement, tell
        self.before = read_run(folder)
        if not self.before and (existing := [name for name in folder.names() if name.startswith("final.")]):
            raise InputError(
                f"{folder} already holds {existing[0]}, and is not a Descant run; choose another --out"
            )
        if self.before and not self.before["result"] and not (folder / "checkpoints").names():
            self.before = None  # it never finished a round, so there is nothing to keep to
        self.given = settings
        self.settings = settings if not self.before else self._as_before(settings, self.before["chosen"])
        self.checkpoints = Checkpoints(folder / "checkpoints", tell)

    @staticmethod
    def _as_before(settings: Settings, chosen: Record) -> Settings:
        """The cut of the data was perhaps derived from a device or a release that has since changed."""
        width, size = tuple(chosen["chunk-width"]), chosen["minibatch-size"]
        return settings.model_copy(
            update={
                "chunk_width": settings.chunk_width or width,
                "minibatch_size": settings.minibatch_size or size,
            }
        )

    def run(self) -> Record:
        self._prepare()
        if self.before and self.before["result"]:
            self.tell(Notice(f"{self.folder} is already finished"))
            return self.before
        network, matrices = preparation.estimate_transforms(self.start, self.settings, self.datasets["probe"])
        rates = fine_tuning.rate_factors(network, self.settings)
        spec = ReplicaSpec(
            fine_tuning.with_frozen_statistics(preparation.trainable(self.settings, network), rates),
            self.datasets,
            self.placement.device,
            self.settings.precision,
            self.placement.threads,
            self.settings.momentum,
            self.settings.natural_gradient,
            rates,
            self.settings.backstitch_interval,
        )
        fresh = State(network.weights.copy(), network.weights.copy().scale(0))
        state, memories = self.checkpoints.latest(network.weights) or (fresh, {})
        for name, matrix in matrices.items():
            outputs.write_matrix(self.folder, f"{name}.mat", matrix)
        with self._pool(spec) as pool:
            while memories:
                pool.set_memory(*memories.popitem())
            driver = Driver(
                self.settings, self.choices, self.placement, spec, pool, self.checkpoints, state, self.tell
            )
            record = self._record(network, pool, driver)
            write_run(self.folder, record)
            self.tell(Started(record, state.round, state.position / driver.total))
            try:
                driver.run()
            except RunError as error:
                self.folder.write("last-good.raw", model_bytes(Model(self._with(network, state.model))))
                raise RunError(
                    f"{error}\nThe last good model is {self.folder.url_of('last-good.raw')}"
                ) from error
            record["result"] = self._finish(network, driver)
        write_run(self.folder, record)
        self.checkpoints.keep_only_latest()
        return record

    def _prepare(self) -> None:
        settings, network, data = self.settings, self.start.network, self.folder / "data"
        fine_tuning.rate_factors(network, settings)  # a mistyped pattern fails before the long part
        self._check_unchanged({"the network": self.start.digest})
        sources = {"train": settings.train, **({"valid": settings.valid} if settings.valid else {})}
        stores = {
            name: preparation.open_features(
                source, data / name, network, settings, bool(self.before) and name == "train", self.tell
            )
            for name, source in sources.items()
        }
        self.cmvn, self.cmvn_reason = choose_cmvn(
            settings.cmvn, settings.init, stores["train"].has_cmvn, settings.train
        )
        if settings.valid:
            choose_cmvn(self.cmvn, None, stores["valid"].has_cmvn, settings.valid)
        self.frames, device = int(stores["train"].rows.sum()), self.placement.device
        self.choices = defaults.choose(
            settings, self.frames, sum(network.context()), device, self.placement.expected
        )
        self.identity = {
            "the network": self.start.digest,
            "the training features": stores["train"].digest,
            **{f"--{name}": settings.as_dict()[name] for name in _FIXED_SETTINGS},
            "--cmvn": self.cmvn,
            "--chunk-width": list(self.choices.chunk_width),
            "--minibatch-size": self.choices.minibatch_size,
            "--frame-subsampling-factor": defaults.subsampling(settings),
        }
        self._check_unchanged(self.identity)
        self.datasets = preparation.open_datasets(
            settings, self.choices, stores, self.cmvn, network, data, device, self.tell
        )
        self.identity["the training targets"] = self.datasets["train"].source.digest
        self._check_unchanged(self.identity)

    def _check_unchanged(self, identity: dict[str, Any]) -> None:
        for name, value in identity.items():
            if self.before and (old := self.before["identity"].get(name, value)) != value:
                change = (
                    f"{name} {old}, not {value}" if name.startswith("--") else f"something else as {name}"
                )
                raise InputError(
                    f"{self.folder} was started with {change}; restore it, or choose another --out"
                )

    @contextmanager
    def _pool(self, spec: ReplicaSpec) -> Iterator[Pool]:
        settings, placement, address = self.settings, self.placement, cluster_address(self.settings.address)
        if not address and placement.most == 1:
            yield LocalPool(spec, self.tell)
            return
        if placement.expected < placement.most:
            self.tell(
                Notice(
                    f"{placement.expected} of up to {placement.most} workers fit now; more join as they can"
                )
            )
        self.tell(Stage(f"starting {placement.expected} workers"))
        with connect(address, cpus=placement.most, gpus=gpu_count() if placement.gpus and not address else 0):
            from runner.actors import ActorPool

            pool = ActorPool(spec, placement, self.tell, settings.job_timeout, settings.worker_wait)
            try:
                yield pool
            finally:
                pool.close()

    def _record(self, network: Network, pool: Pool, driver: Driver) -> Record:
        placement = self.placement
        chosen = {
            **{name.replace("_", "-"): value for name, value in asdict(self.choices).items()},
            "frame-subsampling-factor": defaults.subsampling(self.settings),
            "cmvn": self.cmvn,
            "workers": str(placement.most) if placement.least == placement.most else self.settings.workers,
            "device": placement.device,
            "threads": placement.threads,
        }
        digests = {}
        for name in {"train", "valid"} & set(self.datasets):
            dataset = self.datasets[name]
            digests.update({name: dataset.store.digest, f"{name}-targets": dataset.source.digest})
        return {
            "id": self.before["id"] if self.before else uuid.uuid4().hex,
            "started": self.before["started"] if self.before else time.time(),
            "version": code_version(),
            "settings": {**self.given.as_dict(), **chosen},
            "chosen": chosen,
            "identity": self.identity,
            "digests": dict(sorted(digests.items())),
            "facts": {
                "frames": self.frames,
                "utterances": len(self.datasets["train"].store),
                "parameters": network.parameter_count,
                "context": network.context(),
                "minibatches": driver.total,
                "backend": pool.backend,
                "cmvn-reason": self.cmvn_reason,
            },
            "notes": [
                note for name in digests if name in self.datasets for note in self.datasets[name].source.notes
            ],
            "result": None,
        }

    def _with(self, network: Network, weights: Weights) -> Network:
        """The network as it is saved: with these weights, and the rates and dropout of the last round."""
        network.weights.assign(weights)
        for component in network.components.values():
            component.set_learning_rate(self.choices.final_lr)
            if self.choices.dropout_schedule:
                component.set_dropout(DropoutSchedule.parse(self.choices.dropout_schedule).at(1.0))
        return network

    def _finish(self, network: Network, driver: Driver) -> Record:
        state, scoring = driver.state, driver.scoring
        self.tell(Stage("combining the last models"))
        earlier = (self.checkpoints.candidate(number, state.model) for number in reversed(state.candidates))
        weights, combined = scoring.combine(state.model, filter(None, earlier))
        weights = scoring.calibrate(weights)
        model = Model(self._with(network, weights), self.start.transitions)
        if model.transitions and self.settings.objective == "cross-entropy":
            model = replace(model, priors=scoring.priors(weights))
        scores = scoring.validate(weights) if "valid" in self.datasets else {}
        return {
            "model": outputs.write_model(self.folder, model, self.settings, self.cmvn),
            "finished": time.time(),
            "rounds": state.round,
            "combined": combined,
            **{f"valid_{name}": value for name, value in scores.items()},
        }
