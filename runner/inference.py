"""Running a model over utterances, in windows of one shape, so that memory does not follow their length."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from components.backends.devices import gpu_count
from components.backends.reference import Backend
from components.checks.startup import open_backend
from components.formats.files import load_model
from components.graph.network import Network
from components.objectives.outputs import KeepOutput, Kept
from components.planner.execution import Executor
from components.planner.minibatch import Minibatch, input_span
from runner.features import beside, check_features
from storage.errors import InputError, require
from storage.ingest.sources import Utterance

IVECTOR_CHUNK = 50  # input frames that share an i-vector, as in Kaldi's decoders
_WINDOW_FRAMES = {"cpu": 1536, "cuda": 16384}
_SHORTEST_WINDOW = 64


@dataclass(frozen=True)
class Block:
    """The output rows from `first` of an utterance that has `frames` in all."""

    key: str
    frames: int
    first: int
    rows: np.ndarray


@dataclass(frozen=True)
class _Piece:
    """`count` output frames of an utterance, from `first`, which lie at `position` in a lane."""

    utterance: Utterance
    first: int
    count: int
    lane: int
    position: int


def resolve_device(device: str) -> str:
    require(device in ("auto", "cpu", "cuda"), f"--device must be auto, cpu or cuda, not {device}")
    return device if device != "auto" else "cuda" if gpu_count() else "cpu"


def stride_beside(model: str) -> int | None:
    """The frame subsampling factor that a decode folder states."""
    folder = beside(model)
    if not folder or not folder.exists("frame_subsampling_factor"):
        return None
    text = folder.read("frame_subsampling_factor").decode("utf-8-sig", "replace").strip()
    if not text.isdecimal() or not 0 < int(text[:9]) <= 100:
        raise InputError(f"{folder.url_of('frame_subsampling_factor')}: expected a small positive integer")
    return int(text)


class Computer:
    """Without i-vectors, utterances lie end to end in one long lane, each with its own context.

    With them, each lane is one short chunk, since a chunk has one i-vector.
    """

    def __init__(
        self,
        network: Network,
        ops: Backend,
        stride: int = 1,
        output: str = "output",
        ivector_chunk: int = IVECTOR_CHUNK,
    ) -> None:
        self.network, self.ops, self.stride = network, ops, stride
        self._context, self._objective = network.context((output,)), KeepOutput(output)
        self._ivectors = "ivector" in network.inputs
        self._step = int(np.lcm(stride, network.modulus)) // stride  # pieces start at multiples of this
        self._gap = -(-sum(self._context) // stride)  # output frames that two neighbours' context takes
        window = max(_WINDOW_FRAMES["cpu" if ops.xp is np else "cuda"], 4 * sum(self._context))
        self._frames = self._round_up(-(-(ivector_chunk if self._ivectors else window) // stride))
        self._lanes = max(1, window // ivector_chunk) if self._ivectors else 1
        with ops.active():
            self._executor = Executor(network, ops)

    def _round_up(self, frames: int) -> int:
        return -(-frames // self._step) * self._step

    def output_frames(self, utterance: Utterance) -> int:
        return -(-len(utterance.features) // self.stride)

    def blocks(self, utterances: Iterable[Utterance]) -> Iterator[Block]:
        """In order. An empty utterance gives one empty block."""
        pieces: list[_Piece] = []
        lane = position = 0
        for utterance in utterances:
            if len(utterance.features):
                ivector_dim = None if utterance.ivectors is None else utterance.ivectors.shape[1]
                check_features(self.network, f"key {utterance.key}", utterance.features.shape[1], ivector_dim)
            first, frames = 0, self.output_frames(utterance)
            while True:
                count = min(frames - first, self._frames - position)
                pieces.append(_Piece(utterance, first, count, lane, position))
                first, position = first + count, self._round_up(position + count + self._gap)
                if self._ivectors or position >= self._frames:
                    lane, position = lane + 1, 0
                if lane == self._lanes:
                    yield from self._run(pieces)
                    pieces, lane = [], 0
                if first == frames:
                    break
        if pieces:
            yield from self._run(pieces)

    def _run(self, pieces: list[_Piece]) -> Iterator[Block]:
        # A last window that is not full shrinks by halves, which keeps the number of plans small.
        frames, lanes, last = self._frames, self._lanes, pieces[-1]
        while not self._ivectors and frames // 2 >= max(_SHORTEST_WINDOW, last.position + last.count):
            frames //= 2
        while lanes // 2 > last.lane:
            lanes //= 2
        span = input_span(self._context, frames, self.stride)
        inputs = {"input": np.zeros((len(span), lanes, self.network.dims["input"]), np.float32)}
        if self._ivectors:
            inputs["ivector"] = np.zeros((1, lanes, self.network.dims["ivector"]), np.float32)
        for piece in (piece for piece in pieces if piece.count):
            utterance, own = piece.utterance, input_span(self._context, piece.count, self.stride)
            rows = np.arange(own.start, own.stop) + piece.first * self.stride
            at = slice(piece.position * self.stride, piece.position * self.stride + len(own))
            inputs["input"][at, piece.lane] = utterance.features.take(rows, axis=0, mode="clip")
            if self._ivectors:
                assert utterance.ivectors is not None and utterance.ivector_period
                middle = piece.first * self.stride + (piece.count - 1) * self.stride // 2
                row = min(middle // utterance.ivector_period, len(utterance.ivectors) - 1)
                inputs["ivector"][0, piece.lane] = utterance.ivectors[row]
        with self.ops.active():
            kept = self._executor.run(Minibatch(lanes, frames, self.stride, inputs), self._objective)
            assert isinstance(kept, Kept)
            output = kept.fetch()
        for piece in pieces:
            rows = output[piece.position : piece.position + piece.count, piece.lane]
            yield Block(piece.utterance.key, self.output_frames(piece.utterance), piece.first, rows)


class AcousticModel:
    """A Kaldi model that computes its output: log-posteriors, or a chain model's pseudo log-likelihoods."""

    def __init__(self, path: str | Path, *, frame_subsampling_factor: int | None = None, device: str = "cpu"):
        """The subsampling factor defaults to the one stated beside the model, or else to 1."""
        stride = frame_subsampling_factor or stride_beside(str(path)) or 1
        self._computer = Computer(
            load_model(path).network, open_backend(resolve_device(device), "fp32"), stride
        )

    def compute(
        self, features: np.ndarray, ivectors: np.ndarray | None = None, *, ivector_period: int = 10
    ) -> np.ndarray:
        """(frames, dim) features, already normalised, to (output frames, pdfs).

        `ivectors` is one vector for the utterance, or a row every `ivector_period` frames.
        """
        features = np.asarray(features, np.float32)
        require(features.ndim == 2, f"features must be (frames, dim), not {features.shape}")
        rows = None if ivectors is None else np.atleast_2d(np.asarray(ivectors, np.float32))
        utterance = Utterance("the utterance", features, rows, ivector_period)
        return np.concatenate([block.rows for block in self._computer.blocks([utterance])])
