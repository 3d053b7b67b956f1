"""Running a model over utterances, in windows of one shape, so that memory does not follow their length."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from components.backends.reference import Backend
from components.graph.network import Network
from components.objectives.outputs import KeepOutput, Kept
from components.planner.execution import Executor
from components.planner.minibatch import Minibatch, input_span
from components.rounding import ceil_div, round_up
from runner.data.features import check_features
from storage.ingest.utterances import Utterance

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
class _Stretch:
    """`count` output frames of an utterance, from `first`, which lie at `position` in a lane."""

    utterance: Utterance
    first: int
    count: int
    lane: int
    position: int


class WindowedInference:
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
        self._step = int(np.lcm(stride, network.modulus)) // stride  # stretches start at multiples of this
        self._gap = ceil_div(sum(self._context), stride)  # output frames that two neighbours' context takes
        window = max(_WINDOW_FRAMES["cpu" if ops.xp is np else "cuda"], 4 * sum(self._context))
        self._frames = round_up(ceil_div(ivector_chunk if self._ivectors else window, stride), self._step)
        self._lanes = max(1, window // ivector_chunk) if self._ivectors else 1
        with ops.active():
            self._executor = Executor(network, ops)

    def output_frames(self, utterance: Utterance) -> int:
        return ceil_div(len(utterance.features), self.stride)

    def blocks(self, utterances: Iterable[Utterance]) -> Iterator[Block]:
        """In order. An empty utterance gives one empty block."""
        stretches: list[_Stretch] = []
        lane = position = 0
        for utterance in utterances:
            if len(utterance.features):
                ivector_dim = None if utterance.ivectors is None else utterance.ivectors.shape[1]
                check_features(self.network, f"key {utterance.key}", utterance.features.shape[1], ivector_dim)
            first, frames = 0, self.output_frames(utterance)
            while True:
                count = min(frames - first, self._frames - position)
                stretches.append(_Stretch(utterance, first, count, lane, position))
                first, position = first + count, round_up(position + count + self._gap, self._step)
                if self._ivectors or position >= self._frames:
                    lane, position = lane + 1, 0
                if lane == self._lanes:
                    yield from self._run(stretches)
                    stretches, lane = [], 0
                if first == frames:
                    break
        if stretches:
            yield from self._run(stretches)

    def _run(self, stretches: list[_Stretch]) -> Iterator[Block]:
        # A last window that is not full shrinks by halves, which keeps the number of plans small.
        frames, lanes, last = self._frames, self._lanes, stretches[-1]
        while not self._ivectors and frames // 2 >= max(_SHORTEST_WINDOW, last.position + last.count):
            frames //= 2
        while lanes // 2 > last.lane:
            lanes //= 2
        span = input_span(self._context, frames, self.stride)
        inputs = {"input": np.zeros((len(span), lanes, self.network.dims["input"]), np.float32)}
        if self._ivectors:
            inputs["ivector"] = np.zeros((1, lanes, self.network.dims["ivector"]), np.float32)
        for stretch in (stretch for stretch in stretches if stretch.count):
            utterance, own = stretch.utterance, input_span(self._context, stretch.count, self.stride)
            rows = np.arange(own.start, own.stop) + stretch.first * self.stride
            at = slice(stretch.position * self.stride, stretch.position * self.stride + len(own))
            inputs["input"][at, stretch.lane] = utterance.features.take(rows, axis=0, mode="clip")
            if self._ivectors:
                assert utterance.ivectors is not None and utterance.ivector_period
                middle = stretch.first * self.stride + (stretch.count - 1) * self.stride // 2
                row = min(middle // utterance.ivector_period, len(utterance.ivectors) - 1)
                inputs["ivector"][0, stretch.lane] = utterance.ivectors[row]
        with self.ops.active():
            kept = self._executor.run(Minibatch(lanes, frames, self.stride, inputs), self._objective)
            assert isinstance(kept, Kept)
            output = kept.fetch()
        for stretch in stretches:
            rows = output[stretch.position : stretch.position + stretch.count, stretch.lane]
            yield Block(stretch.utterance.key, self.output_frames(stretch.utterance), stretch.first, rows)
