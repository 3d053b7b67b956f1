"""All that a run asks of its objective. The arithmetic of each is in `components.objectives`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from components.formats.nnet3 import Model
from components.network.embedding import pools_utterances
from components.network.network import Network
from components.network.weights import Weights
from runner.data.chunks import ChunkSet
from runner.data.context import ExtraContext
from runner.events import Listener, Meter, no_meter
from runner.inference.feeding import Features, Feeding
from runner.inference.trees import Numbering
from runner.targets.matching import TargetTable
from runner.workers.replica import Totals
from runner.workers.scoring import Scoring, per_frame
from storage.errors import require
from storage.io.folder import Folder
from storage.io.streams import check_readable
from storage.kaldi.specifiers import parse_rspecifier
from storage.store.reader import Store

FRAMES_PER_HOUR = 360_000
FULL_WIDTH = 150  # input frames; beyond it, a wider chunk saves little context

Scores = dict[str, float]


def reported(totals: Totals) -> Scores:
    """Each sum per frame, and then the frames' weight."""
    return {name: float(value) for name, value in {**per_frame(totals), "weight": totals["weight"]}.items()}


@dataclass(frozen=True)
class Workload:
    """What defaults are derived from. Frames are those of the input."""

    frames: int  # in the corpus
    frames_trained: float  # in the whole run
    stride: int
    context: int  # left and right together
    device: str
    step_frames: float = math.inf  # the largest minibatch that leaves the workers enough steps


@dataclass(frozen=True)
class Groundwork:
    """What an objective makes once, for the training and the validation data alike."""

    folder: Folder | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)  # to leave beside the model


@dataclass(frozen=True)
class ChunkRequest:
    store: Store
    table: TargetTable
    network: Network
    folder: Folder  # for what the objective stores
    widths: tuple[int, ...]
    seed: int = 0
    address: str | None = None  # of a cluster that may do the work
    meter: Meter = no_meter
    groundwork: Folder | None = None


@dataclass(frozen=True)
class Evaluation:
    """What `descant evaluate` is asked."""

    feeding: Feeding
    numbering: Numbering  # the model's
    data: str
    targets: str | None
    stride: int | None
    device: str
    ivector_chunk: int | None
    ivector_dir: str | None = None
    extra: ExtraContext = field(default_factory=ExtraContext)
    trials: str | None = None

    @property
    def network(self) -> Network:
        return self.feeding.network

    def features(self) -> Features:
        features = self.feeding.features(self.data, ivector_dir=self.ivector_dir)
        self.feeding.note(f"cmvn {features.cmvn.mode} ({features.cmvn.reason})")
        return features

    def table(self, stride: int) -> TargetTable:
        assert self.targets
        return TargetTable(self.targets, self.network.dims["output"], stride, self.feeding.allow_commands)


class TrainingObjective(ABC):
    name: ClassVar[str]  # as --objective takes it
    output_objective: ClassVar[str] = "linear"  # what the network's output node must say
    pools: ClassVar[bool] = False  # whether a chunk has one output
    default_stride: ClassVar[int] = 1
    default_dropout_schedule: ClassVar[str | None] = None

    def __init__(self, settings: Any) -> None:
        """`settings` has the objective's own section, if there is one."""
        self.settings = settings

    def check_settings(self, chosen: bool) -> None:  # noqa: B027
        """Raise a ValueError for own settings that are missing, or that are given to another objective."""

    def passes_per_epoch(self, stride: int) -> int:
        return 1

    @abstractmethod
    def default_widths(self, workload: Workload) -> tuple[int, ...]: ...

    @abstractmethod
    def default_minibatch_size(self, workload: Workload, widths: tuple[int, ...]) -> int: ...

    @abstractmethod
    def default_rate(self, workload: Workload) -> float: ...

    def trainable(self, network: Network) -> Network:
        """The form that is trained. Its weights are laid out like those of the form that is saved."""
        return network

    def check_output(self, network: Network) -> None:
        """The objective must suit the output, or training would run off to infinity."""
        found = network.nodes["output"].objective
        require(
            found == self.output_objective,
            f"the network's output has objective={found}, unfit for --objective {self.name}",
        )
        require(
            pools_utterances(network) == self.pools,
            f"--objective {self.name} needs a network that pools a whole utterance, as stats-layer can"
            if self.pools
            else "the network pools a whole utterance into one output: use --objective speaker",
        )

    def transition_model(self) -> str | None:
        """A file that holds the one that its targets were made with, if its settings name it."""
        return None

    def numbering(self, targets: str | None) -> Numbering | None:
        return Numbering.of_targets(targets)

    def check_targets(self, table: TargetTable, features: str) -> None:
        """Compressing may take hours, so what can be found wrong at a glance is caught first."""
        check_readable(parse_rspecifier(table.name).name, f"a table of {self.name} targets")

    def lay_ground(self, claim: Callable[[str], Folder], listener: Listener) -> Groundwork:
        """`claim` gives a folder of the run's, by name."""
        return Groundwork()

    @abstractmethod
    def chunks(self, request: ChunkRequest) -> tuple[ChunkSet, ChunkSet]:
        """The chunks to train on, and those to score."""

    def finish(self, model: Model, weights: Weights, scoring: Scoring) -> Model:
        """The model with whatever else a decoder needs."""
        return model

    @abstractmethod
    def is_implied(self, network: Network) -> bool:
        """Whether a trained network is to be evaluated by this objective, when none is named."""

    @abstractmethod
    def evaluate(self, request: Evaluation) -> Scores:
        """The scores per output frame, and the frames' `weight`."""
