"""Running a model over utterances, in windows of one shape, so that memory does not follow their length."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from components.backends.reference import Backend
from components.network.embedding import pools_utterances
from components.network.network import Network
from components.objectives.outputs import KeepOutput, KeptOutput
from components.planner.execution import Executor
from components.planner.minibatch import Minibatch, input_span
from components.rounding import ceil_div, round_up
from runner.data.context import ExtraContext
from runner.data.features import check_features
from storage.errors import require
from storage.ingest.utterances import UtteranceFeatures

IVECTOR_CHUNK = 50  # input frames that share an i-vector, as in Kaldi's decoders
_RECURRENT_CHUNK = 150  # for a network that reads beyond its context, as its training chunks would be
_WINDOW_FRAMES = {"cpu": 1536, "cuda": 16384}
_SHORTEST_WINDOW = 64


@dataclass(frozen=True)
class Block:
    """The output rows from `first` of an utterance that has `frames` in all."""

    key: str
    frames: int
    first: int
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class _Stretch:
    """`count` output frames of an utterance, from `first`, which lie at `position` in a lane."""

    utterance: UtteranceFeatures
    first: int
    count: int
    position: int


class WindowedInference:
    """Computes a network's output for a stream of utterances, one window at a time.

    A window is one minibatch, and a lane is one of its sequences. Where they can, utterances lie end to end
    in one long lane, each with its own context. If the network takes i-vectors or reads beyond its context,
    each lane is instead one short chunk: it has one i-vector, and nothing else that it could read.
    """

    def __init__(
        self,
        network: Network,
        ops: Backend,
        stride: int = 1,
        output: str = "output",
        chunk: int | None = None,
        extra: ExtraContext | None = None,
    ) -> None:
        require(
            not pools_utterances(network, output), "this model pools a whole utterance: use `descant embed`"
        )
        self.network = network
        self.ops = ops
        self.stride = stride
        self._context = network.context((output,))
        self._objective = KeepOutput(output)
        reads_left, self._reads_right = network.reads_beyond_context((output,))
        reads_extra_context = reads_left or self._reads_right
        self._extra = extra or ExtraContext.choose(network)
        self._has_ivectors = "ivector" in network.inputs
        self._is_chunked = self._has_ivectors or reads_extra_context
        chunk = chunk or (_RECURRENT_CHUNK if reads_extra_context else IVECTOR_CHUNK)
        self._step = int(np.lcm(stride, network.modulus)) // stride  # stretches start at multiples of this
        self._gap = ceil_div(sum(self._context), stride)  # output frames that two neighbours' context takes
        window = max(_WINDOW_FRAMES["cpu" if ops.xp is np else "cuda"], 4 * sum(self._context))
        self._lane_frames = round_up(ceil_div(chunk if self._is_chunked else window, stride), self._step)
        self._lanes = max(1, window // chunk) if self._is_chunked else 1
        with ops.active():
            self._executor = Executor(network, ops)

    def output_frames(self, utterance: UtteranceFeatures) -> int:
        return ceil_div(len(utterance.features), self.stride)

    def blocks(self, utterances: Iterable[UtteranceFeatures]) -> Iterator[Block]:
        """Yield the utterances' outputs in order, in blocks of rows. An empty one gives an empty block."""
        stretches: list[_Stretch] = []
        lane = position = 0
        for utterance in utterances:
            if len(utterance.features):
                ivector_dim = None if utterance.ivectors is None else utterance.ivectors.shape[1]
                check_features(self.network, f"key {utterance.key}", utterance.features.shape[1], ivector_dim)
            first = 0
            frames = self.output_frames(utterance)
            while True:
                count = min(frames - first, self._lane_frames - position)
                stretches.append(_Stretch(utterance, first, count, position))
                first += count
                position = round_up(position + count + self._gap, self._step)
                if self._is_chunked or position >= self._lane_frames:
                    lane += 1
                    position = 0
                if lane == self._lanes:
                    yield from self._run(stretches)
                    stretches = []
                    lane = 0
                if first == frames:
                    break
        if stretches:
            yield from self._run(stretches)

    def _shape(self, stretch: _Stretch) -> tuple[int, tuple[int, int]]:
        """Return the output frames and the extra context of the stretch's lane."""
        # A network that reads beyond its right context would read any padding, so its lanes get none.
        frames = stretch.count if self._reads_right else self._lane_frames
        is_last = stretch.first + stretch.count == self.output_frames(stretch.utterance)
        return frames, self._extra.of_chunk(stretch.first == 0, is_last)

    def _run(self, stretches: list[_Stretch]) -> Iterator[Block]:
        """Compute one window, in a minibatch for each shape of lane, and yield a block for each stretch."""
        by_shape: dict[tuple[int, tuple[int, int]], list[_Stretch]] = {}
        for stretch in stretches:
            if stretch.count:
                by_shape.setdefault(self._shape(stretch), []).append(stretch)
        outputs: dict[_Stretch, np.ndarray] = {}
        for (frames, extra), group in by_shape.items():
            outputs.update(self._compute(group, frames, extra))
        no_rows = np.zeros((0, self.network.dims[self._objective.outputs[0]]), np.float32)
        for stretch in stretches:
            utterance = stretch.utterance
            yield Block(
                utterance.key, self.output_frames(utterance), stretch.first, outputs.get(stretch, no_rows)
            )

    def _compute(
        self, stretches: list[_Stretch], frames: int, extra: tuple[int, int]
    ) -> Iterator[tuple[_Stretch, np.ndarray]]:
        """Run stretches of one shape as a minibatch, and yield each with its output rows."""
        # A window that is not full shrinks by halves, which keeps the number of plans small.
        used_frames = stretches[-1].position + stretches[-1].count
        while not self._is_chunked and frames // 2 >= max(_SHORTEST_WINDOW, used_frames):
            frames //= 2
        lanes = self._lanes
        while lanes // 2 >= len(stretches):
            lanes //= 2
        inputs = self._inputs(stretches, lanes, frames, extra)
        with self.ops.active():
            kept = self._executor.run(
                Minibatch(lanes, frames, self.stride, inputs, extra_context=extra), self._objective
            )
            assert isinstance(kept, KeptOutput)
            output = kept.fetch()
        for index, stretch in enumerate(stretches):
            lane = index if self._is_chunked else 0
            yield stretch, output[stretch.position : stretch.position + stretch.count, lane]

    def _inputs(
        self, stretches: list[_Stretch], lanes: int, frames: int, extra: tuple[int, int]
    ) -> dict[str, np.ndarray]:
        """Lay the stretches' features out in their lanes. An utterance's edge frames repeat for context."""
        lane_span = input_span(self._context, frames, self.stride, extra)
        inputs = {"input": np.zeros((len(lane_span), lanes, self.network.dims["input"]), np.float32)}
        if self._has_ivectors:
            inputs["ivector"] = np.zeros((1, lanes, self.network.dims["ivector"]), np.float32)
        for index, stretch in enumerate(stretches):
            lane = index if self._is_chunked else 0
            span = input_span(self._context, stretch.count, self.stride, extra)
            rows = np.arange(span.start, span.stop) + stretch.first * self.stride
            features = stretch.utterance.features.take(rows, axis=0, mode="clip")
            start = stretch.position * self.stride
            inputs["input"][start : start + len(span), lane] = features
            if self._has_ivectors:
                inputs["ivector"][0, lane] = self._middle_ivector(stretch)
        return inputs

    def _middle_ivector(self, stretch: _Stretch) -> np.ndarray:
        utterance = stretch.utterance
        assert utterance.ivectors is not None and utterance.ivector_period
        middle = stretch.first * self.stride + (stretch.count - 1) * self.stride // 2
        return utterance.ivectors[min(middle // utterance.ivector_period, len(utterance.ivectors) - 1)]
