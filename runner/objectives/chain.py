"""Chain (LF-MMI) training."""

import math
import tempfile
from typing import ClassVar

import numpy as np

from components.backends.chain_arguments import Coefficients
from components.backends.reference import Backend
from components.checks.startup import open_backend
from components.graph.network import Network
from components.objectives.chain.objective import Chain
from components.planner.execution import Executor
from components.steps.call import Mode
from runner.cluster.cores import local_threads
from runner.cluster.tasks import Processes, RayTasks
from runner.data.cegs import read_minibatches
from runner.data.chain_chunks import ChainChunks
from runner.data.chunks import ChunkSet
from runner.data.dataset import Dataset
from runner.data.features import check_features
from runner.jobs.chain_store import load_denominator, store_supervision
from runner.jobs.compress import compress
from runner.jobs.pieces import cut_long
from runner.jobs.survey import Survey
from runner.objectives.base import (
    FRAMES_PER_HOUR,
    FULL_WIDTH,
    ChunkRequest,
    Evaluation,
    Scores,
    TrainingObjective,
    Workload,
    reported,
)
from runner.sections import LARGEST, Section, setting
from runner.workers.replica import Replica, ReplicaSpec
from storage.errors import require
from storage.ingest.utterances import read_utterances
from storage.io.folder import Folder
from storage.io.locations import open_folder
from storage.store.reader import Store, is_store

_WIDTHS = (140, 100, 160)
_UPDATES = 1000  # the fewest that a small corpus should get
_MAX_MINIBATCH_FRAMES = {"cpu": 32 * FULL_WIDTH, "cuda": 64 * FULL_WIDTH}
_SCORED_CHUNKS, _SCORED_EXAMPLES = 16, 32  # a minibatch


class ChainSettings(Section):
    heading: ClassVar[str] = "Chain"

    chain_dir: str | None = setting(None, "Holds den.fst, normalization.fst, 0.trans_mdl and tree.")
    leaky_hmm: float = setting(Coefficients.leaky_hmm, "The leaky HMM's coefficient.", gt=0, lt=1)
    xent_regularize: float = setting(
        Coefficients.xent_regularize, "Weight of the output-xent branch.", ge=0, le=LARGEST
    )
    output_l2: float = setting(Coefficients.output_l2, "L2 penalty on the output.", ge=0, le=LARGEST)
    out_of_range: float = setting(
        Coefficients.out_of_range, "Penalty on outputs beyond ±30.", ge=0, le=LARGEST
    )
    derivative_weights: bool = setting(False, "Weigh down frames where chunks overlap.")


class ChainTraining(TrainingObjective):
    name = "chain"
    default_stride = 3
    default_dropout_schedule = "0,0@0.20,0.3@0.50,0"
    settings: ChainSettings

    def check_settings(self, chosen: bool) -> None:
        if chosen != bool(self.settings.chain_dir):
            raise ValueError("--objective chain and --chain-dir go together")

    @property
    def _folder(self) -> Folder:
        assert self.settings.chain_dir
        folder = open_folder(self.settings.chain_dir)
        require(
            not folder.is_obstructed(),
            f"--chain-dir {folder} is a file; expected the folder that holds den.fst",
        )
        return folder

    def _coefficients(self, network: Network) -> Coefficients:
        own = self.settings
        xent = own.xent_regularize * ("output-xent" in network.outputs)
        return Coefficients(own.leaky_hmm, xent, own.output_l2, own.out_of_range)

    def passes_per_epoch(self, stride: int) -> int:
        return stride  # one a frame shift

    def default_widths(self, workload: Workload) -> tuple[int, ...]:
        return _WIDTHS

    def default_minibatch_size(self, workload: Workload, widths: tuple[int, ...]) -> int:
        most = min(workload.step_frames, _MAX_MINIBATCH_FRAMES[workload.device])
        frames = min(workload.frames_trained / _UPDATES, most)
        return max(8, 1 << round(math.log2(max(1, frames / FULL_WIDTH))))

    def default_rate(self, workload: Workload) -> float:
        """Kaldi's recipes run from 0.003 on an hour or two down to 0.00015 on 3,000 hours."""
        return min(0.003, 0.002 * math.sqrt(15 * FRAMES_PER_HOUR / workload.frames))

    def transition_model(self) -> str:
        return self._folder.url_of("0.trans_mdl")

    def chunks(self, request: ChunkRequest) -> tuple[ChunkSet, ChunkSet]:
        runner = RayTasks(request.address) if request.address else Processes()  # kaldifst holds the GIL
        manifest = store_supervision(
            request.store, request.table, request.folder, self._folder, request.widths, runner, request.meter
        )
        coefficients = self._coefficients(request.network)
        chunks = ChainChunks(request.folder, manifest, coefficients, self.settings.derivative_weights)
        return chunks, chunks

    def is_implied(self, network: Network) -> bool:
        return bool(self.settings.chain_dir)

    def evaluate(self, request: Evaluation) -> Scores:
        if request.targets:
            with tempfile.TemporaryDirectory() as scratch:
                return self._evaluate_chunks(request, open_folder(scratch))
        ops = open_backend(request.device, "fp32", threads=local_threads())
        return self.evaluate_cegs(request.network, ops, request.data, request.feeding.allow_commands)

    def _evaluate_chunks(self, request: Evaluation, scratch: Folder) -> Scores:
        """They are cut as for training."""
        network, features = request.network, request.features()

        def stored(name: str, normalised_first: bool) -> Store:
            return Store(compress(features.source(normalised_first), scratch.url_of(name), local=True).store)

        store = Store(request.data) if is_store(request.data) else stored("features", False)
        check_features(network, request.data, store.dim, store.ivectors.dim if store.ivectors else None)
        request.feeding.test_guess(features, read_utterances(store.url, None))
        if features.cmvn.mode == "mean-var" and Survey.of(store).blurs_a_column():
            store = stored("normalised", True)
        table = request.table(request.stride or self.default_stride)
        _, chunks = self.chunks(ChunkRequest(store, table, network, scratch / "targets", _WIDTHS))
        pieces = cut_long(store, store.digest, lambda: scratch / "pieces")
        dataset = Dataset(store, features.cmvn.mode, chunks, _SCORED_CHUNKS, 0, pieces)
        replica = Replica(ReplicaSpec(network, {"train": dataset}, request.device, "fp32", local_threads()))
        totals, _ = replica.score(network.weights, "train", range(dataset.sampler.per_pass), Mode.TEST)
        for note in chunks.notes:
            request.feeding.note(note)
        return reported(totals)

    def evaluate_cegs(
        self, network: Network, ops: Backend, path: str, allow_commands: bool = False
    ) -> Scores:
        """On Kaldi's own examples, as nnet3-chain-compute-prob does. With no output-xent, `xent` is 0."""
        objective = Chain(load_denominator(self._folder, network.dims["output"]), self._coefficients(network))
        batches = read_minibatches(
            path, network, objective.outputs, _SCORED_EXAMPLES, allow_commands=allow_commands
        )
        with ops.active():
            executor, expected = Executor(network, ops), 0.0
            for batch in batches:
                executor.run(batch, objective)
                expected += float(batch.supervision.weights.astype(np.float64) @ batch.supervision.lengths)
            totals = executor.take_totals(objective)
        weight = totals["weight"]
        require(expected > 0, f"{path} holds no examples")
        require(weight > expected * (1 - 1e-9), f"the network's outputs on {path} are not finite")
        return {"objective": totals["objective"] / weight, "xent": totals["xent"] / weight, "weight": weight}
